//! `invoke`: what goes in comes out, and what does not fit is refused by name.

use serde_json::json;

use crate::harness::{Server, assert_has};

fn server_with_echo() -> Server {
    let server = Server::start();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/functions/echo.rs");
    server.run(&["ext", "install", source]).text();
    server
}

#[test]
fn a_result_is_printed_as_its_argument_was_typed() {
    let server = server_with_echo();
    for (function, word) in [
        ("text", "\"007\" é"),
        ("text", "null"),
        ("text", ""),
        ("bytes", "[1,2]"),
        ("bytes", ""),
        ("flag", "false"),
        ("small", "-128"),
        ("unsigned", "18446744073709551615"),
        ("wide", "340282366920938463463374607431768211455"),
        ("signed", "-170141183460469231731687303715884105728"),
        ("single", "0.1"),
        ("double", "NaN"),
        ("double", "-inf"),
        ("double", "-1e-300"),
        ("maybe", "null"),
        ("maybe", "5"),
        ("floats", r#"[1.5,"NaN","inf"]"#),
        ("floats", "[]"),
        ("figure", "Dot"),
        ("figure", r#"{"Circle":{"radius":0.1}}"#),
        (
            "order",
            r#"{"id":18446744073709551616,"blob":{"base64":"/w=="},"pair":[65,66],"note":"n"}"#,
        ),
        ("order", r#"{"id":0,"blob":"","pair":[0,0],"note":null}"#),
        ("chain", r#"{"value":1,"next":{"value":-18446744073709551617,"next":null}}"#),
        ("names", r#"{"-1":"a","2":"b","10":"c"}"#),
        ("grid", "[[[1,2],true]]"),
    ] {
        let echoed = server.run(&["invoke", &format!("echo.{function}"), word]);
        assert_eq!(echoed.text(), format!("{word}\n"), "echo.{function}");
    }
}

#[test]
fn optional_arguments_and_fields_may_be_left_out() {
    let server = server_with_echo();
    assert_eq!(server.run(&["invoke", "echo.maybe"]).text(), "null\n");
    let order =
        server.run(&["invoke", "echo.order", r#"{"id":"1","blob":[104,105],"pair":[1,2]}"#]);
    assert_eq!(order.text(), "{\"id\":1,\"blob\":\"hi\",\"pair\":[1,2],\"note\":null}\n");
}

#[test]
fn the_word_null_stays_text_and_json_arguments_can_say_none() {
    let server = server_with_echo();
    for function in ["echo.note", "echo.blob"] {
        for (words, result) in [
            (&["null"][..], json!("null")),
            (&[], json!(null)),
            (&["--args", "[null]"], json!(null)),
            (&["--args", r#"["null"]"#], json!("null")),
            (&["--args", "[]"], json!(null)),
        ] {
            let answer = server.run(&[&["invoke", function, "--json"], words].concat()).json();
            assert_eq!(answer["result"], result, "{function} {words:?}");
        }
    }
    let wide = u128::MAX.to_string();
    assert_eq!(
        server.run(&["invoke", "echo.wide", "--args", &format!("[{wide}]")]).text().trim(),
        wide
    );
    for (words, reason) in [
        (&["--args", "null"][..], "one JSON array"),
        (&["--args", "[1]"], "argument `value`"),
        (&["--args", "[null, null]"], "too many"),
        (&["a", "--args", "[]"], "cannot be used with"),
    ] {
        server.run(&[&["invoke", "echo.note"], words].concat()).assert_fails(2, &[reason]);
    }
}

#[test]
fn a_misfit_is_refused_by_name_with_the_signature() {
    let server = server_with_echo();
    let bottomless = format!(r#"{{"value":1,"next":{}{}}}"#, "[".repeat(9000), "]".repeat(9000));
    for (function, words, reason) in [
        ("small", &["128"][..], "`value`: expected a whole number from -128 to 127"),
        ("unsigned", &["-1"], "`value`: expected a whole number from 0 to"),
        ("unsigned", &["1.0"], "but found `1.0`"),
        ("unsigned", &[], "`value` is missing"),
        ("unsigned", &["1", "2"], "too many arguments"),
        ("single", &["1e40"], "fits an f32"),
        ("flag", &["yes"], "true or false"),
        ("letter", &["ab"], "`value`"),
        ("floats", &["[1,"], "a JSON array"),
        ("floats", &["[1,true]"], "item 1"),
        ("figure", &["Square"], "one of Dot, Circle"),
        ("figure", &["Circle"], "carries a value"),
        ("order", &[r#"{"id":1}"#], "field `blob` is missing"),
        ("order", &[r#"{"id":1,"blob":"","pair":[1,2],"noet":""}"#], "no field \"noet\""),
        ("order", &[r#"{"id":1,"blob":"","pair":[1]}"#], "field `pair`"),
        ("names", &[r#"{"one":"a"}"#], "a key: expected a whole number"),
        ("chain", &[&bottomless], "`value`"),
    ] {
        let name = format!("echo.{function}");
        let outcome = server.run(&[&["invoke", &name], words].concat());
        outcome.assert_fails(2, &[reason, &format!("{name}(value: ")]);
    }
}

#[test]
fn json_has_the_result_and_where_the_call_ran() {
    let server = server_with_echo();
    for place in ["server", "client"] {
        let largest = u64::MAX.to_string();
        let words = ["invoke", "echo.unsigned", &largest, "--placement", place, "--json"];
        let expected = json!({
            "schema": 1, "result": u64::MAX, "ran_on": place, "pushed_back": false, "aborts": 0
        });
        assert_eq!(server.run(&words).json(), expected);
    }
    assert_eq!(server.run(&["invoke", "echo.double", "-inf", "--json"]).json()["result"], "-inf");
    let wide = u128::MAX.to_string();
    assert_has(server.run(&["invoke", "echo.wide", &wide, "--json"]).text(), &[&wide]);
}

#[test]
fn a_functions_error_is_status_1_with_its_code_and_no_control_characters() {
    let server = server_with_echo();
    server.run(&["invoke", "echo.fail", "no\x1b[2J"]).assert_fails(1, &[r"no\x1b[2J (code 7)"]);
    let expected = json!({
        "kind": "function", "message": "no\x1b", "code": 7, "may_have_taken_effect": false
    });
    assert_eq!(server.run(&["invoke", "echo.fail", "no\x1b", "--json"]).json_error(1), expected);
}

#[test]
fn an_unknown_function_is_answered_with_those_that_exist() {
    let server = Server::start();
    server.run(&["invoke", "kv.get", "t", "k"]).assert_fails(1, &["kv"]);
    server.run(&["ext", "install", "kv"]).text();
    server.run(&["invoke", "kv.fetch"]).assert_fails(1, &["fetch", "multiget"]);
    server.run(&["invoke", "get"]).assert_fails(2, &["EXTENSION.FUNCTION"]);
    assert_eq!(server.run(&["invoke", "kv.put", "t", "k", "v"]).text(), "");
}
