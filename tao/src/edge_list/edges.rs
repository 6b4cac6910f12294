//! An edge list in memory.

/// One line of an edge list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The id that it leaves.
    pub from: u64,
    /// The id that it leads to.
    pub to: u64,
    /// The whole part of its time, if the file has times.
    pub time: Option<u64>,
}

/// A whole edge list, checked and in memory.
///
/// ```
/// let text = "source,target,time\r\n1,2,200\r\n1,3,100\r\n";
/// let list = splinter_tao::EdgeList::read(text.as_bytes(), |_| {})?;
/// let oldest_first: Vec<u64> = list.edges().iter().map(|edge| edge.to).collect();
/// assert_eq!(oldest_first, [3, 2]);
/// # Ok::<(), splinter_tao::ReadError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EdgeList {
    pub(super) edges: Vec<Edge>,
    pub(super) notes: Vec<String>,
    pub(super) declared_undirected: bool,
}

impl EdgeList {
    /// The edges, oldest first: by time, fraction included, and then by line.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// What the user should be told about how the file was read, such as how each column was taken
    /// and which lines are headings. Each is one line of text.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether the file calls itself symmetric, as KONECT and Matrix Market files can. It then
    /// lists each edge once, and is meant to be loaded as undirected.
    pub fn declared_undirected(&self) -> bool {
        self.declared_undirected
    }
}

/// Edges without times from `(from, to)` pairs, oldest first.
impl FromIterator<(u64, u64)> for EdgeList {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(pairs: I) -> Self {
        let edges = pairs.into_iter().map(|(from, to)| Edge { from, to, time: None }).collect();
        Self { edges, ..Self::default() }
    }
}
