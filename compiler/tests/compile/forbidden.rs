//! Each construct that an extension may not use, and what its author is told.

use crate::{SPLICE, assert_mentions, compile, rejection, source};

const FUNCTION: &str = "pub async fn f(_: &Db) {}";

/// Asserts that `item` is refused on its own line, both at the root and in a module.
#[track_caller]
fn assert_refused(item: &str, message: &str) {
    let root = source(&format!("{FUNCTION}\n{item}"), &[]);
    assert_mentions(&rejection(&root), &[message, "--> src/lib.rs:3"]);
    let module = source(&format!("mod a; {FUNCTION}"), &[("src/a.rs", &format!("\n{item}"))]);
    assert_mentions(&rejection(&module), &[message, "--> src/a.rs:2"]);
}

#[test]
fn unsafe_code_is_refused_even_where_rustc_would_not_look() {
    for item in ["unsafe fn g() {}", "#[cfg(false)] unsafe impl Send for A {}"] {
        assert_refused(item, "extensions forbid unsafe code");
    }
    assert_refused("macro_rules! m { () => { unsafe {} } }", "an `unsafe` block");
}

#[test]
fn a_first_line_that_rustc_would_skip_cannot_hide_a_file() {
    for space in ["/bin/sh ", "\u{a0}", "\u{2003}", "\u{3000}", "/**/"] {
        let hidden = format!("#!{space}[ /*\npub fn g() {{}}\n// */ ]");
        let module = source(&format!("mod a; {FUNCTION}"), &[("src/a.rs", &hidden)]);
        assert_mentions(&rejection(&module), &["cannot begin with `#!`", "--> src/a.rs:1"]);
    }
}

