//! `table`, and ordered tables in `scan`, `get`, `put` and `del`.

use serde_json::json;

use crate::harness::Server;

#[test]
fn a_table_is_ordered_scanned_in_order_and_dropped() {
    let server = Server::start();
    for key in ["b", "ab", "a", "c"] {
        server.run(&["put", "t", key, "v"]).text();
    }
    server.run(&["scan", "t", "--rev"]).assert_fails(2, &["splinter table order"]);
    assert_eq!(
        server.run(&["table", "list"]).text(),
        "table  records  kind\nt      4        unordered\n"
    );
    assert_eq!(server.run(&["table", "order", "t"]).text(), "t is ordered, with 4 records\n");
    let keys = |options: &[&str]| {
        server.run(&[&["scan", "t"], options].concat()).text().replace("\tv\n", " ")
    };
    assert_eq!(keys(&[]), "a ab b c ");
    assert_eq!(keys(&["--prefix", "a", "--rev"]), "ab a ");
    assert_eq!(keys(&["--from", "ab", "--before", "c"]), "ab b ");
    assert_eq!(keys(&["--rev", "--limit", "1"]), "c ");
    let listed = json!([{ "name": "t", "records": 4, "is_ordered": true }]);
    assert_eq!(server.run(&["table", "list", "--json"]).json()["tables"], listed);

    server.run(&["table", "drop", "t"]).assert_fails(1, &["--force"]);
    assert_eq!(
        server.run(&["table", "drop", "t", "--force"]).text(),
        "dropped t, with 4 records\n"
    );
    server.run(&["table", "drop", "t"]).assert_fails(1, &["does not exist"]);
    assert_eq!(keys(&[]), "");
}

#[test]
fn tuple_keys_are_shown_as_they_are_typed() {
    let server = Server::start();
    server.run(&["ext", "install", "leaderboard"]).text();
    for (player, points) in [("ada", "-5"), ("b\x1bo", "300"), ("cy", "7")] {
        server.run(&["invoke", "leaderboard.add", player, points]).text();
    }
    let scan = |options: &[&str]| server.run(&[&["scan", "leaderboard.order"], options].concat());
    assert_eq!(scan(&[]).text(), "(-5, \"ada\")\t\n(7, \"cy\")\t\n(300, \"b\\u001bo\")\t\n");
    let records = json!([{ "key": [7, "cy"], "value": "" }]);
    assert_eq!(scan(&["--from", "(0,)", "--before", "[300]", "--json"]).json()["records"], records);
    scan(&["--from", "7"]).assert_fails(2, &["tuples, such as (-5, \"ada\")"]);
    server.run(&["del", "leaderboard.order", "(7, \"cy\")"]).text();
    assert_eq!(scan(&["--prefix", "(7)"]).text(), "");

    // In an unordered table such a key is text, unless it is said to be a tuple.
    server.run(&["put", "plain", "(1)", "text"]).text();
    server.run(&["put", "plain", "(1)", "tuple", "--key-type", "tuple"]).text();
    assert_eq!(server.run(&["get", "plain", "(1)"]).text(), "text");
    server
        .run(&["get", "plain", "(a)", "--key-type", "tuple"])
        .assert_fails(2, &["expected a tuple"]);
}

#[test]
fn a_token_that_only_reads_can_neither_order_nor_drop() {
    let server = Server::start();
    server.run(&["put", "t", "k", "v"]).text();
    let token = server.run(&["token", "add", "--rights", "read", "--json"]).json()["token"].clone();
    for words in [&["table", "order", "t"][..], &["table", "drop", "t", "--force"]] {
        server
            .run(&[words, &["--token", token.as_str().unwrap()]].concat())
            .assert_fails(1, &["write"]);
    }
}
