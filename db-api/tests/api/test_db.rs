//! The API as an author's own tests see it, over the store in memory.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use splinter_api::prelude::*;
use splinter_api::testing::TestDb;

const T: Table = Table::new("t");
const MILLISECOND: Duration = Duration::from_millis(1);

fn read(store: &TestDb, key: impl Key) -> Option<Vec<u8>> {
    store.call(async |db| db.get(T, key).await).unwrap().map(|value| value.to_vec())
}

/// Runs a call that must succeed.
fn run(store: &TestDb, function: impl AsyncFnOnce(&Db) -> Result<()>) {
    store.call(function).unwrap();
}

#[test]
fn a_call_sees_its_own_writes_but_a_value_once_read_stays() {
    run(&TestDb::new(), async |db| {
        db.put(T, "a", "old")?;
        let old = db.get(T, "a").await?.ok_or("absent")?;
        db.put(T, "a", "new")?;
        db.put(T, "b", "gone")?;
        db.delete(T, "b")?;
        let values = db.multiget(T, ["b", "a"]).await?;
        assert_eq!(
            values.iter().map(Option::as_deref).collect::<Vec<_>>(),
            [None, Some(&b"new"[..])]
        );
        assert_eq!(old.as_str()?, "old");
        Ok(())
    });
}

#[test]
fn a_call_that_fails_or_panics_leaves_nothing() {
    let store = TestDb::new();
    run(&store, async |db| db.put(T, "kept", "1"));
    let scribble = |db: &Db| db.put(T, "new", "2").and_then(|()| db.delete(T, "kept"));
    assert!(store.call(async |db| scribble(db).and(Err::<(), _>("no".into()))).is_err());
    assert_eq!((read(&store, "kept"), read(&store, "new")), (Some(b"1".into()), None));
    let panicking = || run(&store, async |db| scribble(db).map(|()| panic!("on purpose")));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!((read(&store, "kept"), read(&store, "new")), (Some(b"1".into()), None));
}

#[test]
fn keys_are_their_bytes_and_tables_are_apart() {
    let store = TestDb::new();
    run(&store, async |db| {
        db.put(T, 0x6162_u16, "short")?;
        db.put(Table::new(&format!("t{}", 2)), "other", "x")
    });
    assert_eq!(read(&store, "ab").unwrap(), b"short");
    assert_eq!(read(&store, b"ab").unwrap(), b"short");
    assert_eq!((read(&store, 0x6162_u32), read(&store, "other")), (None, None));
}

#[test]
fn a_record_lasts_all_its_time_to_live_and_less_than_a_millisecond_more() {
    for offset_us in [0, 1, 999] {
        let store = TestDb::new();
        store.advance(Duration::from_micros(offset_us));
        run(&store, async |db| db.put_for(T, "a", "1", 10 * MILLISECOND));
        store.advance(10 * MILLISECOND - Duration::from_micros(1));
        assert!(read(&store, "a").is_some());
        store.advance(MILLISECOND);
        assert_eq!(read(&store, "a"), None);
    }
}

#[test]
fn a_time_to_live_can_be_zero_endless_or_cleared() {
    let store = TestDb::new();
    run(&store, async |db| {
        db.put_for(T, "zero", "1", Duration::ZERO)?;
        db.put_for(T, "endless", "1", Duration::MAX)?;
        db.put_for(T, "cleared", "1", MILLISECOND)?;
        db.alloc(T, "filled", 1)?.put_for(MILLISECOND)
    });
    assert!(read(&store, "zero").is_none() && read(&store, "filled").is_some());
    run(&store, async |db| db.put(T, "cleared", "2"));
    store.advance(Duration::from_secs(1 << 32));
    assert!(read(&store, "endless").is_some() && read(&store, "cleared").is_some());
    assert_eq!(read(&store, "filled"), None);
}

