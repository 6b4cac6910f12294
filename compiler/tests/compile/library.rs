//! What compiles, and what the shared object is like.

use object::elf::{PT_GNU_RELRO, PT_LOAD, PT_TLS};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ObjectSegment, ObjectSymbol};
use splinter_api::abi;
use splinter_build::{Artifact, Compiler, Source};

use crate::{compile, source};

const COUNTER: &str = r#"#![no_std]
use splinter_api::prelude::*;

const COUNTERS: Table = Table::new("counters");

/// Adds `amount` to a counter kept as decimal text, and returns the new value.
pub async fn add(db: &Db, name: &str, amount: i64) -> Result<i64> {
    let old: i64 = match db.get(COUNTERS, name).await? {
        Some(value) => value.as_str()?.parse()?,
        None => 0,
    };
    let new = old.checked_add(amount).ok_or("counter overflow")?;
    db.update(COUNTERS, name, new.to_string()).await?;
    Ok(new)
}
"#;

const EVERY_CRATE: &str = r#"
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Pair { left: u32, right: u32 }

#[derive(Debug, Serialize, Deserialize)]
pub enum Order { Buy { item: String, price: f64 }, Cancel(u128) }

pub async fn everything(db: &Db, mut orders: BTreeMap<String, Order>, x: f64) -> Result<String> {
    let value = db.get(Table::new("pairs"), 1_u64).await?.ok_or("absent")?;
    let pair: &Pair = value.view()?;
    let mut cipher = blowfish::Blowfish::bc_init_state();
    cipher.salted_expand_key(&value, b"key");
    let block = cipher.bc_encrypt([pair.left, pair.right]);
    let mut names: Vec<String> = orders.keys().cloned().collect();
    names.sort_by_key(|name| name.len());
    orders.insert(names.concat(), Order::Cancel(x as u128 / u128::from(block[0])));
    db.put_as(Table::new("orders"), "all", &orders)?;
    let math = libm::fma(libm::exp(x), libm::sqrt(x), x % 3.5) + f64::from(x as f32 % 1.5);
    Ok(format!("{math} {orders:?} {}", names[0].to_uppercase().parse::<f64>()?))
}
"#;

