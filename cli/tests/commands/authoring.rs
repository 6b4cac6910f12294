//! `ext new`, `ext refresh` and `ext build`, and installing what they make.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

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

/// Asserts that a call gives `expected`, on the server and on a client.
#[track_caller]
fn assert_gives(server: &Server, function: &str, argument: &str, expected: &Value) {
    for place in ["server", "client"] {
        let answer =
            server.run(&["invoke", function, argument, "--placement", place, "--json"]).json();
        assert_eq!((&answer["result"], &answer["ran_on"]), (expected, &json!(place)), "{function}");
    }
}

/// Makes the extension `shop`, which uses the crate `shared`, which uses `money`.
fn write_team(parent: &Path) {
    ext(parent, &["new", "shop"]).text();
    let package = |name: &str, dependency: &str| {
        format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n{dependency}\n\
             serde = {{ version = '1', default-features = false, features = ['derive'] }}"
        )
    };
    let shop = fs::read_to_string(parent.join("shop/Cargo.toml")).unwrap();
    let api = "splinter-api = { package = 'shop-splinter-api', path = '../shop/api/splinter-api' }";
    let files = [
        ("money/Cargo.toml", &*package("money", "")),
        (
            "money/src/lib.rs",
            "#![no_std] #[derive(serde::Serialize, serde::Deserialize)] pub struct Cents(pub u32);",
        ),
        ("shared/Cargo.toml", &package("shared", &format!("money.path = '../money'\n{api}"))),
        (
            "shared/src/lib.rs",
            "#![no_std] use splinter_api::prelude::*; pub use money::Cents;
            #[derive(serde::Deserialize)] pub struct Order { pub price: Cents, pub count: u8 }
            pub async fn place(db: &Db, order: Order) -> Result<Cents> {
                let total = order.price.0 * u32::from(order.count);
                db.update(Table::new(\"orders\"), \"last\", total.to_string()).await?;
                Ok(Cents(total))
            }",
        ),
        (
            "shop/Cargo.toml",
            &shop.replace("\nserde =", "\nshared = { path = '../shared' }\nserde ="),
        ),
        (
            "shop/src/lib.rs",
            "#![no_std] use splinter_api::prelude::*; use shared::{Cents, Order, place};
            pub async fn buy(db: &Db, order: Order) -> Result<Cents> { place(db, order).await }
            #[test] fn totals() {
                let store = splinter_api::testing::TestDb::new();
                let order = || Order { price: Cents(250), count: 3 };
                assert_eq!(store.call(async |db| buy(db, order()).await).unwrap().0, 750);
            }",
        ),
    ];
    for (path, text) in files {
        fs::create_dir_all(parent.join(path).parent().unwrap()).unwrap();
        fs::write(parent.join(path), text).unwrap();
    }
}

fn assert_cargo_test_passes(folder: &Path) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(["test", "--lib", "--offline"]);
    let output = cargo.env("CARGO_TARGET_DIR", folder.join("target")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn path_crates_travel_with_the_source_and_give_a_function_its_types() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    write_team(parent.path());
    let shop = parent.path().join("shop");
    let install = || server.run(&["ext", "install", shop.to_str().unwrap(), "--json"]);
    install().json();
    assert_gives(&server, "shop.buy", r#"{"price": 250, "count": 3}"#, &json!(750));
    assert_eq!(server.run(&["get", "orders", "last"]).text(), "750");
    server
        .run(&["invoke", "shop.buy", r#"{"price": 1, "count": 256}"#])
        .assert_fails(2, &["count"]);

    assert_eq!(install().json()["changed"], false);
    fs::write(parent.path().join("money/src/extra.rs"), "\nunsafe fn f() {}").unwrap();
    server
        .run(&["ext", "install", shop.to_str().unwrap()])
        .assert_fails(2, &["unsafe", "crates/money/src/extra.rs:2"]);
}

#[test]
#[ignore = "builds serde from nothing"]
fn an_extension_with_path_crates_passes_cargo_test() {
    let parent = tempfile::tempdir().unwrap();
    write_team(parent.path());
    assert_cargo_test_passes(&parent.path().join("shop"));
}

/// A function of `functions/vectors.rs`, its argument and its result.
const VECTORS: [(&str, &str, &str); 8] = [
    (
        "json",
        r#"{"tag": "00FF", "name": "caf\u00e9", "price": 1.25e1, "id": "6BA7B8109DAD11D180B400C04FD430C8"}"#,
        r#"[2,25.0,{"id":"6ba7b810-9dad-11d1-80b4-00c04fd430c8","name":"café","price":12.5,"tag":"00ff"}]"#,
    ),
    // FIPS 180-2.
    ("sha256", "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
    (
        "sha512",
        "abc",
        "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
         2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
    ),
    // RFC 4231, case 2.
    (
        "sign",
        "what do ya want for nothing?",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    ),
    // RFC 4648.
    ("encode", "fooba", "Zm9vYmE="),
    // RFC 9562.
    ("name", "6ba7b810-9dad-11d1-80b4-00c04fd430c8", "2ed6657d-e927-568b-95e1-2665a8aea6a2"),
    // The stream of ChaCha12 with a key of zeroes.
    ("draw", "0", "9bf49a6a0755f953811fce125f2683d5"),
    ("swap", "un été αβγ, réel δ", "un αβγ été, réel δ"),
];

#[test]
#[ignore = "builds every optional crate, for the compiler and for cargo"]
fn every_optional_crate_gives_known_answers_under_cargo_test_on_a_server_and_on_a_client() {
    let (server, parent) = (Server::start(), tempfile::tempdir().unwrap());
    ext(parent.path(), &["new", "vectors"]).text();
    let folder = parent.path().join("vectors");
    let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
    let uncommented = manifest.lines().map(|line| match line.contains(" = { version") {
        true => line.trim_start_matches("# "),
        false => line,
    });
    fs::write(folder.join("Cargo.toml"), uncommented.collect::<Vec<_>>().join("\n")).unwrap();
    let checks = VECTORS.map(|(function, argument, result)| {
        let parse = if matches!(function, "name" | "draw") { ".parse().unwrap()" } else { "" };
        format!(
            "let result = store.call(async |db| {function}(db, {argument:?}{parse}).await);
            assert_eq!(result.unwrap().to_string(), {result:?});"
        )
    });
    let root = format!(
        "{}#[test] fn vectors() {{ let store = splinter_api::testing::TestDb::new(); {} }}",
        include_str!("../functions/vectors.rs"),
        checks.concat()
    );
    fs::write(folder.join("src/lib.rs"), root).unwrap();
    assert_cargo_test_passes(&folder);

    server.run(&["ext", "install", folder.to_str().unwrap()]).text();
    for (function, argument, result) in VECTORS {
        assert_gives(&server, &format!("vectors.{function}"), argument, &json!(result));
    }
    // Serde_json finds the place of an error with `memchr`.
    server.run(&["invoke", "vectors.json", "{\n\n  ]"]).assert_fails(1, &["line 3 column 3"]);
}
