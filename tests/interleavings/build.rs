//! Copies the store's source with its imports pointed at the model, so that what is checked is the
//! code that ships, and that code needs to know nothing of the checks.

use std::path::{Path, PathBuf};
use std::{env, fs};

const TXN_FILES: [&str; 5] = ["access", "bytes", "hasher", "observed", "record"];

/// Replacements in every file.
const EVERYWHERE: [(&str, &str); 8] = [
    ("std::sync::atomic", "crate::model::atomic"),
    ("parking_lot::", "crate::model::waiting::"),
    ("crossbeam_utils::Backoff", "crate::model::waiting::Backoff"),
    ("crossbeam_epoch::", "crate::model::epoch::"),
    ("splinter_txn::", "crate::txn::"),
    ("crate::durable::", "crate::model::log::"),
    ("pub(super)", "pub(crate)"),
    ("#[cfg(test)]", "#[cfg(any())]"),
];

/// Replacements in one file, each of which must apply.
const PARTICULAR: [(&str, &str, &str); 10] = [
    ("mod", "\nmod bucket;", "\npub(crate) mod bucket;"),
    // A commit that is contended twice is spinning on a grower, which loom must be told.
    (
        "commit",
        "=> latch_reads = true,",
        "=> if std::mem::replace(&mut latch_reads, true) { loom::thread::yield_now() },",
    ),
    // Loom repeats a schedule's beginning, so the order of latches must not depend on the allocator.
    ("commit", "std::ptr::from_ref(bucket).addr()", "crate::model::memory::rank(bucket)"),
    // Small segments double and split within a few steps.
    ("table", "BUCKETS_MIN: usize = 8;", "BUCKETS_MIN: usize = 2;"),
    ("table", "BUCKETS_MAX: usize = 256;", "BUCKETS_MAX: usize = 4;"),
    // Loom sees no plain memory, so a record reports its birth, its end and every look at it.
    ("record", "crate::txn::memory::alloc(", "crate::model::memory::alloc("),
    ("record", "crate::txn::memory::dealloc(", "crate::model::memory::dealloc("),
    ("record", "self.0.as_ref()", "crate::model::memory::read(self.0.as_ptr())"),
    ("buckets", "use crate::txn::memory;", "use std::alloc as memory;"),
    // The quota orders nothing, and would only multiply the schedules.
    ("quota", "crate::model::atomic", "std::sync::atomic"),
];

fn copy(from: &Path, to: &Path, root: &str) {
    println!("cargo::rerun-if-changed={}", from.display());
    let text = fs::read_to_string(from).expect("the source is there");
    let text = text.replace("crate::", root);
    let mut text = EVERYWHERE.iter().fold(text, |text, (old, new)| text.replace(old, new));
    for (_, old, new) in PARTICULAR.iter().filter(|it| from.file_stem() == Some(it.0.as_ref())) {
        assert!(text.contains(old), "{from:?} no longer has {old:?}; bring build.rs up to date");
        text = text.replace(old, new);
    }
    fs::create_dir_all(to).expect("the output directory is writable");
    fs::write(to.join(from.file_name().expect("it is a file")), text).expect("it is writable");
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=../../db/src/store");
    for file in fs::read_dir("../../db/src/store").expect("the source is there") {
        copy(&file.expect("it can be listed").path(), &out.join("store"), "crate::");
    }
    let mut modules = String::new();
    for name in TXN_FILES {
        copy(format!("../../common/txn/src/{name}.rs").as_ref(), &out, "crate::txn::");
        modules += &module(name, &out.join(format!("{name}.rs")));
    }
    fs::write(out.join("txn.rs"), modules).expect("it is writable");
    fs::write(out.join("root.rs"), module("store", &out.join("store/mod.rs")))
        .expect("it is writable");
}

/// Declares a copy. The original is linted in its own crate.
fn module(name: &str, path: &Path) -> String {
    format!("#[allow(unused, unreachable_pub, clippy::all)] #[path = {path:?}] mod {name};\n")
}
