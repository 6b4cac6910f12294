//! The parts of a request, each alone and with everything in the cache.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use splinter_api::codec;
use splinter_artifact::Artifact;
use splinter_sandbox::{Attempt, Call, Library, Rules, Step};
use splinter_txn::{Clock, KeyHasher, NEVER, Observed, Record};
use splinter_wire::request::Get;
use splinter_wire::{Envelope, Hints, Limits, Message, Put, Request, Route};

use crate::{Case, Run};

/// Few enough that the read set needs no index.
const SWITCHES: u64 = 8;

pub(crate) fn cases() -> Vec<Case> {
    vec![
        Case { name: "sandbox: an empty call", set_up: Box::new(|| chase(0)) },
        Case { name: "sandbox: a task switch at a get", set_up: Box::new(|| chase(SWITCHES)) },
        Case { name: "codec: four arguments, there and back", set_up: Box::new(arguments) },
        Case { name: "codec: a get, there and back", set_up: Box::new(message) },
    ]
}

/// Times an action that counts as `each` operations.
fn repeated(each: u64, mut action: impl FnMut() -> Result<()> + 'static) -> Result<Run> {
    Ok(Box::new(move |count| {
        let (times, began) = (count.div_ceil(each), Instant::now());
        (0..times).try_for_each(|_| action())?;
        Ok((began.elapsed().as_nanos() as f64 / (times * each) as f64, None))
    }))
}

/// A call whose records are handed to it with no store. It is entered once more than it reads.
fn chase(reads: u64) -> Result<Run> {
    let library = Library::load(Artifact::parse(splinter_ext::CHASE.into())?)?;
    let functions = &library.artifact().manifest().functions;
    let function = functions.iter().position(|it| it.name == "run").expect("it has that") as u32;
    let (limits, clock) = (Limits::default(), Clock::real());
    let rules = Rules { limits, clock, run_ns_max: u64::MAX, is_background: false };
    let records: Vec<_> =
        (1..=reads).map(|next| Record::new(b"", &next.to_be_bytes(), NEVER)).collect();
    let (mut call, mut arguments) = (Call::new(KeyHasher::new([1, 2])), Vec::new());
    codec::encode_arguments(&(0, reads, 0, false), &mut arguments)?;
    let (expected, mut now_ns) = (codec::encode(&reads)?, 0);
    repeated(reads + 1, move || {
        call.start(&library, function, &arguments, Attempt::default());
        for (entry, record) in records.iter().enumerate() {
            ensure!(call.resume(&library, &rules, u64::MAX, &mut now_ns) == Step::Waiting);
            // SAFETY: the call is cleared below, and otherwise only dropped, which reads no loan.
            call.observe(entry, unsafe { Observed::lent(record.get(), 0) });
        }
        call.resume(&library, &rules, u64::MAX, &mut now_ns);
        ensure!(call.outcome() == Some(Ok(&expected[..])));
        call.clear();
        Ok(())
    })
}

fn arguments() -> Result<Run> {
    let (values, mut bytes) = ((123_456_u64, 4_u32, "visits", true), Vec::new());
    repeated(1, move || {
        bytes.clear();
        codec::encode_arguments(&black_box(values), &mut bytes)?;
        ensure!(codec::decode::<(u64, u32, &str, bool)>(black_box(&bytes))? == values);
        Ok(())
    })
}

fn message() -> Result<Run> {
    let (get, mut body) = (Get { table: b"chase", key: b"12345678" }, Vec::new());
    repeated(1, move || {
        body.clear();
        black_box(get).put(&mut body);
        let envelope =
            black_box(Envelope { route: Route::default(), kind: Get::KIND, body: &body });
        ensure!(
            matches!(Request::decode(&envelope)?, (Request::Get(it), Hints::NONE) if it == get)
        );
        Ok(())
    })
}
