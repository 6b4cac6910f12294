//! The crates that are built when first used. The command's tests call each of them.

use std::fs;
use std::path::Path;

use splinter_build::{Compiler, Source, read_source};

use crate::authoring::refusal;
use crate::{HEADER, assert_mentions, compile, rejection, source};

const ENCODE: &str = "pub async fn f(_: &Db, bytes: &[u8]) -> String { hex::encode(bytes) }";

/// The source of a package that has these dependencies.
fn package(dependencies: &str, root: &str) -> Source {
    let folder = tempfile::tempdir().unwrap();
    let manifest = format!("package.name = 'sample'\n[dependencies]\n{dependencies}");
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/lib.rs"), format!("{HEADER}\n{root}")).unwrap();
    read_source(folder.path()).unwrap()
}

#[test]
fn a_version_or_a_feature_that_the_compiler_lacks_is_refused_with_the_line_that_works() {
    let cases = [
        ("sha2 = '0.10'", "version 0.10 of `sha2` is not available: an extension gets 0.11."),
        ("serde_json = '1.999'", "version 1.999 of `serde_json` is not available"),
        ("hex = { version = '=0.4.1' }", "version =0.4.1 of `hex` is not available"),
        ("uuid = { version = '1', features = ['v5', 'v4'] }", "feature `v4` of `uuid` is not"),
        ("rand = { version = '0.10', features = ['thread_rng'] }", "`thread_rng` of `rand`"),
        ("regex = { version = '1', features = ['std'] }", "`std` of `regex`"),
    ];
    for (line, problem) in cases {
        let message = refusal(&format!("[dependencies]\n{line}"), &[]).unwrap();
        assert_mentions(&message, &["Cargo.toml", problem]);
        let offered = message.split_once("the compiler has: ").unwrap().1;
        assert_eq!(offered.split(' ').next(), line.split(' ').next());
        assert_eq!(refusal(&format!("[dependencies]\n{offered}"), &[]), None);
    }
    let cases = [
        ("hex = 'newest'", "\"newest\" of `hex` cannot be read"),
        ("hex = { git = 'https://example.com/hex' }", "`hex` cannot come from git"),
        ("json = { package = 'serde_json' }", "`serde_json` cannot be renamed"),
    ];
    for (line, problem) in cases {
        assert_mentions(&refusal(&format!("[dependencies]\n{line}"), &[]).unwrap(), &[problem]);
    }
    let tolerated = "[dependencies]\nregex = '1.5'\nserde = { version = '1', features = ['std'] }";
    assert_eq!(refusal(tolerated, &[]), None);
}

#[test]
fn a_crate_is_given_to_a_package_that_lists_it_and_to_a_file_that_names_it() {
    // Only the manifest shows this one.
    let listed = "#[derive(Deserialize)] pub struct Key(#[serde(with = \"hex\")] Vec<u8>);
        pub async fn f(_: &Db, key: Key) -> usize { key.0.len() }";
    compile(&package("hex = '0.4'", listed));
    compile(&source(ENCODE, &[]));
    let unlisted = format!("{ENCODE} use base64::Engine;");
    assert_mentions(
        &rejection(&package("hex = '0.4'", &unlisted)),
        &["`base64`", "list them under `[dependencies]`"],
    );
}

/// The names of the libraries that have been built into `cache`.
fn libraries(cache: &Path) -> Vec<String> {
    let folders = fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path().join("lib"));
    let files = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten();
    files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
#[ignore = "builds the allowed crates afresh"]
fn a_crate_is_built_when_first_used_and_the_same_in_every_cache() {
    let cache = tempfile::tempdir().unwrap();
    let compiler = Compiler::new().with_cache_dir(cache.path());
    let built = || {
        let names = ["base64", "hex", "hmac", "rand", "regex", "serde_json", "sha2", "uuid"];
        let files = libraries(cache.path());
        names
            .into_iter()
            .filter(|name| files.contains(&format!("lib{name}.rlib")))
            .collect::<Vec<_>>()
    };
    let namesakes = "mod hex { pub const A: u8 = 1; }
        pub async fn f(_: &Db, uuid: u8, regex: u8) -> u8 { hex::A + uuid + regex }
        #[cfg(test)] mod tests { use rand::Rng; }";
    compiler.compile(&source(namesakes, &[])).unwrap();
    assert_eq!(built(), [""; 0]);

    let json = "pub async fn f(_: &Db, text: &str) -> bool {
        serde_json::from_str::<serde_json::Value>(text).is_ok() }";
    let artifact = compiler.compile(&source(json, &[])).unwrap();
    assert_eq!(built(), ["serde_json"]);
    assert_eq!(artifact.hash(), compile(&source(json, &[])).hash());
}

#[test]
#[ignore = "builds regex"]
fn the_static_that_an_allowed_crates_macro_writes_is_refused() {
    let root =
        "pub async fn f(_: &Db, text: &str) -> bool {\nregex::regex!(\"a+\").is_match(text) }";
    assert_mentions(&rejection(&source(root, &[])), &["writable data", "static at src/lib.rs:3"]);
}
