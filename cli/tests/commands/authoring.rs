//! `ext new`, `ext refresh` and `ext build`, and installing what they make.

use std::fs;
use std::path::Path;

use crate::ext::write_crate;
use crate::harness::{Outcome, Server, assert_has, splinter};

fn ext(parent: &Path, words: &[&str]) -> Outcome {
    Outcome::of(splinter().arg("ext").args(words).current_dir(parent))
}

#[test]
fn a_new_crate_names_its_next_steps_and_is_never_written_over() {
    let parent = tempfile::tempdir().unwrap();
    fs::create_dir(parent.path().join("my work")).unwrap();
    assert_has(
        ext(parent.path(), &["new", "my work/page-hits"]).text(),
        &["splinter ext install 'my work/page-hits'", "splinter invoke page_hits.add visits 1"],
    );
    let root = parent.path().join("my work/page-hits/src/lib.rs");
    fs::write(&root, "// Mine.").unwrap();
    ext(parent.path(), &["new", "my work/page-hits"]).assert_fails(2, &["page-hits"]);
    assert_eq!(fs::read_to_string(root).unwrap(), "// Mine.");

    assert_eq!(ext(parent.path(), &["new", "other", "--json"]).json()["name"], "other");
    ext(parent.path(), &["new", "9lives"]).assert_fails(2, &["9lives"]);
}

#[test]
fn a_refresh_replaces_the_copy_of_the_api_and_nothing_else() {
    let parent = tempfile::tempdir().unwrap();
    ext(parent.path(), &["new", "first"]).text();
    let folder = parent.path().join("renamed");
    fs::rename(parent.path().join("first"), &folder).unwrap();
    let read = |path: &str| fs::read_to_string(folder.join(path)).unwrap();
    let modified = |path: &str| folder.join(path).metadata().unwrap().modified().unwrap();
    let copied = [
        "api/splinter-api/lib.rs",
        "api/splinter-api/Cargo.toml",
        "api/splinter-api-macros/lib.rs",
    ];
    let (fresh, manifest) = (copied.map(read), read("Cargo.toml"));
    let (stale, mine) = ("api/splinter-api/gone.rs", ["src/lib.rs", "api/notes.txt"]);
    for path in [&copied[..], &[stale], &mine].concat() {
        fs::write(folder.join(path), "earlier").unwrap();
    }

    assert_has(ext(parent.path(), &["refresh", "renamed"]).text(), &["renamed/api"]);
    assert_eq!((copied.map(read), read("Cargo.toml")), (fresh.clone(), manifest.clone()));
    assert_eq!(mine.map(read), ["earlier"; 2]);
    assert!(!folder.join(stale).exists());
    assert!(modified(copied[0]) >= modified(mine[1]), "cargo would not compile it again");

    fs::remove_dir_all(folder.join("api")).unwrap();
    assert_eq!(ext(&folder, &["refresh", ".", "--json"]).json()["path"], "./api");
    assert_eq!(copied.map(read), fresh);

    fs::write(folder.join(copied[0]), "earlier").unwrap();
    fs::write(folder.join("Cargo.toml"), manifest.replace("\"api/", "\"../api/")).unwrap();
    ext(&folder, &["refresh", "."]).assert_fails(2, &["Cargo.toml", "does not depend on a copy"]);
    assert_eq!(read(copied[0]), "earlier");
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::rename(folder.join("api"), parent.path().join("shared")).unwrap();
    std::os::unix::fs::symlink("../shared", folder.join("api")).unwrap();
    ext(&folder, &["refresh", "."]).assert_fails(2, &["is a link"]);
    assert_eq!(read(copied[0]), "earlier");
    ext(parent.path(), &["refresh", "absent"]).assert_fails(2, &["absent"]);
}

#[test]
fn a_built_file_installs_with_the_hash_and_the_markers_that_the_build_showed() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    let functions = "/// Tells nobody how.\n#[server_only] #[read_only]\n\
                     pub async fn twice(_: &Db, n: u8) -> Result<u16> { Ok(2 * u16::from(n)) }";
    write_crate(parent.path(), "marked", functions);
    let built = ext(parent.path(), &["build", "marked", "--out", "marked.splinter"]);
    let shown = ["marked.twice(n: u8) -> u16 [read-only] [server-only]", "Tells nobody how."];
    assert_has(built.text(), &shown);

    let file = parent.path().join("marked.splinter");
    let installed = server.run(&["ext", "install", file.to_str().unwrap(), "--json"]).json();
    assert_has(built.text(), &[&installed["extension"]["hash"].as_str().unwrap()[..12]]);
    assert_eq!(built.text().strip_prefix("built "), Some(server.run(&["ext", "list"]).text()));
    assert_eq!(server.run(&["invoke", "marked.twice", "200"]).text(), "400\n");

    let whole = fs::read(&file).unwrap();
    for (bytes, reason) in [(&whole[..whole.len() - 1], "cut short"), (b"notes", "not a compiled")]
    {
        fs::write(&file, bytes).unwrap();
        server
            .run(&["ext", "install", file.to_str().unwrap()])
            .assert_fails(2, &["marked.splinter", reason]);
    }
}

#[test]
fn a_failed_build_shows_the_compilers_own_error_and_writes_nothing() {
    let parent = tempfile::tempdir().unwrap();
    write_crate(parent.path(), "broken", "pub async fn f(_: &Db) -> Result<u8> { Ok(\"one\") }");
    ext(parent.path(), &["build", "broken", "--out", "out"])
        .assert_fails(2, &["error[E0308]: mismatched types", "src/lib.rs:3"]);
    assert!(!parent.path().join("out").exists());
    ext(parent.path(), &["build", "absent"]).assert_fails(2, &["absent"]);
}
