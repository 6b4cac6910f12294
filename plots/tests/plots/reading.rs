//! Files as people save them, and files that are wrong.

use serde_json::json;
use splinter_plots::{Kind, Mark, Point, Series};

use crate::choosing::histogram;
use crate::{draw, figure, read, results};

#[test]
fn a_mark_other_line_ends_and_utf_16_change_nothing() {
    let clean = format!("{:#}", results([json!({"placement": "é"})]));
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), wide] {
        assert_eq!(read(&[saved]).unwrap().figures, read(&[&clean]).unwrap().figures);
    }
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let with = |fields| results([json!({}), fields]).to_string();
    let mut cut = histogram(1..100);
    cut["base64"] = cut["base64"].as_str().unwrap()[..24].into();
    let mut marked_simulated = results([json!({})]);
    marked_simulated["simulated"] = true.into();
    let cases = [
        (" \n".into(), "it is empty"),
        ("{\"schema\": 1,\n".into(), "not JSON: EOF while parsing a value at line 2"),
        ("[".repeat(10_000), "not JSON"),
        ("[1]".into(), "neither"),
        (json!({"schema": 2, "series": []}).to_string(), "its schema is 2"),
        (json!({"runs": []}).to_string(), "`schema` must be"),
        (results([]).to_string(), "no runs"),
        (marked_simulated.to_string(), "none of its runs or points is"),
        (json!({"schema": 1, "runs": [{}]}).to_string(), "runs[0]: missing field `workload`"),
        (json!({"schema": 1, "figure": {"id": 1}}).to_string(), "figure: id: invalid type"),
        (with(json!({"p99_us": "3"})), "runs[1]: p99_us: invalid type"),
        (with(json!({"ops_per_s": -1})), "ops_per_s: -1 is negative"),
        (with(json!({"ops_per_s": 1e300})), "past the limit"),
        (with(json!({"on_client": 1, "pushed_back": 2})), "exceeds `on_client`"),
        (with(json!({"placement": "x".repeat(5_000)})), "longer than 4096 bytes"),
        (with(json!({"params": 3})), "`params` must be an object"),
        (with(json!({"histogram": cut})), "runs[1]: histogram: its `base64` is damaged"),
        (results((0..5_001).map(|_| json!({}))).to_string(), "the limit is 5000"),
    ];
    for (content, fault) in cases {
        let error = read(&[with(json!({})), content]).unwrap_err().to_string();
        assert!(error.contains("1.json: ") && error.contains(fault), "{error}");
    }
}

#[test]
fn too_many_combinations_are_refused() {
    let runs = results((0..1_001).map(|keys| json!({"params": {"keys": keys}})));
    let error = read(&[runs.to_string()]).unwrap_err().to_string();
    assert!(error.contains("1001 combinations") && error.contains("limit is 1000"), "{error}");
}

#[test]
fn an_unknown_key_anywhere_in_a_figure_is_refused() {
    let mut figure = figure(Kind::Lines, [Series::new("auto", [Point::at(1.0, [5.0])])]);
    figure.panels[0].marks.push(Mark { x: 1.0, label: "shift".into() });
    let saved = draw(figure).json;
    let inner = ["", "/x", "/y", "/marks/0", "/series/0", "/series/0/points/0"];
    let inner = inner.map(|place| format!("/figure/panels/0{place}"));
    for place in ["", "/figure"].into_iter().chain(inner.iter().map(String::as_str)) {
        let mut edited = saved.clone();
        edited.pointer_mut(place).unwrap()["colour"] = "red".into();
        let error = read(&[edited.to_string()]).unwrap_err().to_string();
        assert!(error.contains("0.json: ") && error.contains("unknown field `colour`"), "{error}");
    }
}
