//! Points in memory.

/// Points that have the same named features. A value that is not finite is missing.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    features: Vec<String>,
    values: Vec<f64>,
}

impl Rows {
    /// No rows yet.
    ///
    /// # Panics
    ///
    /// If there is no feature.
    pub fn new(features: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let features: Vec<_> = features.into_iter().map(Into::into).collect();
        assert!(!features.is_empty(), "a row has at least one feature");
        Self { features, values: Vec::new() }
    }

    /// Adds a row.
    ///
    /// # Panics
    ///
    /// Unless it has one value for each feature.
    pub fn push(&mut self, row: &[f64]) {
        assert_eq!(row.len(), self.features.len(), "a row has one value for each feature");
        self.values.extend_from_slice(row);
    }

    /// The names of a row's values.
    pub fn features(&self) -> &[String] {
        &self.features
    }

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.values.len() / self.features.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The row at `index`, from 0.
    ///
    /// # Panics
    ///
    /// If there are not that many.
    pub fn row(&self, index: usize) -> &[f64] {
        &self.values[index * self.features.len()..][..self.features.len()]
    }

    /// The rows, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f64]> + Clone {
        self.values.chunks_exact(self.features.len())
    }

    pub(crate) fn column(&self, feature: usize) -> impl Iterator<Item = f64> {
        self.iter().map(move |row| row[feature])
    }
}
