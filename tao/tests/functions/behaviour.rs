//! What each function promises, case by case.

use splinter_api::prelude::*;
use splinter_api::testing::TestDb;
use splinter_tao::Object;

use crate::tao::{self, NewAssoc};
use crate::{add_all, ids, receive, rows, run};

fn object(store: &TestDb, id: u64) -> Option<(u32, Vec<u8>)> {
    let object: Option<Object> = receive(store, async |db| tao::obj_get(db, id).await);
    object.map(|object| (object.otype, object.data))
}

fn add(store: &TestDb, id1: u64, atype: u32, id2: u64, time: u64) -> bool {
    run(store, async |db| tao::assoc_add(db, id1, atype, id2, Some(time), None).await)
}

fn code<T>(store: &TestDb, call: impl AsyncFnOnce(&Db) -> Result<T>) -> Option<u32> {
    store.call(call).err().expect("the call fails").code()
}

#[test]
fn an_object_is_added_updated_and_deleted() {
    let store = TestDb::new();
    let id = run(&store, async |db| tao::obj_add(db, 7, b"ada").await);
    assert!((1 << 52..1 << 53).contains(&id));
    assert_eq!(object(&store, id), Some((7, b"ada".to_vec())));
    assert!(run(&store, async |db| tao::obj_update(db, id, b"").await));
    assert_eq!(object(&store, id), Some((7, Vec::new())));
    assert!(run(&store, async |db| tao::obj_delete(db, id).await));
    assert!(!run(&store, async |db| tao::obj_delete(db, id).await));
    assert!(!run(&store, async |db| tao::obj_update(db, id, b"ghost").await));
    assert_eq!(object(&store, id), None);
}

#[test]
fn an_object_is_stored_under_a_chosen_id() {
    let store = TestDb::new();
    run(&store, async |db| tao::obj_put(db, 0, 1, b"old").await);
    run(&store, async |db| tao::obj_put(db, 0, 2, b"new").await);
    assert_eq!(object(&store, 0), Some((2, b"new".to_vec())));
}

#[test]
fn a_drawn_id_that_is_taken_is_passed_over() {
    let store = TestDb::new();
    // Within one call both adds have the same seed.
    let (first, second) = run(&store, async |db| {
        Ok((tao::obj_add(db, 1, b"a").await?, tao::obj_add(db, 1, b"b").await?))
    });
    assert_eq!(object(&store, first), Some((1, b"a".to_vec())));
    assert_eq!(object(&store, second), Some((1, b"b".to_vec())));
}

#[test]
fn adding_again_overwrites_time_and_data() {
    let store = TestDb::new();
    assert!(add(&store, 1, 0, 2, 10) && add(&store, 1, 0, 3, 20));
    assert!(!run(&store, async |db| tao::assoc_add(db, 1, 0, 2, Some(30), Some(b"x")).await));
    let list = rows(&store, async |db| tao::assoc_range(db, 1, 0, 0, 10).await);
    assert_eq!(list, [(2, 30, b"x".to_vec()), (3, 20, Vec::new())]);
}

#[test]
fn adds_without_a_time_get_the_servers_and_keep_their_order() {
    let store = TestDb::new();
    for id2 in [5, 9, 7] {
        run(&store, async |db| tao::assoc_add(db, 1, 0, id2, None, None).await);
    }
    let now = run(&store, async |db| Ok(db.now().as_secs()));
    let list = rows(&store, async |db| tao::assoc_range(db, 1, 0, 0, 10).await);
    assert_eq!(list, [7, 9, 5].map(|id2| (id2, now, Vec::new())));
}

#[test]
fn the_extremes_of_every_argument_are_ordinary() {
    let store = TestDb::new();
    let (max, atype) = (u64::MAX, u32::MAX);
    add(&store, max, atype, max, max);
    add(&store, max, atype, 0, 0);
    let all = rows(&store, async |db| tao::assoc_time_range(db, max, atype, max, 0, max).await);
    assert_eq!(all, [(max, max, Vec::new()), (0, 0, Vec::new())]);
    assert_eq!(rows(&store, async |db| tao::assoc_range(db, max, atype, max, max).await), []);
    assert_eq!(rows(&store, async |db| tao::assoc_time_range(db, max, atype, 0, max, 9).await), []);
}

