//! Calls on a chase's data whose loop comes among the reads, and varies in length.

use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use splinter_client::{Completion, Polled};

use super::{Chase, Loop, Ring};
use crate::error::expect;
use crate::{Benchmark, Random, Result, Target, Workload};

const FUNCTION: &str = "chase.run_between";

/// Calls that follow some links, compute for one of several times, and follow more.
#[derive(Debug)]
pub struct Varied<'a> {
    ring: &'a Ring,
    /// Before the loop, and after it.
    reads: [u32; 2],
    loops: Vec<Loop>,
    shares: WeightedAliasIndex<f64>,
}

impl Varied<'_> {
    /// The row of each loop's calls in the results. There are no more loops than this has names.
    pub const ROWS: [&'static str; 16] = [
        "loop 0", "loop 1", "loop 2", "loop 3", "loop 4", "loop 5", "loop 6", "loop 7", "loop 8",
        "loop 9", "loop 10", "loop 11", "loop 12", "loop 13", "loop 14", "loop 15",
    ];
}

impl Chase {
    /// Other calls on data that has been set up. They make `reads` before and after a loop, whose
    /// time is drawn from `loops_ns` by the weight beside it.
    pub fn varied(
        &mut self,
        reads: [u32; 2],
        loops_ns: &[(u64, f64)],
        target: &Target,
    ) -> Result<Varied<'_>> {
        assert!(loops_ns.len() <= Varied::ROWS.len(), "each loop needs a row");
        let loops = loops_ns.iter().map(|&(time_ns, _)| self.pace.loop_of(time_ns, target));
        let loops = loops.collect::<Result<_>>()?;
        let shares = WeightedAliasIndex::new(loops_ns.iter().map(|&(_, weight)| weight).collect());
        Ok(Varied { ring: &self.ring, reads, loops, shares: shares.expect("a weight is positive") })
    }
}

impl Workload for Varied<'_> {
    /// The key to start from, and an index among the loops.
    type Operation = (u64, usize);
    type Tracker = ();

    #[inline]
    fn next(&self, (): &mut (), random: &mut Random) -> (u64, usize) {
        (self.ring.any_key(random), random.sample(&self.shares))
    }

    #[inline]
    fn submit(&self, &(start, index): &(u64, usize), tag: u64, client: &mut Polled) {
        let [before, after] = self.reads;
        client.invoke(tag, FUNCTION, (start, before, self.loops[index].rounds, after));
    }

    #[inline]
    fn check_answer(
        &self,
        (): &mut (),
        &(start, index): &(u64, usize),
        end: &Completion,
    ) -> Result<()> {
        let middle = self.ring.follow(start, self.reads[0]);
        let expected =
            self.loops[index].apply(middle).wrapping_add(self.ring.follow(middle, self.reads[1]));
        expect(format_args!("{FUNCTION} from key {start}"), end.result(), expected)
    }
}

impl Benchmark for Varied<'_> {
    fn name(&self) -> &'static str {
        "chase"
    }

    fn params(&self) -> serde_json::Value {
        let rounds: Vec<_> = self.loops.iter().map(|it| it.rounds).collect();
        serde_json::json!({
            "keys": self.ring.keys.end, "reads_before": self.reads[0],
            "reads_after": self.reads[1], "rounds": rounds,
        })
    }

    fn functions(&self) -> &[&'static str] {
        &Self::ROWS[..self.loops.len()]
    }

    /// The chase has done it.
    fn set_up(&mut self, _: &Target) -> Result<()> {
        Ok(())
    }

    fn new_tracker(&self) {}

    #[inline]
    fn function_of(&self, &(_, index): &(u64, usize)) -> usize {
        index
    }

    fn check_state(&mut self, target: &Target, _: Vec<()>) -> Result<()> {
        self.ring.check(target)
    }
}
