//! The commands that take several requests, or whose answer the next command depends on.
//!
//! So `KEYS` is a whole `SCAN`, and holds its worker for no longer than a page does.

use splinter_wire::control::{self, Answer, Extension};
use splinter_wire::request::Control;
use splinter_wire::{ErrorKind, Items, Reply, Rights};

use super::{ReplySlot, State, Words};
use crate::arguments::Arguments;
use crate::command::Command;
use crate::options::SCAN_COUNT_MAX;
use crate::parser::integer;
use crate::{Writer, matches};

const KEYS_BYTES_MAX: usize = 64 << 20;

const NO_LIBRARY: &str = "ERR Library not found";

/// A command that is under way.
#[derive(Debug)]
pub(super) enum Dialogue {
    Watch,
    /// `KEYS`, with the items of its reply so far.
    Keys {
        pattern: Box<[u8]>,
        count: usize,
        items: Vec<u8>,
    },
    /// `RANDOMKEY`, which scans from a random place to the end, and then from the start.
    AnyKey {
        has_wrapped: bool,
    },
    /// `FUNCTION LIST`, with its pattern.
    List(Box<[u8]>),
    /// `FUNCTION DELETE`.
    Remove,
    /// `FUNCTION FLUSH`, with the extensions that are left.
    RemoveAll(Vec<String>),
}

impl Dialogue {
    pub(super) fn gathered_bytes(&self) -> usize {
        if let Self::Keys { items, .. } = self { items.len() } else { 0 }
    }
}

/// A worker's reply to a `SCAN`.
struct Page<'a> {
    cursor: &'a [u8],
    count: usize,
    items: &'a [u8],
}

impl<'a> Page<'a> {
    fn read(reply: &'a [u8]) -> Self {
        let mut lines = reply.splitn(5, |&byte| byte == b'\n').skip(2);
        let [cursor, count, items] = [(); 3].map(|()| lines.next().expect("the worker wrote it"));
        let count = integer(count[1..].trim_ascii_end()).expect("it is a length") as usize;
        Self { cursor: cursor.trim_ascii_end(), count, items }
    }

    fn first_key(&self) -> Option<&'a [u8]> {
        let (head, rest) = self.items.split_at(memchr::memchr(b'\n', self.items)? + 1);
        rest.get(..integer(head[1..].trim_ascii_end())? as usize)
    }
}

impl State {
    pub(super) fn begin_dialogue(&mut self, dialogue: Dialogue, words: Arguments<'_>) {
        self.ask(&Words(Items(words.iter().copied())), ReplySlot::Dialogue);
        self.dialogue = Some(Box::new(dialogue));
    }

    pub(super) fn list_keys(&mut self, pattern: &[u8]) {
        self.scan_on(b"0", pattern, 0, Vec::new());
    }

    fn scan_on(&mut self, cursor: &[u8], pattern: &[u8], count: usize, items: Vec<u8>) {
        let most = SCAN_COUNT_MAX.to_string();
        let words = [b"scan", cursor, b"match", pattern, b"count", most.as_bytes()];
        self.begin_dialogue(Dialogue::Keys { pattern: pattern.into(), count, items }, &words);
    }

