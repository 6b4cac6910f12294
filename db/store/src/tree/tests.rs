//! The tree against a `BTreeMap`.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_api::query::Query;
use splinter_txn::Record;

use super::*;

const SOUND: Unsound = Unsound { expired_by_ms: 0, newer_than: None };

/// Keys with few kinds of byte share long prefixes, tie on their heads, and begin one another.
fn draw_key(random: &mut SmallRng) -> Vec<u8> {
    let stem = &b"a long stem, beyond a head"[..[0, 0, 9, 26][random.random_range(0..4)]];
    let tail = (0..random.random_range(0..7)).map(|_| [0, 1, 0xff][random.random_range(0..3)]);
    stem.iter().copied().chain(tail).collect()
}

fn draw_query(random: &mut SmallRng) -> Query<'static> {
    Query {
        low: if random.random() { draw_key(random) } else { Vec::new() }.into(),
        high: random.random::<bool>().then(|| draw_key(random).into()),
        is_reversed: random.random(),
        skip: [0, 3, random.random_range(0..900), u64::MAX][random.random_range(0..4)],
        limit: [0, 1, 30, u64::MAX][random.random_range(0..4)],
    }
}

/// Checks what each parent knows of its children, and returns the number of leaves.
fn audit(child: &Child) -> usize {
    assert_eq!((child.count, child.expiry_ms), (child.node.count(), child.node.expiry_ms()));
    match &child.node {
        Node::Leaf(_) => 1,
        Node::Inner(inner) => {
            assert!(inner.children().iter().all(|below| below.highest <= child.highest));
            inner.children().iter().map(audit).sum()
        }
    }
}

#[derive(Default)]
struct Model {
    records: BTreeMap<Vec<u8>, Record>,
    /// The version of each key's last put or delete.
    changed: BTreeMap<Vec<u8>, Version>,
}

impl Model {
    fn set(&mut self, tree: &mut Tree, key: Vec<u8>, expiry_ms: Option<u64>, version: Version) {
        let record = expiry_ms.map(|expiry_ms| Record::new(&key, b"", expiry_ms));
        record.iter().for_each(|record| record.get().stamp(version));
        // SAFETY: the model keeps the record until its key is set again.
        let growth = unsafe { tree.set(&key, record.as_ref().map(Record::get), version) };
        let before = self.records.len() as i64;
        self.changed.insert(key.clone(), version);
        match record {
            Some(record) => self.records.insert(key, record),
            None => self.records.remove(&key),
        };
        assert_eq!(before + growth, self.records.len() as i64);
    }

    fn compare(&self, tree: &Tree, query: &Query<'_>, unsound: Unsound) {
        let mut all: Vec<_> = self.records.values().map(Record::get).collect();
        all.retain(|record| query.contains(record.key()));
        if query.is_reversed {
            all.reverse();
        }
        let skipped = query.skip.min(all.len() as u64) as usize;
        let passed = &all[..skipped + query.limit.min((all.len() - skipped) as u64) as usize];
        let is_unsound = |it: &RecordRef<'_>| {
            it.expiry_ms() <= unsound.expired_by_ms
                || unsound.newer_than.is_some_and(|newest| it.version() > newest)
        };
        let found = tree.read(query, unsound, self.changed.len().is_multiple_of(2));
        assert!(found.unsound.iter().all(is_unsound));
        assert_eq!(found.unsound.is_empty(), !passed.iter().any(is_unsound), "{query:?}");
        if !found.unsound.is_empty() {
            return;
        }
        let addresses = |rows: &[RecordRef<'_>]| Vec::from_iter(rows.iter().map(|it| it.address()));
        assert_eq!(found.skipped, skipped as u64, "{query:?}");
        assert_eq!(addresses(&found.rows), addresses(&passed[skipped..]), "{query:?}");
        let mut covered = query.borrowed();
        if passed.len() as u64 == query.skip.saturating_add(query.limit) {
            let Some(last) = passed.last() else { return };
            covered.end_at(query.edge_after(last.key()));
        }
        let shown = self.changed.iter().filter(|(key, _)| covered.contains(key));
        assert!(shown.map(|(_, version)| *version).all(|version| version <= found.highest));
    }
}

#[test]
fn it_agrees_with_a_map_as_it_grows_and_shrinks() {
    for seed in 0..3 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (mut tree, mut model) = (Tree::new(Version(0)), Model::default());
        for step in 1..12_000 {
            let is_put = random.random_bool(if step < 5000 { 0.8 } else { 0.1 });
            let expiry_ms =
                if random.random_bool(0.1) { random.random_range(1..1000) } else { NEVER };
            let mut key = draw_key(random);
            if let Some((present, _)) =
                model.records.range(key.clone()..).next().filter(|_| !is_put)
            {
                key = present.clone();
            }
            model.set(&mut tree, key, is_put.then_some(expiry_ms), Version(step));
            if step % 8 == 0 {
                let newer_than =
                    random.random::<bool>().then(|| Version(step - random.random_range(0..8)));
                let unsound = Unsound { expired_by_ms: random.random_range(0..20), newer_than };
                model.compare(
                    &tree,
                    &draw_query(random),
                    if random.random() { SOUND } else { unsound },
                );
                assert!(audit(&tree.root) <= 2 + model.records.len() * 2 / 3);
            }
        }
    }
}

#[test]
fn a_queue_keeps_its_leaves_well_filled_and_ends_as_one() {
    let (mut tree, mut model) = (Tree::new(Version(0)), Model::default());
    for number in 0..3000_u32 {
        model.set(&mut tree, number.to_be_bytes().into(), Some(NEVER), Version(1));
    }
    assert!(audit(&tree.root) <= 3000 / (leaf::CAPACITY * 3 / 4));
    for number in 0..3000_u32 {
        model.set(&mut tree, number.to_be_bytes().into(), None, Version(2));
    }
    assert_eq!((audit(&tree.root), tree.highest()), (1, Version(2)));
}
