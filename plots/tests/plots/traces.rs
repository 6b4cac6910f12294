//! Traces, and the figure of their calls.

use serde_json::{Value, json};
use splinter_plots::{Figure, Point};

use crate::{draw, read, results};

/// A kept call, with `fields` over the usual ones.
fn call(fields: Value) -> Value {
    let mut call = json!({"schema": 1, "run": 0, "workload": "call", "placement": "asfp",
        "case": "", "label": null, "function": "shop.score", "c_ns": 260, "n": 2, "d_ns": 180,
        "i_ns": 40, "threshold_ns": 140, "verdict": "kept", "reason": "why", "later": [1]});
    call.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    call
}

pub(crate) fn trace(calls: impl IntoIterator<Item = Value>) -> String {
    calls.into_iter().map(|fields| format!("{}\n", call(fields))).collect()
}

fn plot(calls: impl IntoIterator<Item = Value>) -> Figure {
    read(&[trace(calls)]).unwrap().figures.remove(0)
}

#[test]
fn each_call_is_a_point_of_its_verdict_and_each_n_has_its_range_of_thresholds() {
    let figure = plot([
        json!({"c_ns": 0, "threshold_ns": 100}),
        json!({"verdict": "pushed_back", "threshold_ns": 900}),
        json!({"verdict": "started_on_client", "c_ns": 7}),
        json!({"n": 1, "threshold_ns": null}),
        json!({"n": 4.0, "threshold_ns": null}),
        json!({"n": null}),
        json!({"c_ns": null}),
    ]);
    let series: Vec<_> =
        figure.panels[0].series.iter().map(|it| (&*it.name, &*it.points)).collect();
    let kept = [(2.0, 0.0), (1.0, 260.0), (4.0, 260.0)].map(|(n, c)| Point::at(n, [c]));
    let thresholds = [(1.0, [0.0; 3]), (2.0, [100.0, 140.0, 900.0]), (4.0, [500.0; 3])];
    assert_eq!(
        series,
        [
            ("kept", &kept[..]),
            ("pushed back", &[Point::at(2.0, [260.0])]),
            ("started on the client", &[Point::at(2.0, [7.0])]),
            ("threshold (median and range)", &thresholds.map(|(n, ns)| Point::at(n, ns))),
        ]
    );
    assert!(figure.notes.contains(&"Left out for lack of c or n: 2 of 7 calls.".into()));
    assert!(!draw(figure).svg.contains("Medians of the repeats"));
}

#[test]
fn traces_go_with_results_and_have_a_panel_for_each_placement_and_case() {
    let line = |placement, case, run| json!({"placement": placement, "case": case, "run": run});
    let one = trace([line("asfp", "rounds 1", 0), line("auto", "rounds 1", 1)]);
    let other = trace([line("asfp", "rounds 9", 0), line("asfp", "rounds 1", 1)]);
    let windows = format!("\u{feff}\r\n{}", other.replace('\n', "\r\n\r\n"));
    let report = read(&[one, results([json!({})]).to_string(), windows]).unwrap();
    let ids: Vec<_> = report.figures.iter().map(|figure| &*figure.id).collect();
    assert_eq!((ids, &report.machine), (vec!["chase-throughput", "trace"], &json!({})));
    let panels = report.figures[1].panels.iter();
    let panels: Vec<_> = panels.map(|it| (&*it.title, it.series[0].points.len())).collect();
    assert_eq!(panels, [("asfp, rounds 1", 2), ("auto, rounds 1", 1), ("asfp, rounds 9", 1)]);
}

#[test]
fn equal_calls_do_not_hide_each_other() {
    let drawn = draw(plot((0..50).map(|_| json!({}))));
    let document = roxmltree::Document::parse(&drawn.svg).unwrap();
    let dots = document.descendants().find(|it| it.attribute("class") == Some("dots")).unwrap();
    let shapes: std::collections::HashSet<_> =
        dots.children().filter_map(|dot| dot.attribute("d")).collect();
    assert_eq!(shapes.len(), 50);
}

#[test]
fn a_long_trace_is_thinned_but_its_threshold_counts_every_call() {
    let figure = plot((0..=6_000).map(|at| json!({"threshold_ns": at})));
    let [calls, threshold] = &figure.panels[0].series[..] else { panic!("{:?}", figure.notes) };
    assert_eq!((calls.points.len(), &*threshold.points[0].y), (6_000, &[0.0, 3e3, 6e3][..]));
    assert!(figure.notes.iter().any(|note| note.contains("more than 6000 calls")));
}

#[test]
fn the_text_of_a_trace_stays_text_and_its_figure_is_read_again() {
    let text = "=<script>&";
    let drawn =
        draw(plot([json!({"placement": text, "function": text, "reason": text, "label": text})]));
    assert!(drawn.texts().contains(&format!("Functions: {text} (1).")));
    assert!(
        drawn.html.contains("Reasons: =&lt;script&gt;&amp; (1)") && !drawn.html.contains("<script")
    );
    assert_eq!(drawn.column("panel")[0], format!("'{text}"));
    assert_eq!(draw(read(&[drawn.json.to_string()]).unwrap().figures.remove(0)).svg, drawn.svg);
}

#[test]
fn a_damaged_line_is_named_by_its_file_and_number() {
    let with = |fields| trace([json!({}), fields]);
    let good = trace([json!({})]);
    let cases = [
        (format!("{good}\n{}", &good[..30]), "line 3: it is not JSON"),
        (format!("{}\n{good}", &good[..30]), "line 1: it is not JSON"),
        (format!("{good}[]"), "line 2: it must be an object"),
        (with(json!({"verdict": "lost"})), "line 2: verdict: unknown variant `lost`"),
        (with(json!({"c_ns": -1})), "line 2: c_ns: -1 is negative"),
        (with(json!({"n": 1.5})), "line 2: n: 1.5 is not a whole number"),
        (with(json!({"schema": 2})), "line 2: its schema is 2"),
        (trace((0..241).map(|at| json!({"case": at.to_string()}))), "line 241: there are more"),
    ];
    for (content, fault) in cases {
        let error = read(&[content]).unwrap_err().to_string();
        assert!(error.contains(&format!("0.json: {fault}")), "{error}");
    }
}
