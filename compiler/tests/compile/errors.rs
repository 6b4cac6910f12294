//! What an author is told about code that cannot be an extension.

use splinter_build::Source;

use crate::{SPLICE, assert_mentions, rejection, source};

const FUNCTION: &str = "pub async fn f(_: &Db) {}";

#[track_caller]
fn assert_rejected(root: &str, expected: &[&str]) {
    let diagnostics = rejection(&source(root, &[]));
    assert_mentions(&diagnostics, expected);
    for leak in ["shim.rs", "splinter-build-"] {
        assert!(!diagnostics.contains(leak), "{diagnostics}");
    }
}

#[test]
fn rustc_points_at_the_authors_file_and_line() {
    assert_rejected("\npub async fn f(_: &Db) -> u8 { \"one\" }", &["E0308", "--> src/lib.rs:3:"]);
    assert_rejected("pub async fn f(_: &Db) {", &["unclosed delimiter", "--> src/lib.rs:2:"]);
    let in_module = source("mod a;", &[("src/a.rs", "\n\n\nfn f() { missing() }")]);
    assert_mentions(&rejection(&in_module), &["`missing`", "--> src/a.rs:4:"]);
}

#[test]
fn unsafe_code_cannot_be_allowed() {
    assert_rejected("pub async fn f(_: &Db) { unsafe {} }", &["usage of an `unsafe` block"]);
    assert_rejected("#[allow(unsafe_code)] pub async fn f(_: &Db) { unsafe {} }", &["forbid"]);
}

#[test]
fn std_and_unlisted_crates_are_out_of_reach() {
    let files = [("src/lib.rs".into(), FUNCTION.into())].into();
    assert_mentions(&rejection(&Source { name: "a".into(), files }), &["begin with `#![no_std]`"]);
    assert_rejected("extern crate std;", &["an extension has no `std`"]);
    assert_rejected("use tokio::Rng;", &["can use only core, alloc, splinter_api, blowfish"]);
    assert_rejected("extern crate typenum;", &["can use only"]);
}

#[test]
fn the_callers_environment_is_not_visible() {
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some());
    let root = format!(r#"{SPLICE} const NAME: &str = splice!(("CARGO_PKG_NAME") env);"#);
    assert_rejected(&root, &["not defined"]);
}

#[test]
fn an_extension_needs_a_function() {
    let none = "async fn a(_: &Db) {} pub fn b(_: &Db) {} pub mod c { pub async fn d() {} }";
    assert_rejected(none, &["has no functions", "src/lib.rs:1"]);
}

#[test]
fn every_bad_signature_is_reported_at_once() {
    let root = "pub async fn generic<T>(_: &Db, _: T) {}
        pub async fn hidden(_: &Db, _: &impl Key) {}
        pub async fn bare() {}
        pub async fn second(_: u8, _: &Db) {}
        pub async fn exclusive(_: &mut Db) {}";
    let diagnostics = rejection(&source(root, &[]));
    let errors: Vec<_> = diagnostics.split("\n\n").collect();
    assert_eq!(errors.len(), 5, "{diagnostics}");
    assert_mentions(errors[0], &["`generic` is generic", "src/lib.rs:2"]);
    assert_mentions(errors[1], &["`hidden` is generic", "src/lib.rs:3"]);
    assert_mentions(errors[2], &["`bare` must take `&Db`", "src/lib.rs:4"]);
    assert_mentions(errors[3], &["`second` must take `&Db`", "src/lib.rs:5"]);
    assert_mentions(errors[4], &["`exclusive` must take `&Db`", "src/lib.rs:6"]);
}

#[test]
fn a_parameter_that_cannot_be_decoded_is_named() {
    for ty in ["Point", "&Point", "&[Point]", "Option<&u64>"] {
        let root = format!("pub struct Point;\npub async fn f(_: &Db, n: u8,\nat: {ty}) {{}}");
        assert_rejected(&root, &["parameter `at` of `f`", "serde::Deserialize)]", "src/lib.rs:4"]);
    }
}

#[test]
fn a_result_that_cannot_be_encoded_is_named() {
    for ty in ["Point", "Result<Point>", "Result<u8, Point>"] {
        let root = format!("pub struct Point;\npub async fn f(_: &Db) -> {ty} {{ panic!() }}");
        assert_rejected(&root, &["`f` cannot be called", "Point", "help: a result", "lib.rs:3"]);
    }
}

#[test]
fn a_private_type_in_a_signature_is_named() {
    let root = "#[derive(Deserialize)] struct Point;\npub async fn f(_: &Db, at: Point) {}";
    assert_rejected(root, &["`Point` is private", "src/lib.rs:3"]);
}

#[test]
fn an_error_found_only_when_linking_keeps_its_explanation() {
    let root = r#"pub async fn f(db: &Db) -> Result<u128> {
        Ok(*db.get(Table::new("t"), "k").await?.ok_or("absent")?.view::<u128>()?)
    }"#;
    assert_rejected(root, &["values are aligned to 8 bytes", "u128"]);
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let root: String = (0..100).map(|n| format!("const A{n}: u8 = \"\";\n")).collect();
    assert_rejected(&root, &["A19", "and 80 more errors"]);
}
