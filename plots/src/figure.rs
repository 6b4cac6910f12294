//! What a figure shows. This is also the form of its JSON.

use serde::{Deserialize, Deserializer, Serialize};

/// One picture, of one or more panels that share a legend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    /// The name of its files, less their endings. It is made safe and unique when they are written.
    pub id: String,
    /// Its heading.
    pub title: String,
    /// What it shows and how to read it. This is in the report, not in the picture.
    #[serde(default)]
    pub caption: String,
    /// Settings and warnings that must travel with the picture. They are drawn at its foot, unless
    /// it is for a paper.
    #[serde(default)]
    pub notes: Vec<String>,
    /// They are laid out in rows, in this order.
    pub panels: Vec<Panel>,
}

/// One pair of axes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Panel {
    /// Its heading, which may be empty.
    #[serde(default)]
    pub title: String,
    /// How its points are drawn.
    pub kind: Kind,
    /// For bars, the axis of the categories.
    pub x: Axis,
    /// For bars, the axis of their length.
    pub y: Axis,
    /// Its data.
    pub series: Vec<Series>,
    /// Labelled lines across it. Bars have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
}

/// How a panel's points are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Markers with error bars, joined in the order given.
    Lines,
    /// For each category, the series' bars side by side.
    Bars,
    /// For each category, the series' bars end to end.
    StackedBars,
    /// Latency against the percentage of calls: on a linear `y` those within it, on a logarithmic
    /// `y` those beyond it.
    Distribution,
    /// Points made by [`Point::cell`] are coloured cells. Other series are curves over them.
    Map,
    /// Dense lines against time, with the spread as a band.
    Timeline,
    /// Single observations, spread across a column for each value of `x`. A series of the style
    /// `model` is a level across each column, with the spread of its `y` as a band.
    Scatter,
}

/// What one direction of a panel measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Axis {
    /// The quantity, without its unit.
    pub label: String,
    /// The unit of the values. Ticks are shown in whichever multiple of it reads best.
    #[serde(default)]
    pub unit: Unit,
    /// How values are spaced.
    #[serde(default)]
    pub scale: Scale,
}

/// The unit of an axis's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// A count, a category or another plain number.
    #[default]
    #[serde(rename = "")]
    None,
    /// Operations a second.
    #[serde(rename = "ops/s")]
    PerSecond,
    /// Nanoseconds.
    #[serde(rename = "ns")]
    Nanoseconds,
    /// Microseconds.
    #[serde(rename = "us")]
    Microseconds,
    /// Seconds.
    #[serde(rename = "s")]
    Seconds,
    /// Bytes.
    #[serde(rename = "bytes")]
    Bytes,
    /// From 0 to 100.
    #[serde(rename = "%")]
    Percent,
    /// A multiple of some baseline.
    #[serde(rename = "ratio")]
    Ratio,
}

/// How values are spaced along an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// Evenly, from zero.
    #[default]
    Linear,
    /// By their logarithm. Zero gets a place of its own, beyond a break in the axis.
    Log,
}

/// Points that belong together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Series {
    /// Its entry in the legend.
    pub name: String,
    /// Decides the colour. `server`, `client`, `asfp`, `auto` and `split` (or `split:P`) each have
    /// a fixed one, `model` is black, and other words take turns. Series of one style and
    /// different names differ in shade, dash and hatch.
    #[serde(default)]
    pub style: String,
    /// Its data.
    pub points: Vec<Point>,
}

/// What the repeats of one run gave. Values that are not finite count as not measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Point {
    /// A bar's category.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// One value if it was set, or one for each repeat if it was measured.
    #[serde(default, deserialize_with = "measured", skip_serializing_if = "Vec::is_empty")]
    pub x: Vec<f64>,
    /// One value for each repeat. With none, a line has a gap here.
    #[serde(default, deserialize_with = "measured")]
    pub y: Vec<f64>,
    /// A cell's share of calls that ran on the client, from 0 to 100, for each repeat.
    #[serde(default, deserialize_with = "measured", skip_serializing_if = "Vec::is_empty")]
    pub on_client_percent: Vec<f64>,
    /// Whether the time was virtual.
    #[serde(default)]
    pub simulated: bool,
}

/// A labelled line across a panel, such as an event on a timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mark {
    /// Where it stands.
    pub x: f64,
    /// What happened there.
    pub label: String,
}

/// The middle and the ends of the repeats' values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// Of an even number of values, the mean of the middle two.
    pub median: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
}

fn measured<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
    let values = Option::<Vec<Option<f64>>>::deserialize(deserializer)?;
    Ok(values.into_iter().flatten().flatten().collect())
}

