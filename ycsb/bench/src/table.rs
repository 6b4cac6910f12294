//! Figures as people read them.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use splinter_workloads::Tally;

/// What stands for a figure that was not measured.
pub(crate) const UNMEASURED: &str = "-";

/// A table with each row's name on the left, and its figures aligned to the right.
pub(crate) fn render<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    draw(header.into(), rows.into_iter().map(Vec::from))
}

/// The same for rows that each have a transport. It follows the placement, unless all are TCP.
pub(crate) fn render_with_transports<'a, const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = (&'a str, [String; N])>,
) -> String {
    let (mut header, rows) = (Vec::from(header), Vec::from_iter(rows));
    let placement = header.iter().position(|name| name.ends_with("placement"));
    let placement = placement.filter(|_| rows.iter().any(|(transport, _)| *transport != "tcp"));
    if let Some(at) = placement {
        header.insert(at + 1, if header[at].contains('\n') { "\ntransport" } else { "transport" });
    }
    let rows = rows.into_iter().map(|(transport, row)| {
        let mut row = Vec::from(row);
        placement.inspect(|at| row.insert(at + 1, transport.into()));
        row
    });
    draw(header, rows)
}

fn draw(header: Vec<&str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('-')));
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        if column.index == 0 {
            column.set_padding((0, 0));
        } else {
            column.set_padding((2, 0)).set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A whole number, with its thousands marked.
pub(crate) fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

/// A time, in three digits and a unit.
pub(crate) fn time(time_ns: Option<f64>) -> String {
    let Some(time_ns) = time_ns else { return UNMEASURED.into() };
    let units = [(1.0, "ns"), (1e3, "us"), (1e6, "ms")];
    let fitting = units.into_iter().find(|(scale, _)| time_ns / scale < 999.5);
    let (scale, unit) = fitting.unwrap_or((1e9, "s"));
    let value = time_ns / scale;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{unit}")
}

/// How many times `base` a figure is.
pub(crate) fn ratio(figure: f64, base: f64) -> String {
    if base > 0.0 { format!("{:.3}x", figure / base) } else { UNMEASURED.into() }
}

pub(crate) fn latency(tally: &Tally, quantile: f64) -> String {
    time(tally.latency_us(quantile).map(|time_us| time_us * 1e3))
}

/// `part` as a share of the completed calls. Only none is 0%, and only all is 100%.
pub(crate) fn share(part: u64, tally: &Tally) -> String {
    match (part, tally.completed()) {
        (_, 0) => UNMEASURED.into(),
        (0, _) => "0%".into(),
        (part, whole) if part == whole => "100%".into(),
        (part, whole) => format!("{:.1}%", (100.0 * part as f64 / whole as f64).clamp(0.1, 99.9)),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_keeps_three_digits_across_units() {
        let times = [1.0, 999.0, 999.7, 12_345.0, 99_970.0, 2.5e6, 3e10].map(|it| time(Some(it)));
        assert_eq!(times, ["1.00ns", "999ns", "1.00us", "12.3us", "100us", "2.50ms", "30.0s"]);
        assert_eq!(time(None), "-");
    }

    #[test]
    fn a_share_is_never_rounded_to_none_or_all() {
        let mut tally = Tally::new(Duration::from_secs(1));
        assert_eq!(share(0, &tally), "-");
        tally.on_server = 100_000;
        let shares = [0, 1, 25_000, 99_999, 100_000].map(|part| share(part, &tally));
        assert_eq!(shares, ["0%", "0.1%", "25.0%", "99.9%", "100%"]);
    }
}
