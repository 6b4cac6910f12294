//! A team's own crates, which travel with the source and meet the same checks.

use std::fs;

use serde_json::json;
use splinter_build::{Compiler, Error, Source, read_source};

use crate::{HEADER, SPLICE, assert_mentions, compile, rejection};

const FUNCTION: &str = "pub async fn f(_: &Db) -> u8 { shared::one() }";
const ONE: &str = "#![no_std] pub fn one() -> u8 { 1 }";

/// Reads `app`, which uses `shared`, after `files` have been written over the two.
fn read(files: &[(&str, &str)]) -> Result<Source, Error> {
    let folder = tempfile::tempdir().unwrap();
    let usual = [
        ("app/Cargo.toml", &*manifest("app", "dependencies.shared.path = '../shared'")),
        ("app/src/lib.rs", &format!("{HEADER}\n{FUNCTION}")),
        ("shared/Cargo.toml", &manifest("shared", "")),
        ("shared/src/lib.rs", ONE),
    ];
    for (path, text) in usual.iter().chain(files) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    read_source(folder.path().join("app"))
}

fn manifest(name: &str, more: &str) -> String {
    format!("package = {{ name = '{name}', edition = '2024' }}\n{more}")
}

fn refusal(files: &[(&str, &str)]) -> String {
    match read(files) {
        Err(Error::InvalidSource(message)) => message,
        other => panic!("expected a refusal, but got {other:?}"),
    }
}

/// The diagnostics for a `shared` that has `items` on its second line.
fn rejected_items(edition: &str, items: &str) -> String {
    let manifest = manifest("shared", "").replace("2024", edition);
    let root = format!("{ONE}\n{items}");
    rejection(&read(&[("shared/Cargo.toml", &manifest), ("shared/src/lib.rs", &root)]).unwrap())
}

#[test]
fn crates_of_a_workspace_compile_with_their_features_and_describe_their_types() {
    let workspace = "[workspace]\npackage.edition = '2021'
        dependencies.shared = { path = 'shared', default-features = false }
        dependencies.team-money = { path = 'money', default-features = false }";
    let app = manifest(
        "app",
        "[dependencies]\nshared = { workspace = true, features = ['wire'] }
        cash = { package = 'team-money', path = '../money', default-features = false }",
    );
    let shared = "package = { name = 'shared', edition.workspace = true }
        [features]\ndefault = ['std']\nstd = ['dep:tokio', 'team-money/std']
        wire = ['team-money/serde']
        [dependencies]\nteam-money.workspace = true\ntokio = { version = '1', optional = true }";
    let money = "features.std = []\ndependencies.serde = { version = '1', optional = true }";
    let root = "use shared::*; pub async fn f(_: &Db, order: Order) -> cash::Cents { order.price }";
    let files = [
        ("Cargo.toml", workspace),
        ("app/Cargo.toml", &app),
        ("app/src/lib.rs", &format!("{HEADER} {root}")),
        ("shared/Cargo.toml", shared),
        (
            "shared/src/lib.rs",
            // `gen` is a keyword from 2024.
            "#![cfg_attr(not(feature = \"std\"), no_std)]
            mod order; pub use order::Order; type Count = u16; pub fn gen() {}",
        ),
        (
            "shared/src/order.rs",
            "#[derive(serde::Deserialize)]
            pub struct Order { pub price: team_money::Cents, pub count: crate::Count }",
        ),
        ("money/Cargo.toml", &manifest("team-money", money)),
        (
            "money/src/lib.rs",
            "#![no_std] #[cfg_attr(feature = \"serde\", derive(serde::Serialize, serde::Deserialize))]
            pub struct Cents(pub i64);",
        ),
    ];
    let source = read(&files).unwrap();
    let artifact = compile(&source);
    let flat = "#[derive(Deserialize)] pub struct Order { price: i64, count: u16 }
        pub async fn f(_: &Db, order: Order) -> i64 { order.price }";
    let flat = compile(&crate::source(flat, &[]));
    let (ours, flat) = (&artifact.manifest().functions[0], &flat.manifest().functions[0]);
    assert_eq!((&ours.parameters, &ours.result), (&flat.parameters, &flat.result));

    // The source is whole, and says nothing of where it was.
    assert_eq!(read(&files).unwrap(), source);
    assert_eq!(compile(&artifact.source().unwrap()).hash(), artifact.hash());
}

#[test]
fn a_mistake_or_a_forbidden_construct_names_the_crate_and_the_file() {
    let cases = [
        ("pub fn f() -> u8 { \"\" }", "mismatched types"),
        ("pub fn f() { unsafe {} }", "forbid unsafe code"),
        ("pub static mut N: u8 = 0;", "`static mut` is forbidden"),
        ("pub const A: &str = include_str!(\"lib.rs\");", "`include_str!` is forbidden"),
        ("#[splinter_api::server_only] pub async fn f() {}", "would have no effect"),
        ("#[macro_export] macro_rules! m { () => {} }", "`#[macro_export]` is forbidden"),
        ("macro_rules! m { ($a:tt $b:tt) => {} } m!($r#macro_export);", "`#[macro_export]` is"),
    ];
    for (items, message) in cases {
        assert_mentions(&rejected_items("2024", items), &[message, "crates/shared/src/lib.rs:2"]);
    }
    let with_std = read(&[("shared/src/lib.rs", "pub fn one() -> u8 { 1 }")]).unwrap();
    assert_mentions(&rejection(&with_std), &["in the crate `shared`", "`#![no_std]`"]);
}

