//! What installing code costs a tenant, and whose word the server takes for it.

use std::time::Duration;

use splinter_artifact::{Artifact, Manifest};
use splinter_client::control::Command;
use splinter_client::{ErrorKind, Placement, Replace};
use splinter_suite::{
    Admin, FIRST_EDITION, LiveServer, PROBE, SECOND_EDITION, expect_error, in_own_process,
    mapped_libraries, wait_until,
};
use splinter_wire::Rights;

const TENANT_EXTENSIONS_MAX: usize = 256;

fn parse(artifact: &[u8]) -> Artifact {
    Artifact::parse(artifact.to_vec()).unwrap()
}

/// An artifact under another name, whose library differs from that of any other name.
fn renamed(artifact: &[u8], name: &str) -> Vec<u8> {
    let artifact = parse(artifact);
    let manifest = Manifest { name: name.into(), ..artifact.manifest().clone() };
    // To a module, that is a custom section.
    let library = [artifact.library(), &[0, name.len() as u8 + 1, 0], name.as_bytes()].concat();
    Artifact::new(manifest, &library, &artifact.source().unwrap()).bytes().to_vec()
}

fn numbered(number: usize) -> Vec<u8> {
    renamed(FIRST_EDITION, &format!("e{number}"))
}

fn remove(number: usize) -> Command {
    Command::RemoveExtension { name: format!("e{number}") }
}

#[test]
fn code_counts_against_the_quota_until_it_is_removed() {
    let live = LiveServer::new(&[]);
    let (client, used) = (&live.client, || live.client.stats().tenant.used_bytes);
    let at_first = used();
    client.install(&numbered(0), Replace::Never).unwrap();
    let each = used() - at_first;
    assert!(each >= FIRST_EDITION.len() as u64, "{each}");
    client
        .command(Command::SetQuota { name: "default".into(), bytes: Some(used() + each) })
        .unwrap();
    client.install(&numbered(1), Replace::Never).unwrap();
    expect_error(client.install(&numbered(2), Replace::Never), ErrorKind::Quota, "quota");
    expect_error(client.invoke::<String>("e2.sign", ()), ErrorKind::NotFound, "e2");
    client.command(remove(0)).unwrap();
    client.install(&numbered(2), Replace::Never).unwrap();
    client.command(remove(1)).unwrap();
    client.command(remove(2)).unwrap();
    assert_eq!(used(), at_first);
}

#[test]
fn thousands_of_extensions_are_loaded_and_then_unloaded() {
    in_own_process("extensions::thousands_of_extensions_are_loaded_and_then_unloaded", || {
        const TENANTS: usize = 8;
        let (live, name) = (LiveServer::new(&[]), |tenant| format!("t{tenant}"));
        let numbers = |tenant| (0..TENANT_EXTENSIONS_MAX).map(move |it| it * TENANTS + tenant);
        let fill = |tenant| {
            live.client.add_tenant(&name(tenant));
            let client = live.client.open_session(&name(tenant), "").unwrap();
            for number in numbers(tenant) {
                client.install(&numbered(number), Replace::Never).unwrap();
            }
            let refusal = client.install(FIRST_EDITION, Replace::Never);
            expect_error(refusal, ErrorKind::Limit, "at most 256 extensions");
            // A session that has called a function must let go of it too.
            let client = client.with_placement(Placement::Server);
            assert_eq!(client.invoke(&format!("e{tenant}.sign"), ()), Ok("first".to_owned()));
            client
        };
        let clients: Vec<_> = (0..TENANTS).map(fill).collect();
        // The one more is the probe.
        assert_eq!(mapped_libraries(), TENANTS * TENANT_EXTENSIONS_MAX + 1);
        numbers(0).for_each(|number| drop(clients[0].command(remove(number)).unwrap()));
        wait_until(|| mapped_libraries() == (TENANTS - 1) * TENANT_EXTENSIONS_MAX + 1);
        for tenant in 1..TENANTS {
            live.client.command(Command::RemoveTenant { name: name(tenant), force: true }).unwrap();
        }
        wait_until(|| mapped_libraries() == 1);
    });
}

#[test]
fn a_replacement_that_breaks_callers_needs_force() {
    let (live, breaking) = (LiveServer::new(&[]), renamed(PROBE, "edition"));
    let client = &live.client;
    client.install(FIRST_EDITION, Replace::Never).unwrap();
    expect_error(client.install(&breaking, Replace::IfCompatible), ErrorKind::NeedsForce, "sign");
    assert_eq!(client.invoke("edition.sign", ()), Ok("first".to_owned()));
    assert_eq!(client.install(&breaking, Replace::Always), Ok(true));
    expect_error(client.invoke::<String>("edition.sign", ()), ErrorKind::NotFound, "sign");
    assert_eq!(client.invoke("edition.spin", 1), Ok(1));
}

#[test]
fn the_operators_artifact_for_another_machine_is_compiled_from_its_source() {
    let (live, first) = (LiveServer::new(&[]), parse(FIRST_EDITION));
    let manifest = Manifest { target: "another-machine".into(), ..first.manifest().clone() };
    let foreign = Artifact::new(manifest, b"its instructions", &first.source().unwrap());
    // A first compilation also builds the toolkit.
    let operator = live.client.with_timeout(Duration::from_secs(600));
    assert_eq!(operator.install(foreign.bytes(), Replace::IfCompatible), Ok(true));
    assert_eq!(operator.install(foreign.bytes(), Replace::IfCompatible), Ok(false));
    for placement in [Placement::Server, Placement::Client] {
        let signed = operator.with_placement(placement).invoke("edition.sign", ());
        assert_eq!(signed, Ok("first".to_owned()));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_tenants_artifact_is_compiled_from_its_source_and_its_library_is_never_loaded() {
    let (live, first, second) = (LiveServer::new(&[]), parse(FIRST_EDITION), parse(SECOND_EDITION));
    let forged =
        Artifact::new(first.manifest().clone(), second.library(), &first.source().unwrap());
    let (operator, _) = live.add_tenant("author");
    let token = operator.add_token(Rights::APPLICATION.and(Rights::INSTALL));
    // A first compilation also builds the toolkit.
    let author = live.connect_as(&token.secret).unwrap().with_timeout(Duration::from_secs(600));
    // The operator is trusted, which shows that the forgery would work.
    for (client, edition) in [(&live.client, "second"), (&author, "first")] {
        assert_eq!(client.install(forged.bytes(), Replace::Never), Ok(true));
        for placement in [Placement::Server, Placement::Client] {
            let signed = client.with_placement(placement).invoke("edition.sign", ());
            assert_eq!(signed, Ok(edition.to_owned()));
        }
    }
}
