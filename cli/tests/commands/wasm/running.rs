//! What needs a server with the engine.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use splinter_artifact::{Artifact, Shape};
use splinter_client::{Place, Placement};

use super::write_module;
use crate::harness::{Outcome, Server, assert_has, isolated, splinter, wait_until};
use crate::redis::connection::Connection;
use crate::site::Site;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Builds the example in C, as the docs say.
fn counter_in_c(site: &Site) -> PathBuf {
    let (folder, module) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../ext/c"), site.path("counter.wasm"));
    let mut clang = isolated("clang");
    clang.args([
        "--target=wasm32",
        "-O2",
        "-nostdlib",
        "-mmutable-globals",
        "-Wall",
        "-Wextra",
        "-Werror",
    ]);
    clang.arg("-Wl,--no-entry,--stack-first,--export=__stack_pointer").arg("-o").arg(&module);
    Outcome::of(clang.arg(folder.join("counter.c"))).text();
    fs::copy(folder.join("counter.json"), site.path("counter.json")).unwrap();
    module
}

#[test]
#[ignore = "needs clang"]
fn the_example_in_c_runs_on_the_server_and_on_a_client() {
    let (site, server) = (Site::new(), Server::start());
    assert_has(
        server.run(&["ext", "install", text(&counter_in_c(&site)), "--wasm"]).text(),
        &["[wasm]", "visit(name: text)"],
    );
    assert_eq!(server.run(&["invoke", "counter.visit", "home"]).text(), "1\n");
    let (client, mut visits) = (server.client().with_placement(Placement::Client), 1);
    wait_until("the client has compiled it", || {
        let (result, report) = client.invoke_with_report::<u64>("counter.visit", "home");
        visits += 1;
        assert_eq!(result, Ok(visits));
        report.place == Place::Client
    });
    server.run(&["invoke", "counter.visit", &"x".repeat(24)]).assert_fails(2, &["up to 23 bytes"]);
}

#[test]
#[ignore = "needs clang"]
fn a_restart_takes_compiled_code_from_the_cache_unless_that_is_damaged() {
    let site = Site::new();
    let start = || {
        Server::start_with(
            site.serve(&[]).env("SPLINTER_CACHE_DIR", site.path("cache")).env("PATH", ""),
        )
    };
    let cached = || {
        let files = fs::read_dir(site.path("cache/modules")).unwrap().map(|it| it.unwrap());
        Vec::from_iter(files.map(|it| (it.path(), std::os::unix::fs::DirEntryExt::ino(&it))))
    };
    let visit = |server: Server| server.client().invoke::<u64>("counter.visit", "home").unwrap();
    let server = start();
    server.run(&["ext", "install", text(&counter_in_c(&site)), "--wasm"]).text();
    assert_eq!(visit(server), 1);
    let first = cached();
    assert_eq!((first.len(), visit(start()), cached()), (1, 2, first.clone()));
    crate::site::edit(&first[0].0, |bytes| bytes[5000] ^= 1);
    assert_eq!(visit(start()), 3);
    assert_ne!(cached(), first);
}

#[test]
fn a_module_with_too_much_machine_code_is_refused_though_that_is_in_the_cache() {
    let site = Site::new();
    let server = Server::start_with(site.serve(&[]).env("SPLINTER_CACHE_DIR", site.path("cache")));
    // It takes the square root of its argument again and again.
    let module =
        write_module(&site, &[&b"\0\x20\0\xbe"[..], &[0x91; 15_000], b"\xbc\x0f"].concat());
    let (plain, custom_section) =
        (fs::read(&module).unwrap(), [&b"\0\x80\x80\x10"[..], &[0; 1 << 18]].concat());
    fs::write(&module, [&plain[..], &custom_section].concat()).unwrap();
    server.run(&["ext", "install", &module, "--wasm"]).text();
    fs::write(&module, plain).unwrap();
    server.run(&["ext", "install", &module, "--wasm"]).assert_fails(2, &["10 times the size"]);
}

#[test]
#[ignore = "takes ten seconds"]
fn a_module_that_compiles_slowly_costs_one_install() {
    let (site, server) = (Site::new(), Server::start());
    // Each of 16,383 locals is changed in each of 2,000 loops, one within the other.
    let change = |local: u16| {
        [
            0x20,
            local as u8 | 0x80,
            (local >> 7) as u8,
            0x45,
            0x21,
            local as u8 | 0x80,
            (local >> 7) as u8,
        ]
    };
    let changes = Vec::from_iter((0..16383).flat_map(change));
    let code = [
        &b"\x01\xff\x7f\x7f"[..],
        &b"\x03\x40".repeat(2000),
        &changes,
        &b"\x20\0\x0d\0\x0b".repeat(2000),
    ];
    let module = write_module(&site, &code.concat());
    let client = server.client();
    std::thread::scope(|scope| {
        let install = scope.spawn(|| server.run(&["ext", "install", &module, "--wasm"]));
        wait_until("the install has ended", || {
            client.put("t", "k", "v").unwrap();
            install.is_finished()
        });
        install.join().unwrap().assert_fails(2, &["was stopped", "10 s of CPU time"]);
    });
    server.run(&["ext", "install", &write_module(&site, &[0]), "--wasm"]).text();
}

