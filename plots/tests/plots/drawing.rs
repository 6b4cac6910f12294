//! What the pictures show.

use splinter_plots::{Axis, Figure, Kind, Panel, Point, Series, Unit};

use crate::{draw, figure};

const KINDS: [Kind; 7] = [
    Kind::Lines,
    Kind::Bars,
    Kind::StackedBars,
    Kind::Distribution,
    Kind::Map,
    Kind::Timeline,
    Kind::Scatter,
];

#[test]
fn a_bar_is_as_long_as_the_median_and_the_files_have_the_spread() {
    let bar = |name, values: &[f64]| Series::new(name, [Point::bar(name, values.to_vec())]);
    let drawn = draw(figure(Kind::Bars, [bar("server", &[9e5, 1e5, 2e5]), bar("auto", &[8e5])]));
    let widths: Vec<f64> =
        drawn.attributes("bar", "width").iter().map(|it| it.parse().unwrap()).collect();
    assert!((widths[1] / widths[0] - 4.0).abs() < 0.01, "{widths:?}");
    assert_eq!(drawn.attributes("spread", "d").len(), 1);
    assert!(drawn.texts().contains(&"Rate (ops/s)".into()));
    let columns = ["y", "y_min", "y_max", "repeats"].map(|name| drawn.column(name).remove(0));
    assert_eq!(columns, ["200000", "100000", "900000", "3"]);
    assert!(drawn.html.contains("<td>200k (100k to 900k)</td>"));
}

#[test]
fn a_placement_keeps_its_colour_in_any_company() {
    let colours = |names: &[&str]| {
        let series = names.iter().map(|&name| Series::new(name, [Point::bar(name, [1.0])]));
        draw(figure(Kind::Bars, series)).attributes("bar", "fill")
    };
    let all = colours(&["server", "client", "asfp", "auto", "split:30"]);
    assert_eq!(all, ["#d55e00", "#0072b2", "#cc79a7", "#009e73", "#e69f00"]);
    let few = colours(&["other", "auto", "server"]);
    assert_eq!((all.contains(&few[0]), &few[1], &few[2]), (false, &all[3], &all[0]));
}

#[test]
fn simulated_points_are_labelled_in_every_file() {
    let line = |name, simulated| Series::new(name, [Point::at(1.0, [5.0]).simulated(simulated)]);
    let mixed = draw(figure(Kind::Lines, [line("server", false), line("auto", true)]));
    for text in ["Rate (partly simulated)", "server", "auto (simulated)"] {
        assert!(mixed.texts().contains(&text.into()), "{text}");
    }
    assert_eq!(mixed.attributes("point", "fill")[2..], ["#d55e00", "white"]);
    assert_eq!(mixed.column("simulated"), ["false", "true"]);
    assert_eq!(mixed.json["simulated"], true);
    assert_eq!(mixed.json["figure"]["panels"][0]["series"][1]["points"][0]["simulated"], true);

    let whole = draw(figure(Kind::Lines, [line("auto", true)]));
    assert!(whole.texts().contains(&"Rate (simulated)".into()));
    assert!(!draw(figure(Kind::Lines, [line("auto", false)])).svg.contains("simulated"));
}

#[test]
fn measured_panels_beside_a_simulated_one_are_not_called_simulated() {
    let panel = |simulated| {
        let line = Series::new("auto", [Point::at(1.0, [5.0]).simulated(simulated)]);
        figure(Kind::Lines, [line, Series::new("asfp", [])]).panels.remove(0).titled("2 gets")
    };
    let drawn = draw(Figure::new("rate", "Rate", [false, false, true].map(panel)));
    let headings = ["Rate (1 of 3 panels simulated)", "2 gets (measured)", "2 gets (simulated)"];
    for text in headings.into_iter().chain(["auto", "asfp (no data)"]) {
        assert!(drawn.texts().contains(&text.into()), "{text}");
    }
    assert!(!drawn.svg.contains("partly"));
}

#[test]
fn a_map_shows_each_share_and_stars_the_simulated_among_measured_cells() {
    let cells = [
        Point::cell(1.0, 10.0, [20.0, 27.0, 90.0]),
        Point::cell(2.0, 10.0, [64.0]).simulated(true),
    ];
    let curve =
        Series::new("limit", [Point::at(1.0, [5.0]), Point::at(2.0, [20.0])]).styled("model");
    let drawn = draw(figure(Kind::Map, [Series::new("auto", cells), curve]));
    for text in ["27", "64*", "limit"] {
        assert!(drawn.texts().contains(&text.into()), "{text}");
    }
    assert_eq!(drawn.column("on_client_percent"), ["27", "64", "", ""]);
}

