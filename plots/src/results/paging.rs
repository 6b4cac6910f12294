//! Divides panels among as many figures as they need.

use crate::{Figure, Panel, Scale};

/// More panels than this go on in another figure.
const PANELS_PER_FIGURE: usize = 12;

/// The figures that it takes to hold the panels: none if nothing was measured.
pub(super) fn paged(
    [workload, id, title]: [&str; 3],
    caption: &str,
    panels: impl IntoIterator<Item = Panel>,
) -> Vec<Figure> {
    let is_measured = |panel: &Panel| panel.points().any(|point| !point.y.is_empty());
    let mut panels: Vec<_> = panels.into_iter().filter(is_measured).collect();
    // Panels of one unit invite comparison, so they share a kind of scale.
    let log_units: Vec<_> =
        panels.iter().filter(|it| it.y.scale == Scale::Log).map(|it| it.y.unit).collect();
    for panel in panels.iter_mut().filter(|panel| log_units.contains(&panel.y.unit)) {
        panel.y.scale = Scale::Log;
    }
    let figure = |(part, panels): (String, &[Panel])| {
        let name: String = workload.chars().take(30).collect();
        Figure::new(format!("{name}-{id}"), format!("{workload}: {title}{part}"), panels.to_vec())
            .captioned(caption)
    };
    pages(&panels).map(figure).collect()
}

/// The panels of each figure, with what its title must add if there are several.
pub(super) fn pages<T>(panels: &[T]) -> impl Iterator<Item = (String, &[T])> {
    let count = panels.len().div_ceil(PANELS_PER_FIGURE);
    let part = move |number| if count > 1 { format!(" ({number} of {count})") } else { "".into() };
    (1..=count).map(part).zip(panels.chunks(PANELS_PER_FIGURE))
}
