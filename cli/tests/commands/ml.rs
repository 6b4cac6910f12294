//! `ml train`, `predict`, `list` and `remove`.

use crate::harness::{Outcome, Server, assert_has};

/// Eight drives of 50 rows, which fail exactly when `temp` is 40 or more.
fn drives() -> String {
    let row = |row: u32| {
        let temp = if row.is_multiple_of(2) { 20 } else { 40 } + row % 7;
        format!("d{},{temp},{},{}\n", row / 50, row % 5, u8::from(temp >= 40))
    };
    format!("drive,temp,age,failed\n{}", (0..400).map(row).collect::<String>())
}

fn train(server: &Server, text: &str, flags: &[&str]) -> Outcome {
    let words = ["ml", "train", "-", "--label", "failed", "--features", "age,temp"];
    server.run_with_input(&[&words, flags].concat(), text.as_bytes())
}

fn predict(server: &Server, text: &str, flags: &[&str]) -> Outcome {
    server.run_with_input(&[&["ml", "predict", "-"], flags].concat(), text.as_bytes())
}

#[test]
fn a_trained_model_scores_rows_in_order_by_their_columns_names() {
    let server = Server::start();
    let trained = train(&server, &drives(), &["--model", "tree"]);
    assert_has(trained.text(), &["stored", "failed = 1", "AUC 1.0000 on 100 rows"]);
    let rows = "New drives\r\n\r\nTemp;site;age\r\n45,5;Oslo;1\r\n21;Lima;\r\n50;;2\r\n";
    for placement in ["auto", "asfp", "server", "client"] {
        let predicted = predict(&server, rows, &["--placement", placement]);
        assert_eq!(predicted.text(), "1.0\n0.0\n1.0\n");
        assert_has(&predicted.stderr, &["row 3 is the header", "1 empty cell"]);
    }
    assert_eq!(predict(&server, rows, &["--json"]).json()["probabilities"][2], 1.0);
    let invoked = server.run(&["invoke", "ml.predict", "default", "[[null, 45]]", "--json"]);
    assert_eq!(invoked.json()["result"][0], 1.0);
}

#[test]
fn the_options_reach_the_trainer() {
    let server = Server::start();
    let trained = |flags: &[&str]| train(&server, &drives(), &[flags, &["--json"]].concat()).json();
    let uneven = format!("{}d0,20,0,0\n", drives());
    let grouped = train(&server, &uneven, &["--model", "lr", "--group", "drive", "--json"]).json();
    assert_eq!((&grouped["training_rows"], &grouped["held_out_rows"]), (&300.into(), &101.into()));
    let whole = trained(&["--model", "tree", "--no-holdout", "--positive", "0"]);
    assert!(whole["training_rows"] == 400 && whole["auc"].is_null() && whole["replaced"] == true);
    assert_eq!(predict(&server, "temp,age\n20,1\n", &[]).text(), "1.0\n");
    assert_eq!(trained(&["--model", "tree", "--leaf-rows", "300"])["auc"], 0.5);
    let bytes = |trees| trained(&["--model", "forest", "--trees", trees])["bytes"].as_u64();
    assert!(bytes("2") < bytes("20"));
}

#[test]
fn models_are_listed_and_removed_and_their_text_stays_text() {
    let server = Server::start();
    let name = "b\x1b[2J";
    assert_has(
        train(&server, &drives(), &["--model", "lr", "--name", name]).text(),
        &[r"b\x1b[2J"],
    );
    train(&server, &drives(), &["--model", "forest", "--name", "a"]).text();
    assert_has(server.run(&["ml", "list"]).text(), &["forest", r"b\x1b[2J", "age,temp"]);
    server.run(&["ml", "remove", "a"]).text();
    server.run(&["ml", "remove", "a"]).assert_fails(1, &["no model \"a\""]);
    predict(&server, "", &["--name", "a"]).assert_fails(1, &["no model \"a\""]);
    let models = server.run(&["ml", "list", "--json"]).json()["models"].clone();
    assert!(models[0]["name"] == name && models[1].is_null());
}

#[test]
fn bad_input_has_status_2_and_leaves_the_stored_model_alone() {
    let server = Server::start();
    let tree = ["--model", "tree"];
    train(&server, &drives(), &tree).text();
    train(&server, "temp,failed\n1,0\n", &tree).assert_fails(2, &["\"age\"", "row 1"]);
    train(&server, "temp,age,failed\n1,2,0\n", &tree).assert_fails(2, &["row 2, column 3"]);
    train(&server, &drives(), &["--model", "tree", "--depth", "0"]).assert_fails(2, &["depth"]);
    train(&server, "", &["--model", "tree", "--trees", "5"]).assert_fails(2, &["--trees"]);
    server.run(&["ml", "predict", "absent.csv"]).assert_fails(2, &["absent.csv"]);
    predict(&server, "temp,age\n1,2\nhot,2\n", &[]).assert_fails(2, &["row 3, column 1", "hot"]);
    let doubtful = "temp;age\n1.234;2\n";
    predict(&server, doubtful, &[]).assert_fails(2, &["row 2, column 1", "--decimal"]);
    assert_eq!(predict(&server, doubtful, &["--decimal", "comma"]).text(), "1.0\n");
    assert_eq!(predict(&server, doubtful, &["--decimal", "point"]).text(), "0.0\n");
}

#[test]
fn an_installed_extension_needs_no_right_to_install() {
    let server = Server::start();
    let added = server.run(&["tenant", "add", "acme"]);
    let flags = ["--model", "lr", "--token", added.text().trim()];
    train(&server, &drives(), &flags).assert_fails(1, &["install"]);
    server.run(&["ext", "install", "ml", "--tenant", "acme"]).text();
    assert_has(train(&server, &drives(), &flags).text(), &["AUC"]);
}
