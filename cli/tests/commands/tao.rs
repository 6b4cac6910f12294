//! `tao load`, `count` and `range`, and the typed client under them.

use std::collections::BTreeMap;
use std::path::Path;

use pollster::block_on;
use splinter_client::Client;
use splinter_tao::reference::{Graph, social_graph};
use splinter_tao::{Assoc, Tao};

use crate::harness::{Outcome, Server, assert_has};

fn load(server: &Server, edges: &str, flags: &[&str]) -> Outcome {
    server.run_with_input(&[&["tao", "load", "-"], flags].concat(), edges.as_bytes())
}

fn tao(server: &Server) -> Tao {
    let tao = Tao::new(block_on(Client::connect(&server.address)).unwrap());
    block_on(tao.ensure_installed()).unwrap();
    tao
}

fn ids(assocs: splinter_client::Result<Vec<Assoc>>) -> Vec<u64> {
    assocs.unwrap().iter().map(|assoc| assoc.id2).collect()
}

#[test]
fn lists_are_newest_first_and_go_both_ways_only_when_undirected() {
    let server = Server::start();
    let edges = "from,to,time\n1,2,30\n1,3,10\n1,4,30\n1,1,20\n";
    assert_has(load(&server, edges, &[]).text(), &["4 edges", "4 new"]);
    assert_eq!(server.run(&["tao", "range", "1"]).text(), "4\n2\n1\n3\n");
    assert_eq!(server.run(&["tao", "count", "2"]).text(), "0\n");

    assert_eq!(load(&server, edges, &["--undirected", "--json"]).json()["new_associations"], 3);
    assert_eq!(server.run(&["tao", "range", "1", "--limit", "2"]).text(), "4\n2\n");
    assert_eq!(server.run(&["tao", "range", "2", "--json"]).json()["associations"][0]["time"], 30);
    assert_eq!(server.run(&["tao", "count", "1", "--json"]).json()["count"], 4);
    assert_eq!(server.run(&["tao", "count", "1", "--type", "1"]).text(), "0\n");
}

#[test]
fn a_weight_orders_no_list_unless_it_is_given_as_the_time() {
    let (server, edges) = (Server::start(), "1 2 9\n1 3 5\n");
    assert_has(&load(&server, edges, &[]).stderr, &["column 3 is ignored", "--time-column"]);
    assert_eq!(server.run(&["tao", "range", "1"]).text(), "3\n2\n");
    assert_has(&load(&server, edges, &["--time-column", "3"]).stderr, &["column 3 is the time"]);
    assert_eq!(server.run(&["tao", "range", "1"]).text(), "2\n3\n");
    load(&server, edges, &["--time-column", "day"]).assert_fails(2, &["\"day\""]);
}

#[test]
fn a_range_goes_on_past_one_querys_limit() {
    let server = Server::start();
    load(&server, &(1..=12_000).map(|id| format!("0 {id}\n")).collect::<String>(), &[]).text();
    let newest =
        |count| (1..=12_000).rev().take(count).map(|id| format!("{id}\n")).collect::<String>();
    assert!(server.run(&["tao", "range", "0"]).text() == newest(12_000));
    assert!(server.run(&["tao", "range", "0", "--limit", "6001"]).text() == newest(6001));
    assert_eq!(server.run(&["tao", "range", "0", "--limit", "0"]).text(), "");
}

#[test]
fn a_bad_file_is_named_before_anything_is_written_or_installed() {
    let server = Server::start();
    load(&server, "1 2\n3 4\n5 six\n", &[]).assert_fails(2, &["line 3", "5 six"]);
    server.run(&["tao", "load", "absent.txt"]).assert_fails(2, &["absent.txt"]);
    let tenant = server.run(&["stats", "--json"]).json()["tenant"].clone();
    assert_eq!((&tenant["records"], &tenant["extensions"]), (&0.into(), &0.into()));
}

#[test]
fn a_symmetric_file_gets_a_hint_unless_it_is_loaded_as_undirected() {
    let server = Server::start();
    let matrix = "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 1\n";
    assert_has(&load(&server, matrix, &[]).stderr, &["--undirected"]);
    assert!(!load(&server, matrix, &["--undirected"]).stderr.contains("--undirected"));
    assert_eq!(server.run(&["tao", "count", "1"]).text(), "2\n");
}