#[test]
fn a_timeline_names_its_event() {
    let points = (0..50).map(|at| Point::at(at.into(), [1.0, 2.0]));
    let mut timeline = figure(Kind::Timeline, [Series::new("auto", points)]);
    timeline.panels[0] = timeline.panels[0].clone().marked(20.0, "calls become heavy");
    let drawn = draw(timeline);
    assert!(drawn.texts().contains(&"calls become heavy".into()));
    assert_eq!(drawn.attributes("spread", "d").len(), 1);
}

#[test]
fn awkward_values_stay_on_the_page_in_every_kind_and_scale() {
    let sets: [&[f64]; 8] = [
        &[],
        &[7.0],
        &[0.0, 0.0],
        &[0.0, 1.0, 1e9],
        &[-3.0, 5.0],
        &[f64::NAN, 1.0, f64::INFINITY],
        &[1.0, 1.0 + f64::EPSILON],
        &[f64::MIN, f64::MIN_POSITIVE, f64::MAX],
    ];
    for (kind, values) in KINDS.into_iter().flat_map(|kind| sets.map(|values| (kind, values))) {
        let point = |&value: &f64| match kind {
            Kind::Map => Point::cell(value, value, [value]),
            _ => Point::at(value, [value]),
        };
        let axes = [Axis::linear("Time", Unit::Nanoseconds), Axis::log("Share", Unit::Percent)];
        let series = [Series::new("auto", values.iter().map(point)), Series::new("none", [])];
        let panels = axes.map(|axis| Panel::new(kind, axis.clone(), axis, series.clone()));
        let drawn = draw(Figure::new("odd", "Odd", panels));
        let document = roxmltree::Document::parse(&drawn.svg).unwrap();
        for node in document.descendants() {
            for (place, size) in
                [("x", "width"), ("y", "height"), ("cx", "width"), ("cy", "height")]
            {
                let size: f64 = document.root_element().attribute(size).unwrap().parse().unwrap();
                let place = node.attribute(place).map_or(0.0, |it| it.parse().unwrap());
                assert!((0.0..=size).contains(&place), "{kind:?} {values:?}: {node:?}");
            }
        }
        assert!(!drawn.svg.contains("NaN") && !drawn.svg.contains("inf"), "{kind:?} {values:?}");
        assert_eq!(drawn.texts().contains(&"not measured".into()), values.is_empty());
    }
}

#[test]
fn users_text_stays_text() {
    let name = "=1+1,\"<script>&\n\u{1b}\u{ffff}";
    for kind in KINDS {
        let axis = Axis::linear(name, Unit::None);
        let point = Point { category: Some(name.into()), ..Point::at(1.0, [1.0]) };
        let panel = Panel::new(kind, axis.clone(), axis, [Series::new(name, [point])]);
        let figure = Figure::new(name, name, [panel.titled(name).marked(1.0, name)]);
        let drawn = draw(figure.captioned(name).noted(name));
        let shown = "=1+1,\"<script>& \u{fffd}\u{fffd}";
        assert!(drawn.texts().contains(&shown.into()));
        assert!(!drawn.html.contains("<script") && !drawn.html.contains('\u{1b}'));
        for heading in ["panel", "series", "category", "x_label", "y_label"] {
            assert_eq!(drawn.column(heading), [format!("'{shown}")]);
        }
        assert_eq!(drawn.json["figure"]["title"], name);
    }
}

#[test]
fn a_stack_ends_with_its_total() {
    let part = |name, rate| Series::new(name, [Point::bar("auto", [rate])]);
    let texts =
        draw(figure(Kind::StackedBars, [part("server", 41e3), part("client", 32e3)])).texts();
    assert!(
        ["41k", "32k", "73k"].iter().all(|text| texts.contains(&text.to_string())),
        "{texts:?}"
    );
}

#[test]
fn panels_of_one_quantity_share_its_range_unless_one_would_be_flat() {
    let top_ticks = |other: f64| {
        let panel = |rate| {
            figure(Kind::Lines, [Series::new("auto", [Point::at(1.0, [rate])])]).panels.remove(0)
        };
        let texts = draw(Figure::new("pair", "Pair", [panel(8e5), panel(other)])).texts();
        texts.iter().filter(|text| *text == "800k").count()
    };
    assert_eq!((top_ticks(5e5), top_ticks(1e4)), (2, 1));
}
