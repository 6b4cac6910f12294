//! Random operations, checked against lists that are plain vectors.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use splinter_api::testing::TestDb;

use crate::tao::{self, NewAssoc};
use crate::{Row, add_all, rows, run};

/// Type 0 is its own inverse, 1 and 2 are each other's, and 3 has none.
const INVERSES: [Option<u32>; 4] = [Some(0), Some(2), Some(1), None];

#[derive(Default)]
struct Model(BTreeMap<(u64, u32), Vec<Row>>);

impl Model {
    fn list(&mut self, id1: u64, atype: u32) -> &mut Vec<Row> {
        self.0.entry((id1, atype)).or_default()
    }

    fn delete(&mut self, id1: u64, atype: u32, id2: u64) -> Option<Row> {
        let list = self.list(id1, atype);
        let row = list.remove(list.iter().position(|row| row.0 == id2)?);
        if let Some(inverse) = INVERSES[atype as usize] {
            self.delete(id2, inverse, id1);
        }
        Some(row)
    }

    fn add(&mut self, atype: u32, assoc: &NewAssoc) -> bool {
        let NewAssoc { id1, id2, time, .. } = *assoc;
        let is_new = self.delete(id1, atype, id2).is_none();
        let mut all = vec![(id1, atype, id2)];
        all.extend(INVERSES[atype as usize].map(|inverse| (id2, inverse, id1)));
        all.dedup();
        for (id1, atype, id2) in all {
            let list = self.list(id1, atype);
            list.insert(list.partition_point(|row| row.1 > time), (id2, time, assoc.data.clone()));
        }
        is_new
    }
}

/// The store and the model side by side, and the ranges that operations are drawn from.
struct Trial {
    store: TestDb,
    model: Model,
    random: Xoshiro256PlusPlus,
    id1s: u64,
    id2s: u64,
    atypes: Range<u32>,
    times: u64,
    data_lens: Range<usize>,
}

