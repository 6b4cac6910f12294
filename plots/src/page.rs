//! One HTML page with every figure and its numbers. It needs no other file and no script.

use serde_json::Value;

use crate::numbers::with_unit;
use crate::text::markup;
use crate::{Axis, Figure, Kind, Panel, Point, Series, Spread, Unit, draw};

/// Is near the start of every page.
pub(crate) const SIGNATURE: &str = r#"<meta name="generator" content="splinter">"#;

const STYLE: &str = "\
body{font:15px/1.5 Helvetica,Arial,sans-serif;color:#222;background:#fff;max-width:1140px;\
margin:2em auto;padding:0 1em;overflow-wrap:anywhere}\
p,figcaption{max-width:52em}a{color:#0072b2}summary{cursor:pointer;color:#0072b2}\
section{border-top:1px solid #ccc;margin-top:2em;padding-top:1em;break-inside:avoid}\
figure{margin:0 0 .5em}figure>svg{max-width:100%;height:auto}details{overflow-x:auto}\
table{border-collapse:collapse;margin:.8em 0;font-size:13px;font-variant-numeric:tabular-nums}\
caption{text-align:left;font-weight:bold}\
th,td{text-align:left;padding:.15em 1.2em .15em 0;border-bottom:1px solid #e4e4e4}";

/// `pictures` are the figures' SVG, in their order. Those for a paper lack their title and notes.
pub(crate) fn html(
    title: &str,
    notes: &[String],
    machines: &Value,
    figures: &[Figure],
    pictures: &[String],
    is_paper: bool,
) -> String {
    let title = markup(title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n{SIGNATURE}\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>\n"
    );
    page.extend(notes.iter().map(|note| format!("<p>{}</p>\n", markup(note))));
    match machines {
        Value::Array(machines) => page.extend(
            (1..).zip(machines).map(|(number, it)| machine(&format!("Machine {number}"), it)),
        ),
        one => page += &machine("Machine", one),
    }
    page += "<h2>Contents</h2>\n<ol>\n";
    for figure in figures {
        let flag = if figure.has_simulated() { " (has simulated points)" } else { "" };
        page +=
            &format!("<li><a href=\"#{}\">{}</a>{flag}</li>\n", figure.id, markup(&figure.title));
    }
    page += "</ol>\n";
    for (number, (figure, picture)) in (1..).zip(figures.iter().zip(pictures)) {
        let (id, mut caption) = (&figure.id, markup(&figure.caption));
        if is_paper {
            caption = format!("{}. {caption}", markup(&figure.title));
            caption.extend(draw::notes(figure).map(|note| format!("<br>\n{}", markup(note))));
        }
        let tables: String = figure.panels.iter().map(table).collect();
        page += &format!(
            "<section id=\"{id}\">\n<figure>\n{picture}\
             <figcaption><b>Figure {number}.</b> {caption}</figcaption>\n</figure>\n\
             <details><summary>Data (also in {id}.csv and {id}.json)</summary>\n{tables}</details>\n\
             </section>\n"
        );
    }
    page + "</html>\n"
}

fn machine(heading: &str, machine: &Value) -> String {
    let fact = |(name, value): (&String, &Value)| {
        let (name, value) = match (name.as_str(), value) {
            ("memory_bytes", Value::Number(bytes)) => {
                ("memory", format!("{:.1} GiB", bytes.as_f64().unwrap_or(0.0) / f64::from(1 << 30)))
            }
            (name, Value::String(text)) => (name, text.clone()),
            (name, Value::Null) => (name, "unknown".into()),
            (name, value) => (name, value.to_string()),
        };
        format!(
            "<tr><th>{}</th><td>{}</td></tr>\n",
            markup(&name.replace('_', " ")),
            markup(&value)
        )
    };
    let rows: String = machine.as_object().into_iter().flatten().map(fact).collect();
    match rows.is_empty() {
        true => format!("<h2>{heading}</h2>\n<p>Not recorded.</p>\n"),
        false => format!("<h2>{heading}</h2>\n<table>\n{rows}</table>\n"),
    }
}

fn table(panel: &Panel) -> String {
    let has_cells = panel.series.iter().any(|series| series.is_cells());
    let heading = |axis: &Axis| with_unit(&axis.label, axis.unit.left_unsaid());
    let mut headings = vec!["Series".into(), heading(&panel.x), heading(&panel.y)];
    headings.extend(has_cells.then(|| "On the client (%)".into()));
    let is_scatter = panel.kind == Kind::Scatter;
    headings.extend([if is_scatter { "Values" } else { "Repeats" }.into(), "Simulated".into()]);
    let mut table = format!("<table>\n<caption>{}</caption>\n", markup(&panel.title));
    table += &row("th", &headings);
    for series in &panel.series {
        let points = if is_scatter { &by_column(series) } else { &series.points };
        for point @ Point { category, x, y, on_client_percent, simulated } in points {
            let x = category.clone().unwrap_or_else(|| spread(x, panel.x.unit));
            let mut cells = vec![series.name.clone(), x, spread(y, panel.y.unit)];
            cells.extend(has_cells.then(|| spread(on_client_percent, Unit::Percent)));
            cells.extend([
                point.repeats().to_string(),
                if *simulated { "yes" } else { "no" }.into(),
            ]);
            table += &row("td", &cells);
        }
    }
    table + "</table>\n"
}

/// A scatter has too many points for a row each, so those of one column share a row.
fn by_column(series: &Series) -> Vec<Point> {
    let mut points: Vec<_> = series.points.iter().collect();
    let column = |point: &Point| point.x.first().copied().unwrap_or(f64::INFINITY);
    points.sort_by(|one, other| column(one).total_cmp(&column(other)));
    let pooled = |points: &[&Point]| Point {
        y: points.iter().flat_map(|point| point.y.iter().copied()).collect(),
        ..points[0].clone()
    };
    points.chunk_by(|a, b| (&a.x, a.simulated) == (&b.x, b.simulated)).map(pooled).collect()
}

fn row(tag: &str, cells: &[String]) -> String {
    let cells: String = cells.iter().map(|it| format!("<{tag}>{}</{tag}>", markup(it))).collect();
    format!("<tr>{cells}</tr>\n")
}

fn spread(values: &[f64], unit: Unit) -> String {
    let Some(Spread { median, min, max }) = Spread::of(values) else { return "n/a".into() };
    let [median, min, max] = [median, min, max].map(|value| unit.show(value, 4));
    if min == max { median } else { format!("{median} ({min} to {max})") }
}
