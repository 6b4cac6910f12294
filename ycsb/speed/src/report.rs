//! Summing up repeats, for people.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use serde::Serialize;

/// What the repeats of one figure gave.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    /// The middle one, or the mean of the middle two.
    pub median: f64,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
}

impl Spread {
    /// That of at least one figure.
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut all = Vec::from_iter(figures);
        all.sort_by(f64::total_cmp);
        let median = all[(all.len() - 1) / 2].midpoint(all[all.len() / 2]);
        Self { median, min: all[0], max: all[all.len() - 1] }
    }

    /// The median and the range, with this many decimals.
    pub fn cells(self, decimals: usize) -> [String; 2] {
        let Self { median, min, max } = self;
        [format!("{median:.decimals$}"), format!("{min:.decimals$} to {max:.decimals$}")]
    }
}

/// A table with each row's name on the left, and the rest aligned to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('-')));
    table.set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