fn counter() -> Source {
    Source { name: "counter".into(), files: [("src/lib.rs".into(), COUNTER.into())].into() }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Asserts that the library imports nothing, exports its entry alone, and can keep no state.
fn assert_self_contained(artifact: &Artifact) {
    let elf = ElfFile64::<Endianness>::parse(artifact.library()).unwrap();
    let symbols: Vec<_> =
        elf.dynamic_symbols().map(|it| (it.name().unwrap(), it.is_definition())).collect();
    assert_eq!(symbols, [(abi::ENTRY_SYMBOL, true)]);
    for absent in [".init_array", ".fini_array", ".plt", ".symtab"] {
        assert!(elf.section_by_name(absent).is_none(), "it has {absent}");
    }
    assert!(!contains(artifact.library(), "libc.so"));

    let endian = elf.endian();
    let of_type =
        |kind| elf.elf_program_headers().iter().filter(move |it| it.p_type(endian) == kind);
    let span = |it: &object::elf::ProgramHeader64<_>| {
        it.p_vaddr(endian)..it.p_vaddr(endian) + it.p_memsz(endian)
    };
    let sealed = span(of_type(PT_GNU_RELRO).next().unwrap());
    for writable in of_type(PT_LOAD).filter(|it| it.p_flags(endian).contains(object::elf::PF_W)) {
        let writable = span(writable);
        assert!(sealed.start <= writable.start && writable.end <= sealed.end, "{writable:?}");
    }
    assert_eq!(of_type(PT_TLS).count(), 0);
}

#[test]
fn the_documented_example_compiles_as_it_stands() {
    let artifact = Artifact::parse(compile(&counter()).bytes().to_vec()).unwrap();
    let manifest = artifact.manifest();
    assert_eq!((&*manifest.name, manifest.abi), ("counter", 2));
    assert!(manifest.target.starts_with(std::env::consts::ARCH));
    let [add] = &manifest.functions[..] else { panic!("{manifest:?}") };
    assert_eq!(add.to_string(), "add(name: &str, amount: i64) -> i64");
    assert_eq!(
        add.doc,
        "Adds `amount` to a counter kept as decimal text, and returns the new value."
    );
    assert_eq!(artifact.source().unwrap(), counter());
    assert_self_contained(&artifact);
}

#[test]
fn a_library_that_uses_every_allowed_crate_is_self_contained() {
    assert_self_contained(&compile(&source(EVERY_CRATE, &[])));
}

#[test]
fn a_library_that_uses_atomic_operations_is_self_contained() {
    let root = "use core::hint::black_box; use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
        extern crate alloc;
        pub async fn f(_: &Db, n: u32) -> u32 {
            let shared = black_box(alloc::sync::Arc::new(AtomicU32::new(n)));
            black_box(shared.clone()).fetch_add(1, SeqCst);
            shared.compare_exchange(2, 3, SeqCst, SeqCst).unwrap_or_else(|_| shared.swap(0, SeqCst))
        }";
    assert_self_contained(&compile(&source(root, &[])));
}

#[test]
fn a_library_is_for_this_processor_and_for_every_size_of_page_that_it_has() {
    let (machine, page_bytes_max) = match std::env::consts::ARCH {
        "aarch64" => (Architecture::Aarch64, 64 << 10),
        _ => (Architecture::X86_64, 4 << 10),
    };
    let artifact = compile(&counter());
    let elf = ElfFile64::<Endianness>::parse(artifact.library()).unwrap();
    assert_eq!(elf.architecture(), machine);
    assert_eq!(elf.segments().map(|segment| segment.align()).min(), Some(page_bytes_max));
}

#[test]
fn a_library_needs_a_later_abi_only_if_it_uses_it() {
    let abi = |body: &str| {
        let root = format!("pub async fn f(db: &Db) {{ let t = Table::new(\"t\"); _ = {body}; }}");
        compile(&source(&root, &[])).manifest().abi
    };
    assert_eq!(["db.expire(t, 1_u8, None).await", "db.ttl(t, 1_u8).await"].map(abi), [1, 2]);
    let ordered = ["db.range(t).count().await", "db.delete(Table::ordered(t.name()), 1_u8)"];
    assert_eq!(ordered.map(abi), [abi::VERSION; 2]);
}

#[test]
fn the_copy_for_clients_has_nothing_that_only_server_only_functions_reach() {
    let root = r#"
        // a remark in the source
        pub mod pricing;
        pub static PEPPER: &str = "a public static";
        #[derive(Debug, Deserialize)] struct Vault { a_field_name: u8 }

        /// A line of documentation.
        #[server_only]
        pub async fn sign(db: &Db, n: u8) -> Result<String> {
            let vault: Option<Vault> = db.get_as(Table::new("a hidden table"), n).await?;
            Ok(format!("a literal {n} {vault:?} {PEPPER} {}", pricing::helper(n)))
        }

        pub async fn open(_: &Db, n: u8) -> String { format!("known to all {n}") }
    "#;
    let pricing = r#"#[inline(never)] pub fn helper(n: u8) -> &'static str {
        ["in a helper", "elsewhere"][usize::from(n)] }"#;
    let built = compile(&source(root, &[("src/pricing.rs", pricing)]));
    let artifact = Artifact::parse(built.bytes().to_vec()).unwrap();
    let copy = Artifact::parse(artifact.for_clients().unwrap().bytes().to_vec()).unwrap();
    let hidden = [
        "a public static",
        "a_field_name",
        "a hidden table",
        "a literal",
        "in a helper",
        "pricing",
    ];
    for text in hidden {
        assert!(contains(artifact.library(), text) && !contains(copy.bytes(), text), "{text}");
    }
    for text in ["a remark", "A line of", ".debug_"] {
        assert!(!contains(copy.bytes(), text), "{text}");
    }
    assert!(contains(copy.library(), "known to all") && copy.source().is_err());
    assert_ne!(copy.hash(), artifact.hash());
    assert_self_contained(&copy);

    let source = artifact.source().unwrap();
    let undivided = Artifact::new(artifact.manifest().clone(), artifact.library(), &source);
    assert!(undivided.for_clients().is_none());
}

#[test]
fn overflow_is_checked_and_a_panic_names_the_authors_file() {
    let artifact = compile(&source("pub async fn next(_: &Db, n: u8) -> u8 { n + 1 }", &[]));
    assert!(contains(artifact.library(), "attempt to add with overflow"));
    assert!(contains(artifact.library(), "src/lib.rs"));
    assert!(!contains(artifact.library(), "/src/lib.rs"));
}

#[test]
fn another_cache_gives_the_same_bytes_with_no_path_of_the_machine() {
    let source = source(EVERY_CRATE, &[]);
    let cache = tempfile::Builder::new().prefix("another cache").tempdir().unwrap();
    let artifact = Compiler::new().with_cache_dir(cache.path()).compile(&source).unwrap();
    assert_eq!(artifact.hash(), compile(&source).hash());
    for path in ["another cache", "splinter-build-", "rustlib", env!("CARGO_MANIFEST_DIR")] {
        assert!(!contains(artifact.bytes(), path), "it mentions {path}");
    }
}

#[test]
fn an_extension_may_be_named_like_a_dependency_or_a_keyword() {
    for name in ["serde", "match"] {
        let source = Source { name: name.into(), ..counter() };
        assert_eq!(compile(&source).manifest().name, name);
    }
}