#[test]
fn the_clock_moves_when_told_and_each_call_has_its_own_seed() {
    let store = TestDb::new();
    let sample = || store.call(async |db| Ok::<_, Error>((db.now(), db.seed()))).unwrap();
    let (start, seed) = sample();
    store.advance(MILLISECOND);
    let (later, other_seed) = sample();
    assert_eq!(later - start, MILLISECOND);
    assert_ne!(seed, other_seed);
}

#[test]
fn an_allocated_value_starts_zeroed_and_is_written_only_by_put() {
    let store = TestDb::new();
    run(&store, async |db| {
        let mut value = db.alloc(T, "a", 3)?;
        value[1] = 7;
        assert!(value.view_slice_mut::<u16>().is_err());
        assert!(db.get(T, "a").await?.is_none());
        drop(db.alloc(T, "dropped", 3)?);
        value.put()
    });
    assert_eq!((read(&store, "a"), read(&store, "dropped")), (Some(vec![0, 7, 0]), None));
}

#[test]
fn a_view_fits_the_value_exactly_or_says_why_not() {
    run(&TestDb::new(), async |db| {
        let mut words = db.alloc(T, "words", 16)?;
        words.view_slice_mut::<u64>()?.copy_from_slice(&[1, u64::MAX]);
        words.put()?;
        db.put(T, "empty", "")?;
        let words = db.get(T, "words").await?.ok_or("absent")?;
        assert_eq!(words.view::<[u64; 2]>()?, words.view_slice::<u64>()?);
        assert_eq!(words.view_slice::<u64>()?, [1, u64::MAX]);
        let misfit = words.view::<u64>().unwrap_err();
        assert_eq!(misfit.message(), "a value of 16 bytes does not fit `u64`, which takes 8");
        assert!(words.view_slice::<[u8; 3]>().is_err() && words.as_str().is_err());
        assert!(db.get(T, "empty").await?.ok_or("absent")?.view_slice::<u64>()?.is_empty());
        Ok(())
    });
}

#[test]
fn typed_values_come_back_owned_or_borrowed() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct User<S> {
        name: S,
    }
    run(&TestDb::new(), async |db| {
        db.put_as(T, "a", &User { name: "Ada" })?;
        assert_eq!(db.get_as(T, "a").await?, Some(User { name: "Ada".to_owned() }));
        assert_eq!(db.get(T, "a").await?.ok_or("absent")?.decode(), Ok(User { name: "Ada" }));
        assert_eq!(db.get_as::<u8>(T, "absent").await, Ok(None));
        assert!(db.get_as::<u8>(T, "a").await.is_err());
        Ok(())
    });
}

#[test]
fn the_question_mark_takes_text_and_any_error() {
    fn raise<E>(error: E) -> Result<()>
    where
        Error: From<E>,
    {
        Err(error)?
    }
    let parse_error = "x".parse::<u8>().unwrap_err();
    assert_eq!(raise("text"), Err(Error::new("text")));
    assert_eq!(raise(format!("number {}", 1)), Err(Error::new("number 1")));
    assert_eq!(raise(parse_error.clone()), Err(Error::new(parse_error)));
    assert_eq!(raise("text").unwrap_err().code(), None);
    assert_eq!(raise(Error::with_code(0, "zero")).unwrap_err().code(), Some(0));
}

#[test]
fn an_authors_error_type_can_convert_itself_and_keep_its_code() {
    // It must not implement `core::error::Error`, or it would have the general conversion already.
    struct Overdrawn(u64);
    impl From<Overdrawn> for Error {
        fn from(Overdrawn(by): Overdrawn) -> Self {
            Error::with_code(7, format_args!("overdrawn by {by}"))
        }
    }
    let outcome: Result<()> = TestDb::new().call(async |_| Err(Overdrawn(5))?);
    assert_eq!(outcome, Err(Error::with_code(7, "overdrawn by 5")));
}

