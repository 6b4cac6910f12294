//! A watch that begins while a write to what it has read is being committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Wake;

use super::ranges::ordered_with;
use super::search::outcomes;
use super::{Transaction, race, store_with, write};
use crate::model::epoch::pin;
use crate::{ReadSet, Store};

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Whether the watch has seen the write itself or has been woken for it.
fn learns_of_a_write(store: &Arc<Store>, read: fn(&mut Transaction<'_>)) -> bool {
    let (mut reader, flag) = (Transaction::begin(store), Arc::<Flag>::default());
    read(&mut reader);
    let (reads, waker) = (ReadSet::of(&reader.accesses), flag.clone().into());
    drop(reader);
    let (written, (_watch, holds)) = race(
        store,
        |store| write(store, 0, Some(1)),
        |store| {
            let watch = store.watch(reads, 0, &waker);
            let holds = store.look_at(&watch, 0, &pin()).is_some();
            (watch, holds)
        },
    );
    written.unwrap();
    !holds || flag.0.load(SeqCst)
}

#[test]
fn a_write_to_a_key_is_not_missed_whether_or_not_its_table_was_there() {
    for records in [&[][..], &[(0, 0)], &[(1, 0)]] {
        let learns = move || learns_of_a_write(&store_with(records), |it| _ = it.get(0));
        assert_eq!(outcomes(2, learns), [true]);
    }
}

#[test]
fn nor_is_an_insert_into_a_range() {
    let learns = || learns_of_a_write(&ordered_with(&[]), |it| drop(it.keys()));
    assert_eq!(outcomes(2, learns), [true]);
}
