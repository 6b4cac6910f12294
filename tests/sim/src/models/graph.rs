//! Which operations must come before which, and the search for a cycle among them.

use crate::history::{Effect, Operation};
use crate::violation::Verdict;
use crate::{Rule, Violation};

/// Its nodes are the operations, and then one for each moment. Chaining the moments gives the
/// order of real time in a linear number of edges.
pub(super) struct Graph<'a> {
    history: &'a [Operation],
    /// For each node, those that must come before it, and why.
    before: Vec<Vec<(usize, &'static str)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    NotYet,
    OnPath,
    Done,
}

impl<'a> Graph<'a> {
    /// A graph with the edges of real time.
    pub(super) fn of(history: &'a [Operation]) -> Self {
        const WHY: &str = "ended before the beginning of";
        let moments = history.iter().map(|it| it.ended.order + 1).max().unwrap_or(0);
        let first = history.len();
        let mut graph = Self { history, before: vec![Vec::new(); first + moments] };
        (first + 1..first + moments).for_each(|moment| graph.order(moment - 1, moment, WHY));
        for (id, operation) in history.iter().enumerate() {
            graph.order(first + operation.began.order, id, WHY);
            if matches!(operation.effect(), Effect::Done(_)) {
                graph.order(id, first + operation.ended.order, WHY);
            }
        }
        graph
    }

    pub(super) fn order(&mut self, earlier: usize, later: usize, why: &'static str) {
        if earlier != later {
            self.before[later].push((earlier, why));
        }
    }

    /// Passes if some serial order agrees with every edge.
    pub(super) fn check(&self) -> Verdict {
        let mut visits = vec![Visit::NotYet; self.before.len()];
        for root in 0..self.history.len() {
            // Each node on the path, with how many of its edges have been followed.
            let mut path = vec![(root, 0)];
            while let Some((node, followed)) = path.last_mut() {
                let edge = self.before[*node].get(*followed);
                visits[*node] = if edge.is_some() { Visit::OnPath } else { Visit::Done };
                *followed += 1;
                match edge.map(|&(earlier, _)| (earlier, visits[earlier])) {
                    None => drop(path.pop()),
                    Some((earlier, Visit::NotYet)) => path.push((earlier, 0)),
                    Some((earlier, Visit::OnPath)) => return Err(self.cycle(&path, earlier)),
                    Some((_, Visit::Done)) => {}
                }
            }
        }
        Ok(())
    }

    fn cycle(&self, path: &[(usize, usize)], first: usize) -> Violation {
        let mut detail = String::from("no order fits this cycle:");
        let start = path.iter().position(|(node, _)| *node == first).expect("it is on the path");
        for &(node, followed) in path[start..].iter().rev() {
            let (earlier, why) = self.before[node][followed - 1];
            if let Some(operation) = self.history.get(earlier) {
                detail += &format!("\n  {operation}\n    {why}");
            }
        }
        Rule::Serializable.broken(detail + " the first")
    }
}
