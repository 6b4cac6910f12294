//! Images of a store that is written between their steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_epoch::pin;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use splinter_log::entry::TenantId;
use splinter_txn::{AccessSet, KeyHasher, NEVER, Record, Update};
use splinter_wire::{ErrorKind, Failure, Version};

use crate::test_log::Log;
use crate::{Context, Image, Store};

type Contents = BTreeMap<(Vec<u8>, Vec<u8>), Vec<u8>>;

struct Writer {
    store: Store,
    context: Context<Log>,
    contents: Contents,
    highest: Version,
}

impl Writer {
    fn with_records(count: u32) -> Self {
        let store = Store::new(TenantId(1), KeyHasher::new([3, 4]), Arc::default());
        let (context, contents) = (Context::new(Log::default()), Contents::new());
        let mut writer = Self { store, context, contents, highest: Version(0) };
        (0..count).for_each(|key| writer.write(&[b'a' + key as u8 % 2], key, Some(0)));
        writer
    }

    fn write(&mut self, table: &[u8], key: u32, value: Option<u32>) {
        let (key, value) = (key.to_be_bytes(), value.map(u32::to_be_bytes));
        let mut set = AccessSet::new(self.store.hasher.clone());
        let entry = set.touch(table, &key);
        let put = |value: [u8; 4]| Update::Put(Record::new(&key, &value, NEVER));
        set.write(entry, value.map_or(Update::Delete, put));
        let committed = self.store.commit(&mut set, None, None, &mut self.context, &pin());
        self.highest = self.highest.max(committed.unwrap().version);
        match value {
            Some(value) => self.contents.insert((table.into(), key.into()), value.into()),
            None => self.contents.remove(&(table.into(), key.into())),
        };
    }

    fn begin_image(&self, displaced_bytes_max: usize) -> Arc<Image> {
        self.store.begin_image(|| Version(self.highest.0 + 100), displaced_bytes_max, &pin())
    }

    /// Reads the rest of an image, and does `meanwhile` before each step.
    fn read(
        &mut self,
        image: &Image,
        mut meanwhile: impl FnMut(&mut Self),
    ) -> Result<Contents, Failure> {
        let mut contents = Contents::new();
        loop {
            meanwhile(self);
            let Some(records) = self.store.read_image(image, &pin())? else { return Ok(contents) };
            for (table, record) in records {
                let place = (image.tables()[table].name.to_vec(), record.get().key().into());
                assert_eq!(contents.insert(place, record.get().value().into()), None);
            }
        }
    }
}

#[test]
fn an_image_shows_each_record_of_its_instant_once_while_tables_grow_shrink_and_appear() {
    for (seed, put_percent) in [(1, 90), (2, 50), (3, 0)] {
        let (mut writer, mut random) = (Writer::with_records(8000), SmallRng::seed_from_u64(seed));
        let mut churn = |writer: &mut Writer| {
            for _ in 0..4000 {
                let key = random.random_range(0..if put_percent == 0 { 8000 } else { 30_000 });
                let value = (random.random_range(0..100) < put_percent).then(|| random.random());
                writer.write(&[b'a' + (key % if key < 8000 { 2 } else { 3 }) as u8], key, value);
            }
            for _ in 0..50 {
                writer.context.now_ms += 1000;
                writer.store.sweep(&mut writer.context, &pin());
            }
        };
        let first = (writer.begin_image(usize::MAX), writer.contents.clone());
        churn(&mut writer);
        let second = (writer.begin_image(usize::MAX), writer.contents.clone());
        for (image, expected) in [first, second] {
            assert!(writer.read(&image, &mut churn).unwrap() == expected);
            writer.store.end_image(&image, &pin());
        }
        assert!(writer.store.tables.current(&pin()).is_plain);
    }
}

#[test]
fn a_reader_that_falls_behind_fails_and_writers_do_not() {
    let mut writer = Writer::with_records(2000);
    let image = writer.begin_image(1000);
    (0..100).for_each(|key| writer.write(b"a", 2 * key, Some(1)));
    assert_eq!(writer.read(&image, |_| ()).unwrap_err().kind, ErrorKind::Overloaded);
}

#[test]
fn a_table_that_is_dropped_before_it_is_read_fails_the_reader() {
    let mut writer = Writer::with_records(10);
    let image = writer.begin_image(usize::MAX);
    writer.store.drop_table(b"b", true, || writer.highest, &mut writer.context, &pin()).unwrap();
    assert!(writer.read(&image, |_| ()).unwrap_err().message.contains("\"b\" was dropped"));
}