#[test]
fn the_checks_behind_the_scan_hold_for_a_path_crate() {
    let assembly = format!("{SPLICE} use core::arch::*; splice! {{ {{\"nop\"}} global_asm }}");
    assert_mentions(&rejected_items("2024", &assembly), &["crate `shared`", "global_asm"]);
    let variable = format!("{SPLICE} const A: Option<&str> = splice!((\"PATH\") option_env);");
    assert_mentions(&rejected_items("2024", &variable), &["crate `shared`", "variable `PATH`"]);
    let block = "macro_rules! m { ($a:tt $b:tt) => { $b \"C\" $a } } m!({ fn f(); } extern);";
    assert_mentions(&rejected_items("2021", block), &["crate `shared`", "extern blocks should be"]);

    let counter = "#![no_std] use core::sync::atomic::*;\nstatic N: AtomicU8 = AtomicU8::new(0);
        pub fn one() -> u8 { N.fetch_add(1, Ordering::Relaxed) }";
    assert_mentions(
        &rejection(&read(&[("shared/src/lib.rs", counter)]).unwrap()),
        &["writable data", "static at crates/shared/src/lib.rs:2"],
    );
}

#[test]
fn a_manifest_that_cannot_be_followed_is_named() {
    let named = ["shared/Cargo.toml", "the crate `shared`"];
    let script = refusal(&[("shared/build.rs", "")]);
    assert_mentions(&script, &[named[0], named[1], "build script"]);
    let cases = [
        ("lib.proc-macro = true", "proc-macro"),
        ("dependencies.tokio = '1'", "`tokio` is not allowed"),
        ("dependencies.sha2 = '0.9'", "version 0.9 of `sha2`"),
        ("dependencies.hex = '0.4'\nfeatures.default = ['hex/std']", "`std` of `hex`"),
        ("dependencies.gone.path = '../gone'", "`gone` has no Cargo.toml"),
        ("dependencies.hex.workspace = true", "no workspace has `hex`"),
        ("dependencies.shared.path = '.'", "depends on itself"),
    ];
    for (more, message) in cases {
        let refusal = refusal(&[("shared/Cargo.toml", &manifest("shared", more))]);
        assert_mentions(&refusal, &[named[0], named[1], message]);
    }
    let old = refusal(&[("shared/Cargo.toml", "package.name = 'shared'")]);
    assert_mentions(&old, &["`shared` has the edition \"2015\"", "2021 or 2024"]);

    let cases = [
        ("shared = { path = '../shared', features = ['fast'] }", "`shared` has no feature `fast`"),
        ("core = { package = 'shared', path = '../shared' }", "\"core\" cannot name a path crate"),
        ("hex = { package = 'shared', path = '../shared' }", "\"hex\" cannot name a path crate"),
        ("shared.path = '../shared'\ntwin.path = '../twin'", "has the same name"),
        ("app.path = '.'", "depends on itself"),
    ];
    for (dependencies, message) in cases {
        let app = manifest("app", &format!("[dependencies]\n{dependencies}"));
        let files = [("app/Cargo.toml", &*app), ("twin/Cargo.toml", &manifest("shared", ""))];
        assert_mentions(&refusal(&files), &[message]);
    }
}

#[test]
fn the_limits_count_every_crate() {
    let half = " ".repeat(2 << 20);
    let large = refusal(&[("app/src/a.rs", &half), ("shared/src/b.rs", &half)]);
    assert_mentions(&large, &["limit of 4 MiB"]);

    let link =
        |n: usize| manifest(&format!("c{n}"), &format!("dependencies.next.path = '../c{}'", n + 1));
    let chain: Vec<_> = (1..40).map(|n| (format!("c{n}/Cargo.toml"), link(n))).collect();
    let first = link(0);
    let mut files: Vec<_> = chain.iter().map(|(path, text)| (&**path, &**text)).collect();
    files.push(("shared/Cargo.toml", &first));
    assert_mentions(&refusal(&files), &["limit of 32 path crates"]);
}

#[test]
fn the_compiler_does_not_trust_a_plan_that_it_is_sent() {
    let honest = read(&[]).unwrap();
    let refusal = |source: &Source| match Compiler::new().compile(source) {
        Err(Error::InvalidSource(message)) => message,
        other => panic!("expected a refusal, but got {other:?}"),
    };
    let cases = [
        ("/crates/0/name", json!("../shared"), "cannot name a path crate"),
        ("/crates/0/name", json!("shim"), "cannot name a path crate"),
        ("/crates/0/name", json!("other"), "`other` has no src/lib.rs"),
        ("/crates/0/edition", json!("2015"), "has the edition"),
        ("/crates/0/features", json!(["a\" b"]), "not a short ASCII name"),
        ("/crates/0/allowed", json!(["libc"]), "asks for \"libc\""),
        ("/crates/0/uses", json!({ "a": "extension" }), "not listed before it"),
        ("/crates/1/uses", json!({ "bytemuck": "shared" }), "\"bytemuck\" cannot name"),
        ("/crates/1/uses", json!({ "a=/lib": "shared" }), "cannot name a path crate"),
        ("/crates", json!([]), "does not end with the extension"),
        ("/crates", json!(1), "crates.json cannot be read"),
    ];
    for (place, value, message) in cases {
        let mut source = honest.clone();
        let text = source.files.get_mut("crates.json").unwrap();
        let mut plan: serde_json::Value = text.parse().unwrap();
        *plan.pointer_mut(place).unwrap() = value;
        *text = plan.to_string();
        assert_mentions(&refusal(&source), &[message]);
    }
    for path in ["crates/other/src/lib.rs", "crates/shared/build.rs", "crates/shared/src/../a.rs"] {
        let mut source = honest.clone();
        source.files.insert(path.into(), String::new());
        assert_mentions(&refusal(&source), &[path, "cannot be a file"]);
    }
}
