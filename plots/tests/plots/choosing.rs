//! Which figures results give, and which runs count as repeats.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
use serde_json::{Value, json};
use splinter_plots::{Figure, Point, Report};

use crate::{read, results};

fn plot(runs: impl IntoIterator<Item = Value>) -> Report {
    read(&[results(runs).to_string()]).unwrap()
}

#[track_caller]
fn named<'a>(report: &'a Report, id: &str) -> &'a Figure {
    let ids: Vec<_> = report.figures.iter().map(|figure| figure.id.as_str()).collect();
    &report.figures[ids.iter().position(|it| *it == id).unwrap_or_else(|| panic!("{ids:?}"))]
}

fn points(figure: &Figure) -> Vec<Point> {
    figure.panels[0].series.iter().flat_map(|series| series.points.clone()).collect()
}

pub(crate) fn histogram(latencies_ns: impl IntoIterator<Item = u64>) -> Value {
    let (mut histogram, mut bytes) = (Histogram::<u64>::new(3).unwrap(), Vec::new());
    latencies_ns.into_iter().for_each(|latency_ns| histogram.record(latency_ns).unwrap());
    V2DeflateSerializer::new().serialize(&histogram, &mut bytes).unwrap();
    json!({"format": "hdr-v2-deflate", "unit": "ns", "base64": BASE64_STANDARD.encode(bytes)})
}

#[test]
fn runs_that_differ_only_in_seed_and_calibration_are_repeats() {
    let report = plot([
        json!({"ops_per_s": 1, "seed": 1, "overload_k": 2, "params": {"rounds": 70}}),
        json!({"ops_per_s": 2, "seed": 2, "overload_k": 2.0, "params": {"rounds": 71}}),
    ]);
    assert_eq!(points(named(&report, "chase-throughput")), [Point::bar("auto", [1.0, 2.0])]);
    assert!(report.notes.is_empty());
}

#[test]
fn runs_that_differ_in_any_setting_are_kept_apart_and_labelled() {
    let cases = [
        (json!({"transport": "udp"}), "transport udp"),
        (json!({"seconds": 0.5}), "window 500 ms"),
        (json!({"cores": {"client": [1]}}), "cores.client [1]"),
        (json!({"offered_rate": 5e4}), "offered rate 50k ops/s"),
        (json!({"params": {"tao": {"mix": "x"}}}), "tao.mix x"),
        (json!({"application_percent": 20}), "application's share of the client 20%"),
        (json!({"build": "ab", "server_build": "ab"}), "build ab"),
        (json!({"server_build": "cd", "server_settings": {"mtu": 1500}}), "server build cd"),
        (json!({"simulated": true}), "auto (simulated)"),
    ];
    for (other, label) in cases {
        let bars = points(named(&plot([json!({}), other]), "chase-throughput"));
        assert_eq!(bars.iter().map(|bar| bar.y.len()).collect::<Vec<_>>(), [1, 1]);
        assert!(bars.iter().any(|bar| bar.category.as_deref() == Some(label)), "{bars:?}");
    }
}

#[test]
fn the_servers_settings_tell_runs_apart_and_a_change_within_a_run_is_named() {
    let with = |pushback| json!({"overload_k": 2, "server_settings": {"pushback": pushback}});
    let mut changed = with("on");
    changed["overload_k"] = Value::Null;
    changed["changed_settings"] = json!({"overload-k": [2, 32]});
    let report = plot([with("on"), with("off"), changed]);
    let figure = named(&report, "chase-throughput");
    let labels: Vec<_> = points(figure).into_iter().filter_map(|bar| bar.category).collect();
    assert_eq!(
        labels,
        ["k 2, pushback on", "k 2, pushback off", "overload-k changed from 2 to 32, pushback on"]
    );
    assert!(figure.notes.iter().any(|note| note.contains("changed during 1 of 3 runs")));
}