fn finite(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    values.into_iter().filter(|value| value.is_finite()).collect()
}

impl Figure {
    /// A figure with no caption and no notes.
    pub fn new(
        id: impl Into<String>,
        title: impl Into<String>,
        panels: impl IntoIterator<Item = Panel>,
    ) -> Self {
        let (id, title, panels) = (id.into(), title.into(), Vec::from_iter(panels));
        Self { id, title, caption: String::new(), notes: Vec::new(), panels }
    }

    /// Sets the caption.
    pub fn captioned(self, caption: impl Into<String>) -> Self {
        Self { caption: caption.into(), ..self }
    }

    /// Adds a note.
    pub fn noted(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Whether any of its points was simulated.
    pub fn has_simulated(&self) -> bool {
        self.panels.iter().flat_map(Panel::points).any(|point| point.simulated)
    }
}

impl Panel {
    /// A panel with no title and no marks.
    pub fn new(kind: Kind, x: Axis, y: Axis, series: impl IntoIterator<Item = Series>) -> Self {
        Self { title: String::new(), kind, x, y, series: Vec::from_iter(series), marks: Vec::new() }
    }

    /// Sets the title.
    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// Adds a mark.
    pub fn marked(mut self, x: f64, label: impl Into<String>) -> Self {
        self.marks.push(Mark { x, label: label.into() });
        self
    }

    pub(crate) fn has_bars(&self) -> bool {
        matches!(self.kind, Kind::Bars | Kind::StackedBars)
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = &Point> {
        self.series.iter().flat_map(|series| &series.points)
    }
}

impl Axis {
    /// An evenly spaced axis.
    pub fn linear(label: impl Into<String>, unit: Unit) -> Self {
        Self { label: label.into(), unit, scale: Scale::Linear }
    }

    /// A logarithmic axis.
    pub fn log(label: impl Into<String>, unit: Unit) -> Self {
        Self { label: label.into(), unit, scale: Scale::Log }
    }

    /// The `x` of bars.
    pub fn categories(label: impl Into<String>) -> Self {
        Self::linear(label, Unit::None)
    }
}

impl Unit {
    /// As in the JSON and the CSV.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "",
            Self::PerSecond => "ops/s",
            Self::Nanoseconds => "ns",
            Self::Microseconds => "us",
            Self::Seconds => "s",
            Self::Bytes => "bytes",
            Self::Percent => "%",
            Self::Ratio => "ratio",
        }
    }
}

impl Series {
    /// A series whose style is its name, as suits a placement.
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = Point>) -> Self {
        let name = name.into();
        Self { style: name.clone(), name, points: Vec::from_iter(points) }
    }

    /// Sets the style.
    pub fn styled(self, style: impl Into<String>) -> Self {
        Self { style: style.into(), ..self }
    }

    pub(crate) fn is_cells(&self) -> bool {
        self.points.iter().any(|point| !point.on_client_percent.is_empty())
    }
}

impl Point {
    /// The repeats' values at a setting.
    pub fn at(x: f64, y: impl IntoIterator<Item = f64>) -> Self {
        Self::both([x], y)
    }

    /// The repeats' values of two measured quantities.
    pub fn both(x: impl IntoIterator<Item = f64>, y: impl IntoIterator<Item = f64>) -> Self {
        Self { x: finite(x), y: finite(y), ..Self::default() }
    }

    /// A bar.
    pub fn bar(category: impl Into<String>, y: impl IntoIterator<Item = f64>) -> Self {
        Self { category: Some(category.into()), y: finite(y), ..Self::default() }
    }

    /// A cell of a map.
    pub fn cell(x: f64, y: f64, on_client_percent: impl IntoIterator<Item = f64>) -> Self {
        Self { on_client_percent: finite(on_client_percent), ..Self::at(x, [y]) }
    }

    /// Says whether the time was virtual.
    pub fn simulated(self, simulated: bool) -> Self {
        Self { simulated, ..self }
    }

    pub(crate) fn repeats(&self) -> usize {
        match self.y.len() {
            0 => 0,
            len => len.max(self.x.len()).max(self.on_client_percent.len()),
        }
    }
}

impl Spread {
    /// That of the finite ones among `values`, if there are any.
    pub fn of(values: &[f64]) -> Option<Self> {
        let mut values = finite(values.iter().copied());
        values.sort_by(f64::total_cmp);
        let (min, max, len) = (*values.first()?, *values.last()?, values.len());
        Some(Self { median: values[(len - 1) / 2].midpoint(values[len / 2]), min, max })
    }
}
