//! Importing and exporting ready-made hashes.

use std::collections::BTreeMap;

use pollster::block_on;
use splinter_auth::*;

use crate::{Store, assert_refused, case, hashes, reference_hash};

#[test]
fn many_hashes_go_in_by_batches_and_come_out_the_same() {
    let (store, hash) = (Store::new(), reference_hash("x", 4));
    let many: BTreeMap<_, _> = (0..2_500).map(|id| (format!("user{id}"), hash.clone())).collect();
    let mut reports = Vec::new();
    let imported = block_on(store.auth.import(&many, Existing::Replace, |n| reports.push(n)));
    assert_eq!((imported.unwrap().added, reports), (2_500, vec![1_000, 2_000, 2_500]));
    assert_eq!(block_on(store.auth.count()), Ok(2_500));
    assert!(block_on(store.auth.export()).unwrap() == many);

    let at_once = store.client.invoke::<Imported>("auth.import", (&many,));
    assert_refused(block_on(at_once), CODE_TOO_LARGE, "1000");
}

#[test]
fn a_stored_user_is_replaced_or_kept_as_asked() {
    let (store, old, new) = (Store::new(), reference_hash("old", 4), reference_hash("new", 4));
    let import = |pairs: &[_], existing| {
        let done = block_on(store.auth.import(&hashes(pairs), existing, |_| {})).unwrap();
        [done.added, done.replaced, done.kept, done.unchanged]
    };
    assert_eq!(import(&[("ada", &*old), ("bob", &old)], Existing::Keep), [2, 0, 0, 0]);
    let later = [("ada", &*new), ("bob", &old), ("eve", &new)];
    assert_eq!(import(&later, Existing::Keep), [1, 0, 1, 1]);
    assert_eq!(block_on(store.auth.check("ada", "old")), Ok(true));
    assert_eq!(import(&later, Existing::Replace), [0, 1, 0, 2]);
    assert_eq!(block_on(store.auth.check("ada", "new")), Ok(true));
    assert_eq!(block_on(store.auth.count()), Ok(3));
}

#[test]
fn a_batch_with_one_bad_hash_stores_nothing() {
    let (store, good) = (Store::new(), reference_hash("x", 4));
    for (bad, words) in [
        (good.replace("$2b$", "$2x$"), "not bcrypt"),
        (good.replace("$04$", "$15$"), "cost is 15"),
        (good[..59].into(), "59 bytes"),
    ] {
        let batch = hashes(&[("ada", &good), ("bob", &bad)]);
        let imported = block_on(store.auth.import(&batch, Existing::Replace, |_| {}));
        assert_refused(imported, CODE_BAD_HASH, words);
    }
    assert!(block_on(store.auth.export()).unwrap().is_empty());
}

#[test]
fn each_version_verifies_beside_a_costlier_hash() {
    let store = Store::new();
    store.import("costly", &reference_hash("other", 6)).unwrap();
    let mut cases = vec![case("costly", "other", true), case("nobody", "other", false)];
    for version in ["$2a$", "$2b$", "$2y$"] {
        store.import(version, &reference_hash("pâté", 4).replace("$2b$", version)).unwrap();
        cases.extend([case(version, "pâté", true), case(version, "other", false)]);
    }
    store.assert_everywhere(&cases);
}
