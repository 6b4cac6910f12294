//! Tuple keys, and ranges in a `TestDb`.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_api::prelude::*;
use splinter_api::query::{Page, Query};
use splinter_api::testing::TestDb;
use splinter_api::{Range, key_as, tuple};

const SORTED: Table = Table::ordered("sorted");

fn bytes(key: impl Key) -> Vec<u8> {
    key.key_bytes().as_ref().into()
}

#[test]
fn tuples_sort_as_rust_sorts_them_and_are_read_back() {
    type Tuple = (Vec<u8>, i128, String, bool, u128);
    let random = &mut SmallRng::seed_from_u64(1);
    let mut draw = || -> Tuple {
        let mut string = |bytes: [u8; 4]| {
            Vec::from_iter((0..random.random_range(0..3)).map(|_| bytes[random.random_range(0..4)]))
        };
        let (first, text) = (string([0, 1, 2, 0xff]), String::from_utf8(string([0, 1, 2, b'a'])));
        let signed = random.random::<i128>() >> [0, 60, 119, 120, 127][random.random_range(0..5)];
        let unsigned = random.random::<u128>() >> random.random_range(0..128);
        (first, signed, text.unwrap(), random.random(), unsigned)
    };
    let mut tuples = Vec::from_iter((0..20_000).map(|_| draw()));
    tuples.sort();
    assert!(tuples.is_sorted_by_key(bytes));
    for tuple in tuples {
        assert_eq!(tuple::parts(&bytes(&tuple)).map(|parts| parts.len()), Some(5));
        assert_eq!(key_as(&bytes(&tuple)), Ok(tuple));
    }
}

#[test]
fn integers_go_by_value_and_floats_by_total_order() {
    assert_eq!([bytes((7_u8,)), bytes((7_i64,)), bytes((7_usize,))], [[0xa1, 7]; 3]);
    assert!(bytes((i128::MAX,)) < bytes((u128::MAX,)) && bytes((i128::MIN,)) < bytes((-1,)));
    let floats =
        [-f64::NAN, f64::NEG_INFINITY, -1.5, -0.0, 0.0, 5e-324, 1.5, f64::INFINITY, f64::NAN];
    assert!(floats.is_sorted_by(|left, right| bytes((left,)) < bytes((right,))));
    for float in floats {
        assert_eq!(key_as::<(f64,)>(&bytes((float,))).unwrap().0.to_bits(), float.to_bits());
    }
    assert_eq!(bytes((1.5_f32,)), bytes((1.5_f64,)));
}

