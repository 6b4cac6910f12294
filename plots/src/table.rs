//! A figure's points as CSV, one a row.

use crate::text::field;
use crate::{Figure, Panel, Point, SCHEMA, Series, Spread};

/// How every such file starts.
pub(crate) const SIGNATURE: &str = "schema,figure,panel,series,simulated,";

const HEADINGS: &str = "category,x_label,x_unit,x,x_min,x_max,y_label,y_unit,y,y_min,y_max,\
    on_client_percent,on_client_percent_min,on_client_percent_max,repeats\n";

pub(crate) fn csv(figure: &Figure) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer([SIGNATURE, HEADINGS].concat().into_bytes());
    for panel in &figure.panels {
        for series in &panel.series {
            for point in &series.points {
                let row = row(figure, panel, series, point);
                writer.write_record(row).expect("rows are equally long, and go to memory");
            }
        }
    }
    writer.into_inner().expect("rows go to memory")
}

fn row(figure: &Figure, panel: &Panel, series: &Series, point: &Point) -> Vec<String> {
    let spread = |values: &[f64]| match Spread::of(values) {
        Some(Spread { median, min, max }) => [median, min, max].map(|value| value.to_string()),
        None => Default::default(),
    };
    let mut row = vec![SCHEMA.to_string(), figure.id.clone(), field(&panel.title)];
    row.extend([field(&series.name), point.simulated.to_string()]);
    row.push(field(point.category.as_deref().unwrap_or("")));
    for (axis, values) in [(&panel.x, &point.x), (&panel.y, &point.y)] {
        row.extend([field(&axis.label), axis.unit.name().into()]);
        row.extend(spread(values));
    }
    row.extend(spread(&point.on_client_percent));
    row.push(point.repeats().to_string());
    row
}
