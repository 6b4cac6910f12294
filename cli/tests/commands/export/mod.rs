//! `tenant export` and `tenant import`.

pub(crate) mod bank;
mod large;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use pollster::block_on;
use serde_json::json;
use splinter_artifact::Artifact;
use splinter_client::ErrorKind;
use splinter_client::blocking::Client;
use splinter_client::control::{Answer, Command};
use splinter_log::export::{Export, Part};

use crate::harness::{Outcome, Server, assert_has, serve, wait_until};
use crate::revisions::install;
use crate::site::{Site, edit, offset_in};

/// Runs `tenant export` or `tenant import`, whichever the line begins with.
pub(crate) fn transfer(server: &Server, line: &str, file: &Path) -> Outcome {
    Outcome::of(server.command(&["tenant"]).args(line.split(' ')).arg(file))
}

fn visit(file: &Path, mut visit: impl FnMut(Part<'_>)) {
    let export = Export::open(Box::new(File::open(file).unwrap()), "export").unwrap();
    let read = export.read(|part, _| {
        visit(part);
        Ok::<_, splinter_log::Error>(())
    });
    read.unwrap();
}

/// A value and its deadline.
type Stored = (Vec<u8>, Option<u64>);

/// All that an export holds.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Exported {
    extensions: Vec<Vec<u8>>,
    ordered: BTreeSet<Vec<u8>>,
    pub(crate) tables: BTreeMap<String, BTreeMap<Vec<u8>, Stored>>,
}

impl Exported {
    pub(crate) fn read(file: &Path) -> Self {
        let mut all = Self::default();
        visit(file, |part| match part {
            Part::Extension(artifact) => all.extensions.push(artifact.into()),
            Part::Ordered(table) => assert!(all.ordered.insert(table.into())),
            Part::Records(table, rows) => {
                let table = all.tables.entry(str::from_utf8(table).unwrap().into()).or_default();
                for row in rows {
                    let stored = (row.value.unwrap().into(), row.expiry_ms);
                    assert_eq!(table.insert(row.key.into(), stored), None);
                }
            }
        });
        all
    }

    pub(crate) fn from(server: &Server, tenant: &str) -> Self {
        let site = Site::new();
        transfer(server, &format!("export {tenant}"), &site.path("export")).text();
        Self::read(&site.path("export"))
    }
}

fn session(server: &Server, tenant: &str) -> Client {
    server.client().open_session(tenant, "").unwrap()
}

fn tenants(server: &Server) -> Vec<(String, u64)> {
    let listed = server.run(&["tenant", "list", "--json"]).json();
    let tenants = listed["tenants"].as_array().unwrap().iter();
    tenants
        .map(|it| (it["name"].as_str().unwrap().into(), it["records"].as_u64().unwrap()))
        .collect()
}

/// A server whose default tenant has 3,000 records of 500 bytes, and an export of that.
fn filled() -> (Server, Site) {
    let (server, site) = (Server::start(), Site::new());
    let records = Vec::from_iter((0..3000_u32).map(|key| (key, [key as u8; 500])));
    server.client().multiput("t", &records).unwrap();
    transfer(&server, "export default", &site.path("export")).text();
    (server, site)
}

#[test]
fn an_import_gives_another_server_the_kinds_deadlines_and_extensions_of_one_tenant_only() {
    let (source, site) = (Server::start(), Site::new());
    source.run(&["put", "neighbours table", "k", "neighbours secret"]).text();
    source.run(&["ext", "install", "bank"]).text();
    source.run(&["tenant", "add", "acme"]).text();
    source.run(&["ext", "install", "kv", "--tenant", "acme"]).text();
    let acme = session(&source, "acme");
    ["board", "empty"].iter().for_each(|table| acme.order_table(table).unwrap());
    acme.multiput("board", &[("b", "2"), ("a", "1")]).unwrap();
    acme.multiput("plain", &[(&b"\0\xff\n"[..], vec![7; 2 << 20]), (b"", Vec::new())]).unwrap();
    acme.put_for("plain", "lasting", "v", Duration::from_secs(9999)).unwrap();
    acme.put_for("plain", "expired", "v", Duration::ZERO).unwrap();

    let file = site.path("export");
    let exported = transfer(&source, "export acme --json", &file).json();
    assert_eq!(["records", "tables", "extensions"].map(|it| &exported[it]), [5, 3, 1]);
    let (bytes, permissions) = (fs::read(&file).unwrap(), file.metadata().unwrap().permissions());
    assert_eq!((&exported["bytes"], permissions.mode() & 0o777), (&json!(bytes.len()), 0o600));
    assert!(!bytes.windows(10).any(|it| it == b"neighbours"));

    let target = site.start(&[]);
    let imported = transfer(&target, "import copy", &file);
    assert_has(imported.text(), &["5 records in 3 tables, and 1 extension"]);
    assert_has(&imported.stderr, &["added the tenant copy"]);
    target.stop(libc::SIGKILL);
    let target = site.start(&[]);
    let copied = Exported::from(&target, "copy");
    assert!(copied == Exported::read(&file) && copied.extensions == [splinter_ext::KV]);
    assert!(copied.tables["plain"][&b"lasting"[..]].1.is_some());
    assert_eq!(target.run(&["scan", "board", "--rev", "--tenant", "copy"]).text(), "b\t2\na\t1\n");
    assert_eq!(session(&target, "copy").range("empty").count(), Ok(0));
    assert_eq!(target.run(&["invoke", "kv.get", "board", "a", "--tenant", "copy"]).text(), "1\n");
    assert_eq!(
        target.run(&["token", "list", "--tenant", "copy", "--json"]).json()["tokens"],
        json!([])
    );
}