#[test]
fn an_installed_graph_needs_no_right_to_install() {
    let server = Server::start();
    let added = server.run(&["tenant", "add", "acme"]);
    let as_application = ["--token", added.text().trim()];
    load(&server, "1 2\n", &as_application).assert_fails(1, &["install"]);
    server.run(&["ext", "install", "tao", "--tenant", "acme"]).text();
    assert_has(load(&server, "1 2\n", &as_application).text(), &["1 new association"]);
}

#[test]
fn the_loader_builds_the_reference_graph_and_reports_each_batch() {
    let server = Server::start();
    let (tao, list) = (tao(&server), social_graph(200, 1800, 1));
    let mut reports = Vec::new();
    let added = block_on(tao.load(list.edges(), 3, true, |edges| reports.push(edges))).unwrap();
    assert_eq!(reports, [500, 1000, 1500, list.edges().len() as u64]);

    let graph = Graph::new(&list, true);
    assert_eq!(added, graph.nodes().map(|id| graph.degree(id)).sum::<u64>());
    for id in graph.nodes() {
        assert_eq!(ids(block_on(tao.assoc_range(id, 3, 0, 1000))), graph.neighbours(id));
        assert_eq!(block_on(tao.suggest_friends(id, 3, 5)).unwrap(), graph.suggestions(id, 5));
    }
}

#[test]
fn the_typed_client_handles_objects() -> splinter_client::Result<()> {
    let server = Server::start();
    let tao = tao(&server);
    block_on(async {
        assert!(!tao.ensure_installed().await?);
        let id = tao.obj_add(4, b"first").await?;
        assert!(tao.obj_update(id, b"").await?);
        assert_eq!(tao.obj_get(id).await?.map(|it| (it.otype, it.data)), Some((4, vec![])));
        tao.obj_put(id, 5, b"\xff").await?;
        assert_eq!(tao.obj_get(id).await?.map(|it| (it.otype, it.data)), Some((5, vec![0xff])));
        assert!(tao.obj_delete(id).await?);
        assert_eq!(tao.obj_get(id).await?, None);
        Ok(())
    })
}

#[test]
fn the_typed_client_handles_associations() -> splinter_client::Result<()> {
    let server = Server::start();
    let tao = tao(&server);
    block_on(async {
        tao.set_inverse(1, Some(2)).await?;
        assert_eq!(tao.get_inverse(2).await?, Some(1));
        for id2 in [10, 20, 30] {
            assert!(tao.assoc_add(7, 1, id2, Some(id2), b"note").await?);
        }
        assert_eq!(tao.assoc_get(20, 2, &[7], None).await?[0].data, b"note");
        assert_eq!(ids(tao.assoc_get(7, 1, &[10, 30], Some(5..=25)).await), [10]);
        assert_eq!(ids(tao.assoc_time_range(7, 1, 10..=20, 9).await), [20, 10]);
        assert!(tao.assoc_change_type(7, 1, 10, 9).await? && tao.assoc_delete(7, 1, 20).await?);
        assert_eq!((tao.assoc_count(7, 1).await?, tao.assoc_count(7, 9).await?), (1, 1));
        Ok(())
    })
}

#[test]
#[ignore = "needs SPLINTER_TEST_DATA, a folder with SNAP's graphs/facebook_combined.txt"]
fn the_facebook_graph_has_its_degrees() {
    let data = std::env::var_os("SPLINTER_TEST_DATA").expect("SPLINTER_TEST_DATA is not set");
    let file = Path::new(&data).join("graphs/facebook_combined.txt");
    let server = Server::start();
    let loaded =
        server.run(&["tao", "load", file.to_str().unwrap(), "--undirected", "--json"]).json();
    assert_eq!((&loaded["edges"], &loaded["new_associations"]), (&88_234.into(), &176_468.into()));

    let text = std::fs::read_to_string(&file).unwrap();
    let mut friends = BTreeMap::<&str, Vec<&str>>::new();
    for (from, to) in text.lines().rev().map(|line| line.split_once(' ').unwrap()) {
        friends.entry(from).or_default().push(to);
        friends.entry(to).or_default().push(from);
    }
    assert_eq!((friends.len(), friends["107"].len()), (4039, 1045));
    for id in friends.keys().step_by(40).chain(&["0", "107", "1684", "1912", "3437"]) {
        assert_eq!(server.run(&["tao", "count", id]).text(), format!("{}\n", friends[id].len()));
        assert_eq!(
            server.run(&["tao", "range", id]).text().lines().collect::<Vec<_>>(),
            friends[id]
        );
    }
}