#[test]
fn the_derives_of_bytemuck_cannot_be_redirected() {
    let fake =
        "mod fake { pub use core::marker::Send as AnyBitPattern; pub use ::bytemuck::Zeroable; }";
    let derive = "#[derive(Clone, Copy, bytemuck::AnyBitPattern)]";
    let cases = [
        (
            format!(r#"{fake} {derive} #[bytemuck(crate = "fake")] struct P(&'static u8);"#),
            "attribute `bytemuck`",
        ),
        (
            format!(
                r#"{fake} macro_rules! m {{ ($t:tt) => {{ {derive} #$t struct P(&'static u8); }} }} m!([bytemuck(crate = "fake")]);"#
            ),
            "attribute `bytemuck`",
        ),
        (
            r#"#[derive(bytemuck::Zeroable)] #[zeroable(bound = "")] struct P;"#.into(),
            "attribute `zeroable`",
        ),
        (
            "macro_rules! m { ($n:ident) => { extern crate self as $n; } } m!(bytemuck);".into(),
            "cannot shadow",
        ),
        (
            "macro_rules! m { ($n:ident) => { extern crate self as $n; } } m!(core);".into(),
            "cannot shadow",
        ),
    ];
    for (items, message) in cases {
        assert_mentions(&rejection(&source(&format!("{FUNCTION}\n{items}"), &[])), &[message]);
    }
    for name in ["bytemuck", "r#core"] {
        assert_refused(&format!("extern crate self as {name};"), "cannot take the name of `core`");
    }
}

#[test]
fn assembly_is_refused() {
    assert_refused(r#"fn g() { core::arch::asm!("nop") }"#, "`asm!` is forbidden: assembly");
    assert_refused(r#"core::arch::global_asm!("");"#, "`global_asm!` is forbidden");
    let naked = r#"#[unsafe(naked)] extern "C" fn g() { core::arch::naked_asm!("ret") }"#;
    assert_refused(naked, "`#[naked]` is forbidden");
    assert_refused(naked, "`naked_asm!` is forbidden");
}

#[test]
fn imports_and_linker_attributes_are_refused() {
    for block in ["extern {}", r#"extern "C" { fn getpid(); }"#] {
        assert_refused(block, "an `extern` block is forbidden");
    }
    assert_refused("extern crate r#std as other;", "`extern crate std` is forbidden");
    for name in ["no_mangle", "export_name", "link", "link_name", "link_section", "linkage"] {
        assert_refused(&format!("#[{name}] fn g() {{}}"), &format!("`#[{name}]` is forbidden"));
    }
    assert_refused("#![feature(core_intrinsics)]", "`#[feature]` is forbidden: unstable");
}

#[test]
fn reading_the_build_machine_is_refused() {
    for name in ["include", "include_str", "include_bytes", "env", "option_env"] {
        let message = format!("`{name}!` is forbidden: it reads the build machine");
        assert_refused(&format!(r#"const A: u8 = {name}!("a");"#), &message);
        assert_refused(&format!(r#"#[doc = core::r#{name} ! ["a"]] struct A;"#), &message);
        assert_refused(&format!("use core::{{{name} as harmless}};"), &message);
    }
    assert_refused(r#"#[path = "../a.rs"] mod b;"#, "`#[path]` is forbidden");
    assert_refused(r#"#[cfg_attr(unix, r#path = "a")] mod b;"#, "`#[path]` is forbidden");
    assert_refused(r#"#![debugger_visualizer(natvis_file = "a")]"#, "visualizer]` is forbidden");
}

#[test]
fn a_forbidden_name_cannot_be_passed_through_a_macro() {
    let cases = [
        (r#"const A: &str = $x!("a");"#, "env"),
        ("use core::$x as harmless;", "include_str"),
        (r#"#[$x = "a"] mod b;"#, "path"),
        ("use splinter_api::$x as harmless;", "server_only"),
    ];
    for (body, name) in cases {
        let item = format!("macro_rules! m {{ ($x:ident) => {{ {body} }} }} m!({name});");
        assert_refused(&item, &format!("`{name}` cannot be given to a macro"));
    }
}

#[test]
fn strings_that_serde_reads_as_code_are_scanned() {
    let cases = [
        (r#"with = "m::<{ unsafe { 1 } }>""#, "an `unsafe` block"),
        (r#"from = "[u8; \x75nsafe { 1 }]""#, "a string that serde's derive"),
        (r##"bound(serialize = r#"include!("a"): Sized"#)"##, "`include!` is forbidden"),
    ];
    for (entry, message) in cases {
        assert_refused(&format!("#[derive(Serialize)] #[serde({entry})] struct A;"), message);
    }
    let indirect = r#"macro_rules! m { ($s:tt) => { #[serde(from = $s)] struct A; } }"#;
    assert_refused(&format!(r#"{indirect} m!("[u8; unsafe {{ 1 }}]");"#), "an `unsafe` block");
}

#[test]
fn text_that_the_scan_cannot_read_is_refused() {
    let hidden = source("mod a;", &[("src/a.rs", "#! /*\nunsafe fn g() {}\n// */")]);
    assert_mentions(&rejection(&hidden), &["cannot begin with `#!`", "src/a.rs:1"]);
    let unused = source(FUNCTION, &[("src/a.rs", "\n)")]);
    assert_mentions(&rejection(&unused), &["not valid Rust", "src/a.rs:2"]);
}

#[test]
fn what_would_exhaust_a_parser_is_refused() {
    assert_refused(&("(".repeat(200_000) + &")".repeat(200_000)), "limit of 128 levels");
    assert_refused(&format!("type A = [u8; {}];", "9".repeat(1 << 20)), "limit of 1024 digits");
    let nested = (0..6).fold(String::new(), |text, _| format!("#[serde(from = {text:?})] A"));
    assert_refused(&nested, "limit of 4 levels");
}

#[test]
fn a_read_that_no_token_shows_is_found_afterwards() {
    let root =
        format!(r#"{SPLICE} {FUNCTION} const A: Option<&str> = splice!(("HOME") option_env);"#);
    assert_mentions(&rejection(&source(&root, &[])), &["reads the variable `HOME`"]);

    // This file is within rustc's sight even under bubblewrap.
    let sysroot = std::process::Command::new("rustc").arg("--print=sysroot").output().unwrap();
    let rustlib = String::from_utf8(sysroot.stdout).unwrap().trim().to_owned() + "/lib/rustlib";
    let file = format!("{rustlib}/etc/rust_types.py");
    let root = format!(
        "{SPLICE} {FUNCTION} const A: &str = splice!(({file:?}) include_str); const B: u8 = A;"
    );
    let diagnostics = rejection(&source(&root, &[]));
    assert_mentions(&diagnostics, &[&format!("reads the file `{file}`")]);
    assert!(!diagnostics.contains("mismatched types"), "{diagnostics}");
}

#[test]
fn state_between_calls_is_refused() {
    assert_refused("static mut N: u8 = 0;", "`static mut` is forbidden");
    for start in [0, 1] {
        let root = format!(
            "use core::sync::atomic::*; static N: AtomicU64 = AtomicU64::new({start});
            pub async fn next(_: &Db) -> u64 {{ N.fetch_add(1, Ordering::Relaxed) }}"
        );
        assert_mentions(&rejection(&source(&root, &[])), &["writable data", "cannot keep state"]);
    }
}

#[test]
fn a_marker_that_would_be_lost_is_refused() {
    assert_refused("use splinter_api::server_only as private;", "cannot be renamed");
    let misplaced = [
        "#[server_only] struct A;",
        "#[read_only] async fn g(_: &Db) {}",
        "#[cfg_attr(unix, splinter_api::server_only)] mod b {}",
        "mod b { #[server_only] pub async fn g(_: &Db) {} }",
        "macro_rules! m { () => { #[read_only] pub async fn g(_: &Db) {} } }",
    ];
    for item in misplaced {
        assert_refused(item, "would have no effect here");
    }
    let aliased = format!(
        "macro_rules! m {{ ($a:tt $b:tt $c:tt) => {{ $c splinter_api::$a as $b; }} }}
        m!(server_only private use); #[private] {FUNCTION}"
    );
    assert_mentions(&rejection(&source(&aliased, &[])), &["what `#[private]` does", "lib.rs:3"]);
}

#[test]
fn a_marker_is_found_however_it_is_spelled() {
    let root = format!("#[r#server_only] #[r#cfg_attr(r#unix, r#read_only)] #[inline] {FUNCTION}");
    let artifact = compile(&source(&root, &[]));
    let function = &artifact.manifest().functions[0];
    assert!(function.server_only && function.read_only);
}

#[test]
fn harmless_uses_of_the_same_words_compile() {
    let root = r#"
        extern crate alloc;
        #[cfg(test)] extern crate std;
        mod env { pub const LIMIT: u8 = 1; }
        use env::LIMIT as MOST;
        macro_rules! ensure { ($ok:expr, $why:expr) => { if !$ok { return Err($why.into()) } } }
        static PRIMES: [u8; 2] = [2, 3];
        extern "C" fn callback(_: &'static mut u8) {}
        #[derive(Deserialize)]
        pub struct Page {
            #[serde(rename = "(unsafe)", default = "Vec::new")] path: Vec<u8>,
            #[cfg_attr(feature = "x", allow(unused))] link: bool,
        }
        /// Nothing here is unsafe { at all }, not even `env!("HOME")`.
        pub async fn f(_: &Db, env: u8, include: u8, read_only: bool, _: Page) -> Result<String> {
            let asm = read_only as u8 + PRIMES[usize::from(env!=include)];
            ensure!(env != MOST, "this value is (unsafe)");
            Ok(format!("unsafe {} {path}", env, path = asm))
        }
    "#;
    assert_eq!(compile(&source(root, &[])).manifest().functions.len(), 1);
}
