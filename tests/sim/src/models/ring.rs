//! Keys that each name their successor. Nodes are swapped, spliced in and unlinked at random, and
//! those that are present must always form one ring. Node 0 is never unlinked.

use rand::RngExt;
use splinter_workloads::Random;

use super::model::{ABSENT, Model, State, surveys};
use crate::history::{Operation, Request};
use crate::violation::{Verdict, require};

pub(super) struct Ring {
    nodes: u32,
}

impl Ring {
    pub(super) fn new(random: &mut Random) -> Self {
        Self { nodes: random.random_range(6..=14) }
    }
}

fn is_one_ring(successors: &[u32]) -> bool {
    let present = successors.iter().filter(|successor| **successor != ABSENT).count();
    let walk = std::iter::successors(Some(0), |node| successors.get(*node as usize).copied());
    walk.skip(1).take(present).position(|node| node == 0).is_some_and(|last| last + 1 == present)
}

impl Model for Ring {
    fn set_up(&self) -> Vec<(u32, u32)> {
        let present = self.nodes * 2 / 3;
        (0..present).map(|node| (node, (node + 1) % present)).collect()
    }

    fn next(&mut self, _: Option<&Request>, random: &mut Random) -> Request {
        let [node, other] = [(); 2].map(|()| random.random_range(0..self.nodes));
        match random.random_range(0..20) {
            0..7 => Request::Call("rewire", vec![node]),
            7..15 => Request::Call("splice", vec![node, other]),
            15..18 => Request::Call("unlink", vec![node]),
            _ => Request::Call("survey", self.keys()),
        }
    }

    fn keys(&self) -> Vec<u32> {
        (0..self.nodes).collect()
    }

    fn survey(&self) -> Option<Request> {
        Some(Request::Call("survey", self.keys()))
    }

    fn always_writes(&self, _: &Request) -> bool {
        false
    }

    fn check(&self, history: &[Operation], state: &State) -> Verdict {
        for (operation, successors) in surveys(history) {
            require!(Serializable, is_one_ring(successors), "this is not one ring: {operation}");
        }
        let last: Vec<_> = state.values().map(|it| it.first().copied().unwrap_or(ABSENT)).collect();
        require!(Serializable, is_one_ring(&last), "the keys end as no one ring: {state:?}");
        Ok(())
    }
}
