//! `ext install`, `ext list` and `ext remove`.

use std::fs;
use std::path::Path;

use crate::harness::{Outcome, Server, assert_has};

/// Makes the crate `name` in `parent`, with `functions` after the usual opening.
pub(crate) fn write_crate(parent: &Path, name: &str, functions: &str) {
    let folder = parent.join(name);
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("Cargo.toml"), format!("[package]\nname = \"{name}\"\n")).unwrap();
    let source = format!("#![no_std]\nuse splinter_api::prelude::*;\n{functions}\n");
    fs::write(folder.join("src/lib.rs"), source).unwrap();
}

fn install(server: &Server, parent: &Path, words: &[&str]) -> Outcome {
    Outcome::of(server.command(&["ext", "install"]).args(words).current_dir(parent))
}

#[test]
fn a_bundled_extension_installs_once() {
    let server = Server::start();
    assert_eq!(server.run(&["ext", "list"]).text(), "");
    assert_eq!(server.run(&["ext", "install", "kv", "--json"]).json()["changed"], true);
    assert_eq!(server.run(&["ext", "install", "kv", "--json"]).json()["changed"], false);
    assert_has(server.run(&["ext", "list"]).text(), &["kv.get(table: &str", "Returns the value"]);
    assert_eq!(server.run(&["ext", "list", "--json"]).json()["extensions"][0]["name"], "kv");
    server
        .run(&["ext", "install", "kvv"])
        .assert_fails(2, &["kvv", "leaderboard, queue, tree, tao"]);
}

#[test]
fn a_change_that_breaks_callers_needs_force() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    let first = "#[doc = \"Red \\u{1b}[31m.\"] pub async fn old(_: &Db) -> Result<u8> { Ok(1) }";
    write_crate(parent.path(), "mine", first);
    let installed = install(&server, parent.path(), &["mine"]);
    assert_has(installed.text(), &["installed mine", "mine.old() -> u8", r"Red \x1b[31m."]);

    write_crate(parent.path(), "mine", "pub async fn new(_: &Db) -> Result<u8> { Ok(2) }");
    install(&server, parent.path(), &["mine"]).assert_fails(1, &["old", "force"]);
    assert_eq!(server.run(&["invoke", "mine.old"]).text(), "1\n");
    install(&server, parent.path(), &["mine", "--force"]).text();
    assert_eq!(server.run(&["invoke", "mine.new"]).text(), "2\n");
}

#[test]
fn a_compile_error_shows_the_diagnostics() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    write_crate(parent.path(), "broken", "pub async fn f(_: &Db) -> Result<u8> { Ok(\"one\") }");
    install(&server, parent.path(), &["broken"])
        .assert_fails(2, &["mismatched types", "src/lib.rs:3"]);
}

#[test]
fn a_crate_comes_before_the_bundled_extension_of_its_name_but_a_mere_folder_does_not() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    write_crate(parent.path(), "bank", "pub async fn own(_: &Db) -> Result<u8> { Ok(3) }");
    assert_has(install(&server, parent.path(), &["bank"]).text(), &["bank.own()"]);
    fs::create_dir(parent.path().join("tao")).unwrap();
    let installed = install(&server, parent.path(), &["tao"]);
    assert_has(installed.text(), &["tao.assoc_count("]);
    assert_has(&installed.stderr, &["./tao"]);
}

#[test]
fn a_removed_extension_cannot_be_called_but_its_records_stay() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    server.run(&["invoke", "kv.put", "t", "k", "v"]).text();
    assert_eq!(server.run(&["ext", "remove", "kv", "--json"]).json()["removed"], "kv");
    assert_eq!(server.run(&["ext", "list"]).text(), "");
    server.run(&["invoke", "kv.get", "t", "k"]).assert_fails(1, &["kv"]);
    server.run(&["ext", "remove", "kv"]).assert_fails(1, &["kv"]);
    assert_eq!(server.run(&["get", "t", "k"]).text(), "v");
}
