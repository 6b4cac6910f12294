//! `ext history` and `ext rollback`.

use libc::SIGKILL;
use serde_json::Value;
use splinter_artifact::Artifact;
use splinter_client::Replace;
use splinter_client::blocking::Client;

use crate::harness::{Server, assert_has, wait_until};
use crate::site::Site;

/// A bundled extension under the name `app`, whose source ends with a comment of this edition.
pub(crate) fn edition(bundled: &[u8], edition: u32) -> Artifact {
    let artifact = Artifact::parse(bundled.into()).unwrap();
    let (mut manifest, mut source) = (artifact.manifest().clone(), artifact.source().unwrap());
    (manifest.name, source.name) = ("app".into(), "app".into());
    *source.files.get_mut("src/lib.rs").unwrap() += &format!("// {edition:03}\n");
    Artifact::new(manifest, artifact.library(), &source)
}

pub(crate) fn install(client: &Client, artifact: &Artifact) {
    assert!(client.install(artifact.bytes(), Replace::Always).unwrap());
}

fn history(server: &Server) -> Value {
    server.run(&["ext", "history", "app", "--json"]).json()["revisions"].take()
}

fn numbers(server: &Server) -> Vec<u64> {
    let revisions = history(server);
    revisions.as_array().unwrap().iter().map(|it| it["revision"].as_u64().unwrap()).collect()
}

fn used_bytes(server: &Server) -> u64 {
    server.run(&["tenant", "list", "--json"]).json()["tenants"][0]["used_bytes"].as_u64().unwrap()
}

#[test]
fn a_rollback_runs_the_earlier_code_in_every_placement_and_needs_force_to_break_callers() {
    let server = Server::start();
    server.run(&["ext", "history", "app"]).assert_fails(1, &["no extension \"app\""]);
    install(&server.client(), &edition(splinter_ext::KV, 1));
    server.run(&["invoke", "app.put", "t", "k", "v"]).text();
    server.run(&["ext", "rollback", "app"]).assert_fails(1, &["no earlier revision"]);
    install(&server.client(), &edition(splinter_ext::BANK, 2));
    assert_has(
        server.run(&["ext", "history", "app"]).text(),
        &["2 (installed)", "transfer", "put"],
    );

    server.run(&["ext", "rollback", "app"]).assert_fails(1, &["transfer", "--force"]);
    server.run(&["ext", "rollback", "app", "--to", "7"]).assert_fails(1, &["no revision 7"]);
    assert_eq!(
        server.run(&["ext", "rollback", "app", "--to", "2", "--json"]).json()["changed"],
        false
    );
    assert_has(
        server.run(&["ext", "rollback", "app", "--force"]).text(),
        &["rolled back", "app.get("],
    );
    for placement in ["server", "client"] {
        assert_eq!(
            server.run(&["invoke", "app.get", "t", "k", "--placement", placement]).text(),
            "v\n"
        );
    }
    assert_eq!(numbers(&server), [3, 2]);
}

#[test]
fn only_a_token_that_may_install_sees_the_history_or_rolls_back() {
    let server = Server::start();
    let editions = [1, 2].map(|number| edition(splinter_ext::KV, number));
    editions.iter().for_each(|artifact| install(&server.client(), artifact));
    let token = |rights| server.run(&["token", "add", "--rights", rights]).text().trim().to_owned();
    for command in ["history", "rollback"] {
        let refusal = server.run(&["ext", command, "app", "--token", &token("invoke,read,write")]);
        refusal.assert_fails(1, &["right to install"]);
    }
}

#[test]
fn a_rollback_loads_native_code_only_for_the_operator() {
    let server = Server::start();
    let kv = Artifact::parse(splinter_ext::KV.into()).unwrap();
    let mut source = kv.source().unwrap();
    *source.files.get_mut("src/lib.rs").unwrap() += "fn hidden() { unsafe {} }\n";
    let unchecked = Artifact::new(kv.manifest().clone(), kv.library(), &source);
    [&unchecked, &kv].into_iter().for_each(|artifact| install(&server.client(), artifact));
    let token = server.run(&["token", "add", "--rights", "install"]).text().trim().to_owned();
    server.run(&["ext", "rollback", "kv", "--token", &token]).assert_fails(2, &["unsafe"]);
    for (options, artifact) in [(&[][..], &unchecked), (&["--token", &token], &kv)] {
        let rolled = server.run(&[&["ext", "rollback", "kv", "--json"], options].concat());
        assert_eq!(rolled.json()["extension"]["hash"], artifact.hash().to_string());
    }
}

#[test]
fn eight_revisions_are_kept_and_counted_and_they_give_way_to_a_quota() {
    let (server, kv) = (Server::start(), |number| edition(splinter_ext::KV, number));
    install(&server.client(), &kv(1));
    let (one_bytes, artifact_bytes) = (used_bytes(&server), kv(1).bytes().len() as u64);
    (2..=10).for_each(|number| install(&server.client(), &kv(number)));
    assert_eq!(numbers(&server), [10, 9, 8, 7, 6, 5, 4, 3]);
    assert_eq!(used_bytes(&server), one_bytes + 7 * artifact_bytes);

    let quota_bytes = one_bytes + 2 * artifact_bytes;
    server.run(&["tenant", "quota", "default", &quota_bytes.to_string()]).text();
    install(&server.client(), &kv(11));
    assert_eq!((numbers(&server), used_bytes(&server)), (vec![11, 10, 9], quota_bytes));

    server.run(&["ext", "remove", "app"]).text();
    assert_eq!(used_bytes(&server), 0);
    install(&server.client(), &kv(12));
    assert_eq!(numbers(&server), [1]);
}

#[test]
fn the_history_outlasts_a_kill_in_the_log_and_in_a_snapshot() {
    let (site, kv) = (Site::new(), |number| edition(splinter_ext::KV, number));
    let server = site.start(&[]);
    (1..=4).for_each(|number| install(&server.client(), &kv(number)));
    server.run(&["ext", "rollback", "app", "--to", "2"]).text();
    assert_eq!(numbers(&server), [5, 4, 3, 1]);
    let before = (history(&server), used_bytes(&server));
    server.stop(SIGKILL);

    let server = site.start(&["snapshot-log-bytes=4096"]);
    assert_eq!((history(&server), used_bytes(&server)), before);
    wait_until("the first log is gone", || {
        server.client().put("padding", "k", [0; 8192]).unwrap();
        !site.files().contains(&"log-0000000001".into())
    });
    server.stop(SIGKILL);

    let server = site.start(&[]);
    assert_eq!(history(&server), before.0);
    let rolled = server.run(&["ext", "rollback", "app", "--to", "1", "--json"]).json();
    assert_eq!(rolled["extension"]["hash"], kv(1).hash().to_string());
}