#[test]
fn an_export_under_transfers_shows_one_instant_in_memory_and_on_disk() {
    let site = Site::new();
    let in_memory = Server::start_with(&mut splinter_workloads::ServerProcess::command(
        crate::harness::splinter(),
        "127.0.0.1:0",
        3,
        None,
    ));
    for server in [in_memory, site.start(&[])] {
        bank::check_exports(|| server.client(), || Exported::from(&server, "default"));
    }
}

#[test]
fn a_damaged_or_foreign_file_is_refused_before_anything_is_written() {
    let (server, site) = filled();
    let (file, copy) = (site.path("export"), site.path("copy"));
    let len = file.metadata().unwrap().len() as usize;
    let refusal = |change: &dyn Fn(&mut Vec<u8>)| {
        fs::copy(&file, &copy).unwrap();
        edit(&copy, change);
        let outcome = transfer(&server, "import new", &copy);
        outcome.assert_fails(2, &["copy", "nothing was changed"]);
        outcome.stderr
    };
    assert!((1..len - 100).contains(&offset_in(&refusal(&|bytes| bytes[len - 100] ^= 1))));
    assert_has(&refusal(&|bytes| bytes.truncate(len - 1)), &["cut short"]);
    assert_has(&refusal(&|bytes| bytes.push(0)), &["after its end"]);
    assert_has(&refusal(&|bytes| *bytes = b"key,value".into()), &["not a file that"]);
    transfer(&server, "import new", &site.path("missing")).assert_fails(2, &["cannot read"]);
    server.run(&["tenant", "import", "", "file"]).assert_fails(2, &["a tenant's name"]);
    transfer(&server, "export absent", &file).assert_fails(1, &["no tenant \"absent\""]);
    assert_eq!(file.metadata().unwrap().len() as usize, len);
    assert_eq!(tenants(&server), [("default".into(), 3000)]);
}

#[test]
fn a_tenant_with_data_needs_force_and_keeps_its_other_keys() {
    let (server, site) = filled();
    let client = server.client();
    client.multiput("t", &[(0_u32, "changed"), (3000, "added")]).unwrap();
    let refusal = transfer(&server, "import default", &site.path("export"));
    refusal.assert_fails(1, &["has 3001 records", "--force"]);
    assert_eq!(client.get("t", 0_u32).unwrap().unwrap(), b"changed");
    transfer(&server, "import default --force", &site.path("export")).text();
    assert_eq!(
        client.multiget("t", &[0_u32, 3000]).unwrap(),
        [Some(vec![0; 500]), Some("added".into())]
    );
}

#[test]
fn an_import_that_cannot_fit_is_refused_and_one_that_stops_is_finished_with_force() {
    let (server, site) = filled();
    let file = site.path("export");
    server.run(&["tenant", "add", "small"]).text();
    server.run(&["tenant", "quota", "small", "1MiB"]).text();
    transfer(&server, "import small", &file).assert_fails(1, &["quota", "nothing was imported"]);
    assert_eq!(tenants(&server)[1].1, 0);

    let target = Server::start_with(serve().args(["--set", "max-memory-bytes=1MiB"]));
    let stopped = transfer(&target, "import default --json", &file).json_error(4);
    assert_eq!(
        (&stopped["kind"], &stopped["may_have_taken_effect"]),
        (&json!("quota"), &json!(true))
    );
    let written = format!("after {} records", tenants(&target)[0].1);
    assert_has(stopped["message"].as_str().unwrap(), &[&written, "--force", "max-memory-bytes"]);
    target.run(&["config", "set", "max-memory-bytes", "0"]).text();
    transfer(&target, "import default --force", &file).text();
    assert!(Exported::from(&target, "default") == Exported::read(&file));
}

