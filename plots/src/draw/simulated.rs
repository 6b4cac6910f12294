//! Which points of a figure were simulated, and how labels say so.

use crate::{Panel, Point};

/// How many of some points were simulated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Simulated {
    None,
    Some,
    All,
}

impl Simulated {
    pub(super) fn among<'a>(points: impl Iterator<Item = &'a Point>) -> Self {
        let (mut simulated, mut measured) = (false, false);
        for point in points {
            *(if point.simulated { &mut simulated } else { &mut measured }) = true;
        }
        match (simulated, measured) {
            (false, _) => Self::None,
            (true, true) => Self::Some,
            (true, false) => Self::All,
        }
    }

    /// Leaves out models' curves that are not flagged, which are neither measured nor simulated.
    pub(super) fn in_panels(panels: &[Panel]) -> Self {
        let series = panels.iter().flat_map(|panel| &panel.series);
        Self::among(series.flat_map(|series| {
            series.points.iter().filter(|point| point.simulated || series.style != "model")
        }))
    }
}

/// A name with a word on whether its points were simulated, unless it has one.
pub(super) fn labelled(name: &str, simulated: Simulated) -> String {
    let label = match simulated {
        Simulated::None => return name.into(),
        _ if name.to_lowercase().contains("simulated") => return name.into(),
        Simulated::Some => "partly simulated",
        Simulated::All => "simulated",
    };
    format!("{name} ({label})").trim_start().into()
}

/// Whether each panel is wholly simulated or wholly measured, and there are some of both.
pub(super) fn is_divided(panels: &[Panel]) -> bool {
    Simulated::in_panels(panels) == Simulated::Some
        && panels.chunks(1).all(|panel| Simulated::in_panels(panel) != Simulated::Some)
}