#[test]
fn an_update_keeps_the_deadline_and_expire_sets_or_clears_it() {
    let store = TestDb::new();
    let ttl = |key| store.call(async |db| db.ttl(T, key).await).unwrap();
    store.advance(Duration::from_micros(1));
    run(&store, async |db| {
        db.put_as_for(T, "leased", &7, 10 * MILLISECOND)?;
        assert_eq!(db.ttl(T, "leased").await?, Some(10 * MILLISECOND));
        assert_eq!(db.get_as(T, "leased").await?, Some(7));
        assert!(!db.expire(T, "absent", Some(MILLISECOND)).await?);
        db.update(T, "new", "1").await
    });
    store.advance(4 * MILLISECOND);
    run(&store, async |db| db.update(T, "leased", "8").await);
    assert_eq!(["leased", "new", "absent"].map(ttl), [Some(6 * MILLISECOND), None, None]);
    assert_eq!((read(&store, "leased"), read(&store, "absent")), (Some(b"8".into()), None));
    run(&store, async |db| {
        assert!(
            db.expire(T, "leased", None).await? && db.expire(T, "new", Some(MILLISECOND)).await?
        );
        Ok(())
    });
    store.advance(20 * MILLISECOND);
    assert_eq!((read(&store, "leased"), read(&store, "new")), (Some(b"8".into()), None));
    run(&store, async |db| db.update(T, "new", "2").await);
    assert_eq!((read(&store, "new"), ttl("new")), (Some(b"2".into()), None));
}

#[test]
fn a_started_call_runs_again_only_for_a_change_to_its_reads_or_for_its_times() {
    let (store, second) = (TestDb::new(), Duration::from_secs(1));
    let (keys, rows) = (Table::new("keys"), Table::ordered("rows"));
    let alarm = store.call(async |db| Ok::<_, Error>(db.now() + 5 * second)).unwrap();
    let mut call = store.start(async |db| {
        db.get(keys, "read").await?;
        db.range(rows).before((5,)).await?;
        db.log(format_args!("ran"));
        (db.now() < alarm).then(|| db.wake_at(alarm));
        db.wait(10 * second).await;
        Ok::<_, Error>("time is up")
    });
    let mut expect_runs = |runs, change: &dyn Fn(&Db) -> Result<()>, seconds| {
        store.call(async |db| change(db)).unwrap();
        store.advance(seconds * second);
        assert_eq!((call.poll(), call.runs()), (None, runs));
    };
    expect_runs(1, &|_| Ok(()), 0);
    expect_runs(1, &|db| db.put(keys, "other", "").and(db.put(rows, (5,), "")), 1);
    expect_runs(2, &|db| db.put_for(keys, "read", "", second), 0);
    expect_runs(3, &|_| Ok(()), 1);
    expect_runs(4, &|db| db.put(rows, (4,), ""), 0);
    expect_runs(5, &|_| Ok(()), 3);
    expect_runs(5, &|_| Ok(()), 4);
    store.advance(second);
    assert_eq!((call.poll(), store.take_log().len()), (Some(Ok("time is up")), 6));
}

#[test]
#[should_panic(expected = "`wait` came after a write")]
fn a_wait_after_a_write_is_a_fault() {
    _ = TestDb::new().call(async |db| {
        db.put(Table::new("t"), "k", "")?;
        db.wait(Duration::ZERO).await;
        Ok::<_, Error>(())
    });
}

#[test]
fn a_decode_error_names_its_table_and_key() {
    let (store, table) = (TestDb::new(), Table::ordered("t"));
    store.call(async |db| db.put_as(table, ("a", 1), "text")).unwrap();
    let by_key = store.call(async |db| db.get_as::<u8>(table, ("a", 1)).await).unwrap_err();
    let by_row = store.call(async |db| db.range(table).await?[0].value().decode::<u8>());
    assert!(
        by_key.message().starts_with(r#"a stored value is not a `u8` (table "t", key ("a", 1): "#)
    );
    assert_eq!(by_row, Err(by_key));
}