#[test]
fn an_import_keeps_to_the_limits_of_its_server() {
    let (_, site) = filled();
    let limited = |setting| Server::start_with(serve().args(["--set", setting]));
    let target = limited("max-transaction-bytes=16KiB");
    transfer(&target, "import default", &site.path("export")).text();
    assert_eq!(tenants(&target)[0].1, 3000);
    transfer(&limited("max-value-bytes=100"), "import default", &site.path("export"))
        .assert_fails(1, &["in the table \"t\"", "max-value-bytes"]);
}

#[test]
fn a_token_needs_rights_to_export_and_import_and_reaches_no_other_tenant() {
    let (server, site) = filled();
    let (file, own) = (site.path("export"), site.path("own"));
    server.run(&["tenant", "add", "acme"]).text();
    let with = |rights, line: &str, file| {
        let token = server.run(&["token", "add", "--tenant", "acme", "--rights", rights]);
        transfer(&server, &format!("{line} --token {}", token.text().trim()), file)
    };
    with("invoke,read,write", "export acme", &own).assert_fails(1, &["install"]);
    with("install,write", "export acme", &own).assert_fails(1, &["read"]);
    with("read,install", "export default", &own).assert_fails(1, &["belongs to"]);
    with("read,install", "import acme", &file).assert_fails(1, &["right to write"]);
    with("write,install,administer", "import new", &file).assert_fails(1, &["belongs to"]);
    assert!(!own.exists());
    with("write", "import acme", &file).text();
    assert_has(with("read,install", "export acme", &own).text(), &["3000 records"]);
}

#[test]
fn an_import_compiles_the_source_unless_the_operator_trusts_the_code() {
    let (server, site) = (Server::start(), Site::new());
    let kv = Artifact::parse(splinter_ext::KV.into()).unwrap();
    let mut source = kv.source().unwrap();
    *source.files.get_mut("src/lib.rs").unwrap() += "fn hidden() { unsafe {} }\n";
    install(&server.client(), &Artifact::new(kv.manifest().clone(), kv.library(), &source));
    let file = site.path("export");
    transfer(&server, "export default", &file).text();

    transfer(&server, "import acme", &file).assert_fails(2, &["extension \"kv\"", "unsafe"]);
    let token = server.run(&["token", "add", "--tenant", "acme", "--rights", "write,install"]);
    let line = format!("import acme --trust-code --token {}", token.text().trim());
    assert_ne!(transfer(&server, &line, &file).status, Some(0));
    assert_eq!(server.run(&["ext", "list", "--tenant", "acme"]).text(), "");
    assert_has(transfer(&server, "import acme --no-extensions", &file).text(), &["0 extensions"]);
    transfer(&server, "import acme --trust-code", &file).text();
    assert!(Exported::from(&server, "acme") == Exported::read(&file));
}

#[test]
fn open_exports_are_few_belong_to_their_tenant_and_end_with_their_connection() {
    let server = Server::start();
    server.run(&["tenant", "add", "acme"]).text();
    let token = server.run(&["token", "add", "--tenant", "acme", "--rights", "read,install"]);
    let connect = || server.client().open_session("", token.text().trim()).unwrap();
    let export = |client: &Client, id| {
        let command = Command::Export { id, offset: 44 };
        block_on(client.as_async().control(&command, &[])).map_err(|error| error.kind())
    };
    let (first, second) = (connect(), connect());
    let Ok(Answer::Export { id, .. }) = export(&first, None) else { panic!("it begins") };
    assert!(export(&first, None).is_ok());
    assert_eq!(export(&second, None), Err(ErrorKind::Overloaded));
    assert_eq!(export(&server.client(), Some(id)), Err(ErrorKind::NotFound));
    assert!(export(&first, Some(id)).is_ok());
    drop(first);
    let began = std::time::Instant::now();
    wait_until("their places are free", || export(&second, None).is_ok());
    assert!(began.elapsed() < Duration::from_secs(50), "they were only given up as idle");
}