#[test]
fn a_query_returns_at_most_six_thousand() {
    let store = TestDb::new();
    add_all(&store, 0, (2..7_002).map(|id2| NewAssoc::new(1, id2, id2)));
    add(&store, 0, 0, 1, 0);
    assert_eq!(ids(&store, 1, 0), (1_002..7_002).rev().collect::<Vec<_>>());
    let by_time = rows(&store, async |db| tao::assoc_time_range(db, 1, 0, 9_999, 0, 9_999).await);
    assert_eq!(by_time.len(), 6_000);
    let id2s = (2..6_002).collect();
    let by_id = rows(&store, async |db| tao::assoc_get(db, 1, 0, id2s, None, None).await);
    assert!(by_id.iter().map(|row| row.0).eq((2..6_002).rev()));
    let suggested = run(&store, async |db| tao::suggest_friends(db, 0, 0, 9_999).await);
    assert!(suggested.iter().map(|suggestion| suggestion.id).eq(2..6_002));
}

#[test]
fn what_is_past_a_limit_is_refused_and_writes_nothing() {
    let store = TestDb::new();
    let too_large = Some(tao::CODE_TOO_LARGE);
    let with_data = |len| NewAssoc::new(1, 2, 3).with_data(vec![0; len]);
    let batch = vec![with_data(255), with_data(256)];
    assert_eq!(code(&store, async |db| tao::assoc_add_many(db, 0, batch).await), too_large);
    let batch = vec![with_data(0); 1_001];
    assert_eq!(code(&store, async |db| tao::assoc_add_many(db, 0, batch).await), too_large);
    let id2s = vec![0; 6_001];
    assert_eq!(
        code(&store, async |db| tao::assoc_get(db, 1, 0, id2s, None, None).await),
        too_large
    );
    let data = vec![0; tao::OBJECT_DATA_BYTES_MAX + 1];
    assert_eq!(code(&store, async |db| tao::obj_add(db, 0, &data).await), too_large);
    assert_eq!(ids(&store, 1, 0), [0_u64; 0]);
}

#[test]
fn a_type_has_one_inverse_until_the_pairing_is_ended() {
    let store = TestDb::new();
    let inverse = |atype| run(&store, async |db| tao::get_inverse(db, atype).await);
    run(&store, async |db| tao::set_inverse(db, 1, Some(2)).await);
    run(&store, async |db| tao::set_inverse(db, 2, Some(1)).await);
    let refusal = code(&store, async |db| tao::set_inverse(db, 3, Some(2)).await);
    assert_eq!(refusal, Some(tao::CODE_INVERSE_TAKEN));
    assert_eq!([1, 2, 3].map(inverse), [Some(2), Some(1), None]);
    run(&store, async |db| tao::set_inverse(db, 1, None).await);
    run(&store, async |db| tao::set_inverse(db, 3, Some(2)).await);
    assert_eq!([1, 2, 3].map(inverse), [None, Some(3), Some(2)]);
}

#[test]
fn an_association_older_than_its_types_pairing_can_be_deleted() {
    let store = TestDb::new();
    add(&store, 1, 0, 2, 10);
    run(&store, async |db| tao::set_inverse(db, 0, Some(0)).await);
    assert!(!run(&store, async |db| tao::assoc_delete(db, 2, 0, 1).await));
    assert_eq!(ids(&store, 1, 0), [2]);
    assert!(run(&store, async |db| tao::assoc_delete(db, 1, 0, 2).await));
    assert_eq!(ids(&store, 1, 0), [0_u64; 0]);
}

#[test]
fn a_list_in_another_format_is_neither_read_nor_changed() {
    const LISTS: Table = Table::new("tao.lists");
    let store = TestDb::new();
    add(&store, 0, 0, 2, 10);
    run(&store, async |db| {
        let mut head = db.get(LISTS, [0; 12]).await?.expect("the list has a head").to_vec();
        head[0] = 2;
        db.put(LISTS, [0; 12], head)
    });
    let unreadable = Some(tao::CODE_UNREADABLE);
    assert_eq!(code(&store, async |db| tao::assoc_count(db, 0, 0).await), unreadable);
    assert_eq!(code(&store, async |db| tao::assoc_delete(db, 0, 0, 2).await), unreadable);
}