    pub(super) fn begin_on_extensions(
        &mut self,
        command: &Command<'_>,
    ) -> Result<(), &'static str> {
        if !self.rights.allow(Rights::INSTALL_WASM) {
            return Err("NOPERM FUNCTION needs a token with the right `install` or `install-wasm`");
        }
        let list = control::Command::ListExtensions { name: None };
        match *command {
            Command::ListExtensions(pattern) => self.control(Dialogue::List(pattern.into()), &list),
            Command::RemoveExtension(name) => {
                let name = str::from_utf8(name).ok().filter(|name| name.len() <= 256);
                self.remove(Dialogue::Remove, name.ok_or(NO_LIBRARY)?.into());
            }
            // It would stop at the first native extension.
            _ if !self.rights.allow(Rights::INSTALL) => {
                return Err("NOPERM FUNCTION FLUSH needs a token with the right `install`");
            }
            _ => self.control(Dialogue::RemoveAll(Vec::new()), &list),
        }
        Ok(())
    }

    fn remove(&mut self, dialogue: Dialogue, name: String) {
        self.control(dialogue, &control::Command::RemoveExtension { name });
    }

    fn control(&mut self, dialogue: Dialogue, command: &control::Command) {
        self.ask(&Control { command: &command.to_json(), attachment: &[] }, ReplySlot::Dialogue);
        self.dialogue = Some(Box::new(dialogue));
    }

    /// Takes the reply to a dialogue's request. Then it sends the next, or answers the command.
    #[cold]
    pub(super) fn continue_dialogue(&mut self, reply: Reply<'_>) {
        let dialogue = *self.dialogue.take().expect("its slot is waiting");
        let mut out = Writer::new(&mut self.output, self.client.protocol);
        let is_missing = matches!(&reply, Reply::Failure(it) if it.kind == ErrorKind::NotFound);
        match (dialogue, reply) {
            (Dialogue::Watch, Reply::Returned(it)) => {
                self.multi.add_watched(Some(it.result));
                out.status("OK");
            }
            (Dialogue::Keys { pattern, count, mut items }, Reply::Returned(it)) => {
                let page = Page::read(it.result);
                items.extend_from_slice(page.items);
                if items.len() > KEYS_BYTES_MAX {
                    let most = KEYS_BYTES_MAX >> 20;
                    out.error(&format!("ERR the keys take more than {most} MiB; use SCAN"));
                } else if page.cursor == b"0" {
                    out.array(count + page.count);
                    out.out.extend_from_slice(&items);
                } else {
                    self.scan_on(page.cursor, &pattern, count + page.count, items);
                }
            }
            (Dialogue::AnyKey { has_wrapped }, Reply::Returned(it)) => {
                let page = Page::read(it.result);
                let (key, wraps) = (page.first_key(), page.cursor == b"0");
                if key.is_some() || (wraps && has_wrapped) {
                    return out.value(key);
                }
                let next = Dialogue::AnyKey { has_wrapped: has_wrapped || wraps };
                self.begin_dialogue(next, &[b"scan", page.cursor, b"count", b"1"]);
            }
            (Dialogue::List(pattern), Reply::Control(it)) => {
                let mut all = extensions_in(it.answer);
                all.retain(|extension| matches(&pattern, extension.manifest.name.as_bytes()));
                out.array(all.len());
                all.iter().for_each(|extension| describe(extension, &mut out));
            }
            (Dialogue::Remove, Reply::Control(_)) => out.status("OK"),
            (Dialogue::Remove, _) if is_missing => out.error(NO_LIBRARY),
            (Dialogue::RemoveAll(mut left), Reply::Control(it)) => {
                left.extend(extensions_in(it.answer).into_iter().map(|it| it.manifest.name));
                self.remove_next(left);
            }
            (Dialogue::RemoveAll(left), _) if is_missing => self.remove_next(left),
            (dialogue, Reply::Failure(failure)) => {
                if matches!(dialogue, Dialogue::Watch) {
                    self.multi.add_watched(None);
                }
                out.failure(&failure);
            }
            (dialogue, reply) => unreachable!("{dialogue:?} is not answered by {reply:?}"),
        }
    }

    fn remove_next(&mut self, mut left: Vec<String>) {
        match left.pop() {
            Some(name) => self.remove(Dialogue::RemoveAll(left), name),
            None => Writer::new(&mut self.output, self.client.protocol).status("OK"),
        }
    }
}

/// Those that a control answer lists, if it is a list.
fn extensions_in(answer: &[u8]) -> Vec<Extension> {
    match Answer::from_json(answer).expect("the server wrote it") {
        Answer::Extensions { extensions } => extensions,
        _ => Vec::new(),
    }
}

/// Writes an extension as Redis does a library, with its functions named as `FCALL` takes them.
fn describe(Extension { manifest, .. }: &Extension, out: &mut Writer<'_>) {
    out.map(3);
    ["library_name", &manifest.name, "engine", "RUST", "functions"]
        .iter()
        .for_each(|it| out.bulk(it));
    out.array(manifest.functions.len());
    for function in &manifest.functions {
        let name = format!("{}.{}", manifest.name, function.name);
        out.map(3);
        ["name", &name, "description"].iter().for_each(|word| out.bulk(word));
        out.value(Some(function.doc.as_bytes()).filter(|doc| !doc.is_empty()));
        out.bulk("flags");
        out.set(function.read_only.into());
        if function.read_only {
            out.status("no-writes");
        }
    }
}