#[test]
fn machines_are_kept_apart_and_a_copy_is_no_repeat() {
    let (one, mut other) = (results([json!({})]), results([json!({})]));
    other["machine"] = json!({"cpu": "other"});
    let report = read(&[&one, &other, &one].map(Value::to_string)).unwrap();
    let bars = [Point::bar("machine 1", [1e3]), Point::bar("machine 2", [1e3])];
    assert_eq!(points(named(&report, "chase-throughput")), bars);
    assert_eq!(report.machine, json!([{}, {"cpu": "other"}]));
    assert!(report.notes[0].contains("copies: 1"));
}

#[test]
fn repeats_that_differ_in_an_unknown_field_get_a_warning() {
    let report = plot([json!({"turbo": true, "rack": 4}), json!({"turbo": false, "rack": 4})]);
    assert!(report.notes[0].contains("does not know: turbo."), "{:?}", report.notes);
}

#[test]
fn a_swept_setting_gives_lines_in_its_order_and_another_gives_panels() {
    let run = |reads: u32, compute_ns: u32| json!({"ops_per_s": reads + compute_ns, "params": {"reads": reads, "compute_ns": compute_ns}});
    let report = plot([8, 2].into_iter().flat_map(|reads| [500, 0, 100].map(|ns| run(reads, ns))));
    let figure = named(&report, "chase-throughput-by-compute");
    let titles: Vec<_> = figure.panels.iter().map(|panel| panel.title.as_str()).collect();
    assert_eq!(titles, ["reads 2", "reads 8"]);
    assert_eq!(points(figure), [0.0, 100.0, 500.0].map(|ns| Point::at(ns, [ns + 2.0])));
}

#[test]
fn a_setting_that_changed_along_with_the_swept_one_is_named() {
    let report = plot([1, 2, 3].map(|it| json!({"workers": it, "params": {"reads": it}})));
    let notes = &named(&report, "chase-throughput-by-reads").notes;
    assert_eq!(notes, &["Changed along with reads: workers."]);
}

#[test]
fn offered_rates_trace_latency_against_throughput_and_a_closed_loop_stands_apart() {
    let open =
        [3.0, 1.0, 2.0].map(|it| json!({"offered_rate": it, "ops_per_s": it / 2.0, "p99_us": it}));
    let report = plot(open.into_iter().chain([json!({"offered_rate": null})]));
    let curve = points(named(&report, "chase-latency-by-throughput"));
    assert_eq!(curve, [1.0, 2.0, 3.0].map(|it| Point::at(it / 2.0, [it])));
    assert_eq!(points(named(&report, "chase-throughput")), [Point::bar("auto", [1e3])]);
}

#[test]
fn places_and_functions_come_from_the_counters() {
    let functions =
        json!([{"function": "a.b", "ops_per_s": 7}, {"function": "a.c", "ops_per_s": null}]);
    let report = plot([
        json!({"on_server": 100, "on_client": 300, "pushed_back": 60, "by_function": functions}),
    ]);
    assert_eq!(
        points(named(&report, "chase-places")),
        [25.0, 15.0, 60.0].map(|it| Point::bar("auto", [it]))
    );
    assert_eq!(
        points(named(&report, "chase-functions")),
        [Point::bar("a.b", [7.0]), Point::bar("a.c", [])]
    );
}

#[test]
fn the_tail_has_the_histograms_quantiles_down_to_one_call() {
    let tail = points(named(&plot([json!({"histogram": histogram(1..=1000)})]), "chase-tail"));
    for (percent, latency_us) in [(50.0, 0.5), (1.0, 0.99)] {
        assert!(tail.contains(&Point::at(latency_us, [percent])), "{tail:?}");
    }
    assert_eq!(tail.last(), Some(&Point::at(0.999, [0.1])));
}

#[test]
fn what_was_amiss_in_a_run_is_on_the_figure() {
    let report = plot([
        json!({"verified": true}),
        json!({"placement": "client", "failure": "sum", "errors": 2}),
    ]);
    let notes = &named(&report, "chase-throughput").notes;
    assert_eq!(notes[0], "A check FAILED in 1 of 2 runs, under client.");
    assert!(notes[1].starts_with("Calls ended in errors"));
    assert_eq!(report.notes, ["Runs that failed their check are drawn too: 1."]);
}

