//! Any snapshot is read or refused, and one that was harmed is refused.

#![no_main]

use splinter_fuzz::{Damage, directory, file, pieces, read};
use splinter_log::Name;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((harm, input)) = Damage::take(input) else { return };
    let (name, bytes) = file(Name::snapshot(2), &pieces(input));
    let harmed = harm.done_to(&bytes);
    let is_whole = harmed == bytes;
    let disk = directory([(name, harmed), file(Name::log(2), &[])]);
    if let Ok((entries, _)) = read(&disk) {
        assert!(is_whole && entries.last().is_some_and(|last| last.contains(" End(")));
    }
});
