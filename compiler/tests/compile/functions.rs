//! Which items become functions, and how their signatures are recorded.

use crate::{compile, source};

fn signatures(root: &str) -> Vec<String> {
    compile(&source(root, &[])).manifest().functions.iter().map(ToString::to_string).collect()
}

#[test]
fn only_public_async_functions_at_the_root_count() {
    let root = r#"
        pub async fn first(_: &Db) {}
        async fn private(_: &Db) {}
        pub(crate) async fn restricted(_: &Db) {}
        pub fn blocking(_: &Db) {}
        pub mod inner { pub async fn nested() {} }
        pub struct S<const N: usize>;
        impl S<{ 1 + 1 }> { pub async fn method() {} }
        const C: u8 = if true { 1 } else { 2 };
        #[cfg(test)] pub async fn for_tests() {}
        #[cfg(any(debug_assertions, feature = "x", false))] pub async fn disabled() {}
        #[cfg(all(not(test), target_os = "linux"))] pub async fn r#match(_: &splinter_api::Db) {}
    "#;
    assert_eq!(signatures(root), ["first()", "match()"]);
}

#[test]
fn parameters_are_owned_borrowed_or_lent() {
    let root = "
        #[derive(Deserialize)] pub struct Query<'a> { pub text: &'a str }
        pub async fn borrowed<'a>(_: &'a Db, a: &'a str, b: &[u8], c: Vec<&str>) -> &'a str { a }
        pub async fn lent(_: &Db, a: &Query<'_>, b: &[u64], c: &[&str], d: &[u8; 4], e: &String) {}
        pub async fn changed(_: &Db, a: &mut u8, b: &mut [u8], c: &mut str, mut d: u8) {}
        pub async fn patterns(_: &Db, (x, y): (u8,
            u8), _: bool, r#type: char) {}
    ";
    let expected = [
        "borrowed(a: &'a str, b: &[u8], c: Vec<&str>) -> &'a str",
        "lent(a: &Query<'_>, b: &[u64], c: &[&str], d: &[u8; 4], e: &String)",
        "changed(a: &mut u8, b: &mut [u8], c: &mut str, d: u8)",
        "patterns(argument1: (u8, u8), argument2: bool, type: char)",
    ];
    assert_eq!(signatures(root), expected);
}

#[test]
fn results_are_plain_or_any_result_whose_error_converts() {
    let root = "
        pub struct Refusal;
        impl From<Refusal> for Error { fn from(_: Refusal) -> Self { Error::with_code(1, \"no\") } }
        pub type Outcome<T> = core::result::Result<T, Refusal>;
        pub async fn plain(_: &Db) -> Option<u8> { None }
        pub async fn unit(_: &Db) -> Result<()> { Ok(()) }
        pub async fn text(_: &Db) -> Result<u16, &'static str> { Ok(1) }
        pub async fn aliased(_: &Db) -> Outcome<Vec<u32>> { Err(Refusal) }
        pub async fn hidden(_: &Db) -> impl Serialize { 1 }
    ";
    let expected = [
        "plain() -> Option<u8>",
        "unit()",
        "text() -> u16",
        "aliased() -> Vec<u32>",
        "hidden() -> impl Serialize",
    ];
    assert_eq!(signatures(root), expected);
}

#[test]
fn markers_and_the_first_paragraph_are_recorded() {
    let root = "
        /// One
        /// paragraph.
        ///
        /// Another.
        #[read_only] pub async fn a(_: &Db) {}
        #[splinter_api::server_only] pub async fn b(_: &Db) {}
        #[cfg_attr(not(test), server_only, read_only)] pub async fn c(_: &Db) {}
        #[cfg_attr(test, server_only)] pub async fn d(_: &Db) {}
    ";
    let artifact = compile(&source(root, &[]));
    let functions = artifact.manifest().functions.iter();
    let read: Vec<_> = functions.map(|it| (&*it.doc, it.server_only, it.read_only)).collect();
    let expected =
        [("One paragraph.", false, true), ("", true, false), ("", true, true), ("", false, false)];
    assert_eq!(read, expected);
}