#[test]
fn a_timeline_pools_each_interval_over_the_repeats_and_marks_the_shift() {
    let report = plot([1, 2].map(|rate| {
        let timeline = [0, 500].map(|ms| json!({"start_ms": ms, "ops_per_s": ms + rate}));
        json!({"timeline": timeline, "shift_ms": 250, "params": {"shift_rounds": rate}})
    }));
    let figure = named(&report, "chase-timeline");
    assert_eq!(points(figure), [Point::at(0.0, [1.0, 2.0]), Point::at(0.5, [501.0, 502.0])]);
    assert_eq!(figure.panels[0].marks[0].x, 0.25);
}

fn titles(figure: &Figure) -> Vec<&str> {
    figure.panels.iter().map(|panel| panel.title.as_str()).collect()
}

#[test]
fn two_swept_numbers_give_a_map_for_each_placement_that_chooses() {
    let mut runs = Vec::new();
    for placement in ["server", "client", "asfp", "auto"] {
        for (items, rounds) in [(1, 10), (1, 90), (2, 10), (2, 90)] {
            let on_client = rounds / items;
            runs.push(json!({"workload": "call", "placement": placement, "on_client": on_client,
                "on_server": 100 - on_client, "params": {"items": items, "rounds": rounds}}));
        }
    }
    let report = plot(runs);
    let map = named(&report, "call-map");
    assert_eq!(titles(map), ["asfp", "auto"]);
    assert_eq!([&map.panels[0].x.label, &map.panels[0].y.label], ["rounds", "items"]);
    let cells = [(10.0, 1.0), (90.0, 1.0), (10.0, 2.0), (90.0, 2.0)];
    assert_eq!(points(map), cells.map(|(x, y)| Point::cell(x, y, [x / y])));
}

#[test]
fn rates_that_follow_each_capacity_give_curves_and_no_map() {
    let mut runs = Vec::new();
    for (placement, capacity) in [("asfp", 1009.0), ("auto", 1511.0)] {
        for reads in [1.0, 3.0, 7.0, 11.0] {
            let open = [0.5, 0.7, 0.9].map(|part| Some(part * capacity / reads));
            runs.extend(open.into_iter().chain([None]).map(|rate| {
                json!({"placement": placement, "offered_rate": rate, "ops_per_s": rate, "p99_us": 5,
                    "on_server": 1, "on_client": 1, "params": {"reads": reads}})
            }));
        }
    }
    let report = plot(runs);
    let curves = named(&report, "chase-latency-by-throughput");
    assert_eq!(titles(curves), ["reads 1", "reads 3", "reads 7", "reads 11"]);
    let lens: Vec<_> = curves.panels[0].series.iter().map(|it| it.points.len()).collect();
    assert_eq!(lens, [3, 3]);
    assert!(report.figures.iter().all(|figure| figure.id != "chase-map"));
}

#[test]
fn a_label_tells_runs_apart_and_comes_first() {
    let names = |runs: &[Value]| -> Vec<_> {
        let bars = points(named(&plot(runs.to_vec()), "chase-throughput"));
        bars.into_iter().filter_map(|bar| bar.category).collect()
    };
    assert_eq!(names(&[json!({"label": "new"}), json!({"label": null})]), ["new", "no label"]);
    let builds = ["a", "b", "c"].map(|it| json!({"label": it.repeat(2), "build": it}));
    assert_eq!(names(&builds), ["aa, build a", "bb, build b", "cc, build c"]);

    let report = plot([1, 2, 3].map(|it| json!({"label": it.to_string(), "params": {"x": it}})));
    assert_eq!(points(named(&report, "chase-throughput-by-x")).len(), 3);
}

#[test]
fn a_shared_label_and_a_run_with_no_check_are_noted() {
    let report = plot([json!({"label": "before", "verified": false, "failure": null})]);
    assert_eq!(
        named(&report, "chase-throughput").notes,
        ["Label: before.", "Answers or final state are unverified in every run."]
    );
}
