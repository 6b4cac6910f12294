//! Any bytes are admitted as a module or refused.

#![no_main]

use splinter_sandbox::Library;
use splinter_suite::modules::{manifest, pack};

libfuzzer_sys::fuzz_target!(|module: &[u8]| drop(Library::admit(pack(manifest(), module))));