#[test]
#[ignore = "needs the target"]
fn a_crate_with_std_unsafe_code_and_any_dependency_is_installed_by_a_stranger() {
    let (site, server) = (Site::new(), Server::start());
    let (folder, helper) = (site.path("free"), site.path("free/helper"));
    server.run(&["ext", "new", text(&folder)]).text();
    crate::site::edit(&folder.join("Cargo.toml"), |bytes| {
        let more = "[dependencies]\nitoa = '1'\nhelper.path = 'helper'\n";
        *bytes = str::from_utf8(bytes).unwrap().replace("[dependencies]\n", more).into();
    });
    fs::create_dir_all(helper.join("src")).unwrap();
    fs::write(helper.join("Cargo.toml"), "package = { name = 'helper', edition = '2024' }")
        .unwrap();
    fs::write(helper.join("build.rs"), r#"fn main() { println!("cargo::rustc-env=WORD=built") }"#)
        .unwrap();
    fs::write(helper.join("src/lib.rs"), r#"pub const WORD: &str = env!("WORD");"#).unwrap();
    let write = |source: &str| fs::write(folder.join("src/lib.rs"), source).unwrap();
    let token =
        server.run(&["token", "add", "--rights", "invoke,install-wasm"]).text().trim().to_owned();
    let run = |words: &[&str]| Outcome::of(server.command(words).env("SPLINTER_TOKEN", &token));
    let install = || run(&["ext", "install", text(&folder), "--wasm"]);

    write("use splinter_api::Db; pub async fn f(_: &Db) -> u8 { \"no\" }");
    install().assert_fails(2, &["mismatched types", "src/lib.rs:1"]);
    write("use splinter_api::Db; pub struct S; pub async fn f(_: &Db, s: S) {}");
    install().assert_fails(2, &["the parameter `s` of `f` cannot be decoded"]);
    write(include_str!("../../functions/free.rs"));
    install().text();
    for _ in 0..3 {
        assert_eq!(run(&["invoke", "free.count", "a b a"]).text(), "built 1 2\n");
    }
    assert_eq!(run(&["invoke", "free.churn", "3000"]).text(), "true\n");
    run(&["invoke", "free.overflow", "255"])
        .assert_fails(1, &["panicked at src/lib.rs", "overflow"]);
    run(&["ext", "install", "kv"]).assert_fails(1, &["install"]);

    fs::remove_file(folder.join("api/splinter-api/module_abi.rs")).unwrap();
    crate::site::edit(&folder.join("api/splinter-api/lib.rs"), |bytes| {
        let old = str::from_utf8(bytes).unwrap().replace("target_family = \"wasm\"", "any()");
        *bytes = old.replace("pub mod module_abi;", "mod old {}").into();
    });
    install().assert_fails(2, &["splinter ext refresh"]);
}

/// A value of this shape, from few enough that calls meet each other's records.
fn any_value(shape: &Shape, random: &mut StdRng) -> Value {
    match shape {
        Shape::Bool => random.random::<bool>().into(),
        Shape::Integer { .. } => random.random_range(0..6).into(),
        Shape::Text | Shape::Bytes => (*["1", "2", "a"].choose(random).unwrap()).into(),
        Shape::Option { some } if random.random() => any_value(some, random),
        Shape::List { item } => {
            (0..random.random_range(0..4)).map(|_| any_value(item, random)).collect()
        }
        _ => Value::Null,
    }
}

#[test]
#[ignore = "needs the target"]
fn the_small_extensions_answer_alike_on_both_tiers() {
    let servers = [(); 2]
        .map(|()| Server::start_with(crate::harness::serve().args(["--resp", "127.0.0.1:0"])));
    let mut connections = servers.each_ref().map(|it| Connection::open(it.address_of("resp")));
    let random = &mut StdRng::seed_from_u64(0);
    // The queue's answers depend on the time, so its benchmark checks it.
    for (name, artifact) in splinter_ext::ALL.iter().filter(|(name, _)| *name != "queue") {
        servers[0].run(&["ext", "install", name]).text();
        servers[1].run(&["ext", "install", name, "--wasm"]).text();
        let [native, module] = servers.each_ref().map(|server| {
            let listed = server.run(&["ext", "list", "--json"]).json();
            BTreeMap::from_iter(
                listed["extensions"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| (it["name"].to_string(), it["functions"].clone())),
            )
        });
        assert!(native == module && native[&json!(name).to_string()].is_array());
        let (artifact, mut answers) = (Artifact::parse(artifact.to_vec()).unwrap(), 0);
        for _ in 0..300 {
            let function = artifact.manifest().functions.choose(random).unwrap();
            let arguments =
                Value::from_iter(function.parameters.iter().map(|it| any_value(&it.shape, random)));
            let words =
                ["FCALL_JSON", &format!("{name}.{}", function.name), &arguments.to_string()];
            let [native, module] = connections.each_mut().map(|it| it.ask(&words).to_string());
            assert_eq!(native, module, "{words:?}");
            answers += u32::from(!native.starts_with('-'));
        }
        assert!(answers > 10, "{name} answered {answers} calls");
    }
}

#[test]
#[ignore = "needs the target"]
fn the_workloads_pass_their_checks_as_modules() {
    for workload in ["tao", "ml", "auth", "queue", "chase --tenants 3"] {
        let options =
            "--wasm --keys 200 --seconds 0.2 --warm-up 0.1 --placement server,client --json";
        let results =
            Outcome::of(splinter().arg("bench").args(workload.split(' ')).args(options.split(' ')))
                .json();
        let runs = results["runs"].as_array().unwrap();
        let has_passed = |run: &Value| {
            run["verified"] == true && run["params"]["wasm"] == true && run["errors"] == 0
        };
        assert!(runs.len() >= 2 && runs.iter().all(has_passed), "{workload}: {results}");
    }
}