#[test]
fn the_bytes_of_tuples_queries_and_pages_are_pinned() {
    let tuple = (b"\0\x01\x02", "a", false, true, 1.0, -257, -1, 0);
    assert_eq!(
        bytes(tuple),
        b"\x80\x01\x01\x01\x02\x02\0\x81a\0\x82\x83\x84\xbf\xf0\0\0\0\0\0\0\x9d\xfe\xff\x9f\xa0"
    );
    let query =
        Query { low: b"a".into(), high: Some(b"b".into()), is_reversed: true, skip: 1, limit: 2 };
    assert_eq!(query.encode(), b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\x01\0\0\0ab");
    let page = Page::encode(3, Some(b"k"), [(&b"k"[..], &b"vv"[..])].into_iter());
    let words = [3, 1 | 1 << 32, 0x6b, 1 | 2 << 32, 0x6b_7676_u64];
    assert_eq!(page, words.map(u64::to_le_bytes).concat());
    // A page that is cut short is refused, or gives no rows.
    assert!(
        (0..page.len())
            .all(|len| Page::decode(&page[..len]).is_none_or(|mut it| it.rows.next().is_none()))
    );
}

#[test]
fn a_key_is_not_read_as_a_type_that_it_does_not_fit() {
    let error = key_as::<(u8,)>(&bytes((256,))).unwrap_err();
    assert_eq!(error.message(), r#"the key b"\xa2\x01\x00" is not a `(u8,)`"#);
    assert!(key_as::<(u8,)>(&bytes((1, 2))).is_err() && key_as::<(u8, u8)>(&bytes((1,))).is_err());
    assert!(key_as::<(f32,)>(&bytes((0.1,))).is_err() && key_as::<(String,)>(b"text").is_err());
    assert_eq!((key_as(&bytes(7_u32)), key_as(b"text")), (Ok(7_u32), Ok("text".to_string())));
    for key in [&b""[..], b"text", b"\xa1\x00", b"\x81a", b"\x81\x01\x00", b"\x81\xff\x00"] {
        assert_eq!(tuple::parts(key), None, "{key:?}");
    }
}

fn keys(store: &TestDb, narrow: impl FnOnce(Range<'_>) -> Range<'_>) -> Vec<(u8, u8)> {
    let read = store.call(async |db| -> Result<_> {
        let range = narrow(db.range(SORTED));
        let rows = range.clone().await?;
        assert_eq!(range.clone().count().await?, rows.len() as u64);
        assert_eq!(
            range.first().await?.map(|row| bytes(row.key())),
            rows.first().map(|it| bytes(it.key()))
        );
        rows.iter().map(|row| row.key_as()).collect()
    });
    read.unwrap()
}

#[test]
fn a_shorter_tuple_stands_for_all_the_keys_that_begin_with_it() {
    let (store, all) = (TestDb::new(), [(1, 1), (2, 1), (2, 255), (3, 1)]);
    store.call(async |db| all.iter().try_for_each(|key| db.put(SORTED, key, ""))).unwrap();
    assert_eq!(keys(&store, |it| it.prefix((2,))), all[1..3]);
    assert_eq!(keys(&store, |it| it.from((2,))), all[1..]);
    assert_eq!(keys(&store, |it| it.after((2,))), all[3..]);
    assert_eq!(keys(&store, |it| it.through((2,))), all[..3]);
    assert_eq!(keys(&store, |it| it.before((2,))), all[..1]);
    assert_eq!(keys(&store, |it| it.after((2, 1)).prefix((2,)).from((1,))), all[2..3]);
    assert_eq!(keys(&store, |it| it.before((3,)).rev().limit(2).skip(1)), [all[1], all[0]]);
    assert_eq!(keys(&store, |it| it.from((3,)).before((2,))), []);
    assert_eq!(keys(&store, |it| it.limit(0)), []);
}

#[test]
fn a_range_shows_own_writes_and_no_expired_record() {
    let store = TestDb::new();
    let filled = store.call(async |db| {
        db.put_for(SORTED, (1, 1), "", Duration::from_secs(1))?;
        (2..5).try_for_each(|number| db.put(SORTED, (1, number), "old"))
    });
    filled.unwrap();
    store.advance(Duration::from_secs(1));
    let values = store.call(async |db| -> Result<Vec<_>> {
        db.delete(SORTED, (1, 2))?;
        db.put(SORTED, (1, 4), 7_u64.to_ne_bytes())?;
        let rows = db.range(SORTED).await?;
        assert_eq!(rows[1].value().view::<u64>(), Ok(&7));
        Ok(rows.iter().map(|row| row.value().len()).collect())
    });
    assert_eq!(values, Ok(vec![3, 8]));
}

#[test]
fn what_would_sort_wrongly_is_refused() {
    let store = TestDb::new();
    let put = store.call(async |db| db.put(SORTED, -1, ""));
    let bound = store.call(async |db| db.range(SORTED).from(-1).count().await.map(drop));
    assert!([put, bound].into_iter().all(|it| it.unwrap_err().message().contains("`(n,)`")));
    store.call(async |db| db.put(Table::new("sorted"), -1, "")).unwrap();
    let count = || store.call(async |db| db.range(Table::new("sorted")).count().await);
    assert!(count().unwrap_err().message().contains("splinter table order"));
    assert!(store.call(async |db| db.get(SORTED, "key").await).is_err());
    store.order("sorted");
    assert_eq!(count(), Ok(1));
}
