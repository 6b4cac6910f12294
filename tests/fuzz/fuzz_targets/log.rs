//! Any log is read or refused, and harm to it loses at most its end.

#![no_main]

use splinter_fuzz::{Damage, directory, file, pieces, read};
use splinter_log::{Name, Writer};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((harm, input)) = Damage::take(input) else { return };
    let (name, bytes) = file(Name::log(1), &pieces(input));
    let harmed = directory([(name.clone(), harm.done_to(&bytes))]);
    let whole = read(&directory([(name, bytes)]));
    let Ok((kept, contents)) = read(&harmed) else { return };
    if let Ok((entries, contents)) = whole {
        assert!(contents.torn_tail.is_none() && entries.starts_with(&kept));
    }
    Writer::reopen(&harmed, Name::log(1), contents.files[0].len).unwrap();
    let (again, contents) = read(&harmed).unwrap();
    assert_eq!((again, contents.torn_tail), (kept, None));
});