impl Trial {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let store = TestDb::new();
        for (atype, inverse) in (0..).zip(INVERSES) {
            run(&store, async |db| tao::set_inverse(db, atype, inverse).await);
        }
        let (model, random) = (Model::default(), Xoshiro256PlusPlus::seed_from_u64(seed));
        Self { store, model, random, id1s: 5, id2s: 5, atypes: 0..4, times: 6, data_lens: 0..4 }
    }

    fn atype(&mut self) -> u32 {
        self.random.random_range(self.atypes.clone())
    }

    fn assoc(&mut self) -> NewAssoc {
        let [id1, id2, time] =
            [self.id1s, self.id2s, self.times].map(|end| self.random.random_range(0..end));
        let len = self.random.random_range(self.data_lens.clone());
        let first: u8 = self.random.random();
        let data: Vec<u8> = (0..len).map(|index| first ^ index as u8).collect();
        NewAssoc::new(id1, id2, time).with_data(data)
    }

    fn add_batch(&mut self, len: usize) {
        let atype = self.atype();
        let batch: Vec<_> = (0..len).map(|_| self.assoc()).collect();
        let new = batch.iter().filter(|assoc| self.model.add(atype, assoc)).count();
        assert_eq!(add_all(&self.store, atype, batch), new as u64);
    }

    fn delete(&mut self, id1: u64, atype: u32, id2: u64) {
        let found = run(&self.store, async |db| tao::assoc_delete(db, id1, atype, id2).await);
        assert_eq!(found, self.model.delete(id1, atype, id2).is_some());
    }

    fn change_type(&mut self, id1: u64, atype: u32, id2: u64, to: u32) {
        let found =
            run(&self.store, async |db| tao::assoc_change_type(db, id1, atype, id2, to).await);
        assert_eq!(found, self.model.list(id1, atype).iter().any(|row| row.0 == id2));
        if found && to != atype {
            let (_, time, data) = self.model.delete(id1, atype, id2).expect("it was found");
            self.model.add(to, &NewAssoc::new(id1, id2, time).with_data(data));
        }
    }

    fn step(&mut self) {
        let (atype, other_type, assoc) = (self.atype(), self.atype(), self.assoc());
        let NewAssoc { id1, id2, time, .. } = assoc;
        match self.random.random_range(0..10) {
            0..4 => {
                let (time, data) = (Some(time), Some(&assoc.data[..]));
                let is_new = run(&self.store, async |db| {
                    tao::assoc_add(db, id1, atype, id2, time, data).await
                });
                assert_eq!(is_new, self.model.add(atype, &assoc));
            }
            4..7 => self.delete(id1, atype, id2),
            7..9 => self.change_type(id1, atype, id2, other_type),
            _ => self.add_batch(5),
        }
        self.check_queries(id1, atype);
    }

    fn check_queries(&mut self, id1: u64, atype: u32) {
        let (store, random) = (&self.store, &mut self.random);
        let list = &*self.model.list(id1, atype);
        let count = run(store, async |db| tao::assoc_count(db, id1, atype).await);
        assert_eq!(count, list.len() as u64);

        let (pos, limit) = (random.random_range(0..count + 2), random.random_range(0..150));
        let found = rows(store, async |db| tao::assoc_range(db, id1, atype, pos, limit).await);
        assert!(found.iter().eq(list.iter().skip(pos as usize).take(limit as usize)));

        let [high, low] = [(); 2].map(|()| random.random_range(0..=self.times));
        let in_time = || list.iter().filter(|row| (low..=high).contains(&row.1));
        let found =
            rows(store, async |db| tao::assoc_time_range(db, id1, atype, high, low, limit).await);
        assert!(found.iter().eq(in_time().take(limit as usize)));

        let id2s = [(); 6].map(|()| random.random_range(0..self.id2s));
        let (high, low) = (Some(high), Some(low));
        let found =
            rows(store, async |db| tao::assoc_get(db, id1, atype, id2s.into(), high, low).await);
        assert!(found.iter().eq(in_time().filter(|row| id2s.contains(&row.0))));
    }

    fn check_all_lists(&self) {
        for (&(id1, atype), list) in &self.model.0 {
            let found =
                rows(&self.store, async |db| tao::assoc_range(db, id1, atype, 0, 6_000).await);
            assert!(found == *list, "the list of {id1} of type {atype} differs");
        }
    }
}

#[test]
fn inverses_and_self_loops_stay_right_in_a_small_dense_graph() {
    for seed in 0..8 {
        let mut trial = Trial::new(seed);
        for _ in 0..300 {
            trial.step();
            trial.check_all_lists();
        }
    }
}

#[test]
fn lists_of_a_few_chunks_stay_right_in_both_directions() {
    for seed in 10..14 {
        let mut trial =
            Trial { id1s: 2, id2s: 300, times: 50, data_lens: 0..90, ..Trial::new(seed) };
        for _ in 0..2_000 {
            trial.step();
        }
        trial.check_all_lists();
    }
}

#[test]
fn a_deep_list_stays_right_as_it_grows_and_empties() {
    // Large data makes for small leaves, and so for three levels with a few thousand entries.
    let shapes = [(1, 0..256), (40, 200..256), (1 << 40, 0..256), (1 << 40, 255..256), (900, 0..1)];
    for (seed, (times, data_lens)) in (20..).zip(shapes) {
        let mut trial =
            Trial { id1s: 1, id2s: 4_000, atypes: 3..4, times, data_lens, ..Trial::new(seed) };
        trial.add_batch(4_000);
        for _ in 0..500 {
            trial.step();
        }
        trial.check_all_lists();

        let mut id2s: Vec<u64> = trial.model.list(0, 3).iter().map(|row| row.0).collect();
        match seed % 3 {
            0 => id2s.shuffle(&mut trial.random),
            1 => id2s.reverse(),
            _ => {}
        }
        for id2s in id2s.chunks(7) {
            id2s.iter().for_each(|&id2| trial.delete(0, 3, id2));
            trial.check_queries(0, 3);
        }
        trial.check_all_lists();
    }
}
