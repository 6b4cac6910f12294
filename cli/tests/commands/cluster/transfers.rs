//! Exports, imports and the histories of extensions in a cluster.

use super::{Cluster, NAMES};
use crate::export::{Exported, bank, transfer};
use crate::revisions::{edition, install};

#[test]
#[ignore = "needs etcd"]
fn any_server_leads_to_a_consistent_export_of_a_tenant_that_has_moved_and_to_an_import() {
    let cluster = Cluster::start(&[]);
    cluster.run(0, "tenant add acme").text();
    super::fill(&cluster.client(0, "acme"));
    let first = cluster.owner_of("acme");
    cluster.run(0, &format!("tenant move acme {}", NAMES[(first + 1) % 3])).text();
    let elsewhere = cluster.server(first);
    bank::check_exports(|| cluster.client(first, "acme"), || Exported::from(elsewhere, "acme"));

    let file = cluster.sites[0].path("export");
    transfer(elsewhere, "export acme", &file).text();
    for (server, name) in NAMES.into_iter().enumerate() {
        transfer(cluster.server(server), &format!("import {name}"), &file).text();
        super::assert_filled(&cluster.client(0, name));
        assert!(Exported::from(cluster.server(0), name) == Exported::read(&file));
        let tokens = cluster.run(0, &format!("token list --tenant {name}"));
        assert_eq!(tokens.text(), "");
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_history_of_an_extension_moves_with_its_tenant() {
    let mut cluster = Cluster::start(&[]);
    cluster.run(0, "tenant add acme").text();
    let editions = [1, 2, 3].map(|number| edition(splinter_ext::KV, number));
    editions.iter().for_each(|artifact| install(&cluster.client(0, "acme"), artifact));
    let history = "ext history app --tenant acme --json";
    let (before, target) = (cluster.run(0, history).json(), (cluster.owner_of("acme") + 1) % 3);
    assert_eq!(before["revisions"].as_array().unwrap().len(), 3);

    cluster.run(0, &format!("tenant move acme {}", NAMES[target])).text();
    assert_eq!(cluster.run(target, history).json(), before);
    cluster.start_server(target);
    assert_eq!(cluster.run(target, history).json(), before);
    let rolled = cluster.run(target, "ext rollback app --to 1 --tenant acme --json").json();
    assert_eq!(rolled["extension"]["hash"], editions[0].hash().to_string());
}
