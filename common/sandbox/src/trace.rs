//! Recording what an attempt does. While it runs only times are noted; the rest is in its sets.

use splinter_api::query::Page;
use splinter_api::{abi, codec, describe};
use splinter_artifact::values::{JsonValue, Value};
use splinter_txn::{AccessSet, Clock, Entry, Observed, Update};
use splinter_wire::trace::{Event, Excerpt, Step, Trace};

const STEPS_MAX: usize = 1000;

/// Lines and values are cut to about this length.
const TEXT_BYTES_MAX: usize = 1024;

enum Noted {
    /// The first use of the entries with these numbers, which are reads if anything was read.
    Uses(std::ops::Range<usize>),
    Write(usize),
    Line(String),
}

pub(crate) struct Tracer {
    began_ns: u64,
    noted: Vec<(u64, Noted)>,
    /// How many entries have been used. Those that came with a pushback are not, at first.
    used: usize,
    omitted_lines: u64,
    lines: usize,
    written: hashbrown::HashSet<usize>,
}

impl Tracer {
    pub(crate) fn new(began_ns: u64) -> Self {
        let (noted, written) = Default::default();
        Self { began_ns, noted, used: 0, omitted_lines: 0, lines: 0, written }
    }

    fn note(&mut self, noted: Noted, clock: &Clock) {
        self.noted.push((clock.now_ns().saturating_sub(self.began_ns), noted));
    }

    /// Notes that the entries up to this one have been used.
    #[cold]
    pub(crate) fn note_use(&mut self, entry: usize, clock: &Clock) {
        if entry >= self.used {
            self.note(Noted::Uses(self.used..entry + 1), clock);
            self.used = entry + 1;
        }
    }

    #[cold]
    pub(crate) fn note_write(&mut self, entry: usize, clock: &Clock) {
        if self.written.insert(entry) {
            self.note(Noted::Write(entry), clock);
        }
    }

    pub(crate) fn note_line(&mut self, line: &[u8], clock: &Clock) {
        if self.lines == STEPS_MAX {
            return self.omitted_lines += 1;
        }
        self.lines += 1;
        let line = String::from_utf8_lossy(&line[..line.len().min(2 * TEXT_BYTES_MAX)]);
        self.note(Noted::Line(cut(line.into())), clock);
    }

    /// The trace of an attempt that began at `now_us` and has ended with these sets.
    pub(crate) fn finish(self, accesses: &AccessSet, now_us: u64, clock: &Clock) -> Trace {
        let total_ns = clock.now_ns().saturating_sub(self.began_ns);
        let mut trace = Trace { omitted: self.omitted_lines, total_ns, ..Trace::default() };
        let mut add = |at_ns, event: &dyn Fn() -> Event| match trace.steps.len() {
            STEPS_MAX => trace.omitted += 1,
            _ => trace.steps.push(Step { at_ns, event: event() }),
        };
        let entries = accesses.entries();
        let is_read = |it: &&Entry| it.observed().stamp().is_some() || it.is_range();
        for (at_ns, noted) in self.noted {
            match noted {
                Noted::Uses(numbers) => {
                    for entry in entries[numbers].iter().filter(is_read) {
                        add(at_ns, &|| read(accesses, entry));
                    }
                }
                // A call that has failed has no writes.
                Noted::Write(number) if !entries[number].is_written() => {}
                Noted::Write(number) => add(at_ns, &|| write(accesses, &entries[number], now_us)),
                Noted::Line(line) => add(at_ns, &|| Event::Log { line: line.clone() }),
            }
        }
        trace
    }
}

fn table_of(accesses: &AccessSet, entry: &Entry) -> String {
    String::from_utf8_lossy(accesses.table_name(entry.table)).into()
}

fn show_key(key: &[u8]) -> String {
    cut(describe::key(key))
}

fn read(accesses: &AccessSet, entry: &Entry) -> Event {
    let table = table_of(accesses, entry);
    if !entry.is_range() {
        let value = entry.observed().record().map(|record| excerpt(record.value()));
        return Event::Read { table, key: show_key(accesses.key(entry)), value };
    }
    let page = match entry.observed() {
        Observed::Page(answer) => Page::decode(answer.get().value()),
        _ => None,
    };
    let keys = page.iter().flat_map(|page| page.rows.clone()).map(|(key, _)| key);
    Event::Range {
        table,
        rows: keys.clone().count() as u64,
        skipped: page.as_ref().map_or(0, |page| page.skipped),
        first: keys.clone().next().map(show_key),
        last: keys.last().map(show_key),
    }
}

fn write(accesses: &AccessSet, entry: &Entry, now_us: u64) -> Event {
    let (table, key) = (table_of(accesses, entry), show_key(accesses.key(entry)));
    let Update::Put(record) = entry.update() else { return Event::Delete { table, key } };
    let ttl_ms = Some(abi::remaining_ms(now_us, record.get().expiry_ms()));
    let (value, ttl_ms) = (excerpt(record.get().value()), ttl_ms.filter(|&it| it != abi::FOREVER));
    Event::Put { table, key, value, ttl_ms }
}

fn excerpt(value: &[u8]) -> Excerpt {
    let start = &value[..value.len().min(4 * TEXT_BYTES_MAX)];
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_cut_in_a_character = start.len() < value.len() && start.len() - text.len() < 4;
    let is_text = (text.len() == start.len() || is_cut_in_a_character)
        && !text.contains(|it: char| it.is_control() && !it.is_whitespace());
    let text = match codec::decode::<Value>(start) {
        _ if is_text => format!("{text:?}"),
        Ok(decoded) => serde_json::to_string(&JsonValue(&decoded)).expect("it is plain data"),
        Err(_) => format!("0x{}", hex::encode(start)),
    };
    Excerpt { bytes: value.len() as u64, text: cut(text) }
}

fn cut(mut text: String) -> String {
    if text.len() > TEXT_BYTES_MAX {
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        text.push('…');
    }
    text
}
