//! Replacing an extension that is in use.

use splinter_artifact::Source;
use splinter_client::control::Command;
use splinter_client::{Client, ErrorKind, Replace};
use splinter_suite::{
    FIRST_EDITION, LiveServer, OnTransport, Rig, SECOND_EDITION, Said, TABLE, Way, builder,
    in_three_ways, race,
};

in_three_ways!(
    each_call_runs_one_version_while_its_extension_is_replaced,
    a_call_that_is_overtaken_by_a_replacement_runs_one_version,
);

fn each_call_runs_one_version_while_its_extension_is_replaced(way: Way) {
    let live = LiveServer::new(&[]);
    live.client.install(FIRST_EDITION, Replace::Never).unwrap();
    let mut caller = live.caller(way);
    let mut sign = || {
        let edition: String = caller.call("edition.sign", ()).unwrap();
        let written = live.client.multiget(TABLE, &["before", "after"]).unwrap();
        assert_eq!(written, vec![Some(edition.clone().into_bytes()); 2]);
        edition
    };
    let (operator, editions) =
        (live.connect(), [("first", FIRST_EDITION), ("second", SECOND_EDITION)]);
    live.repeat("edition.sign", 20, |round| {
        let (name, artifact) = editions[round as usize % 2];
        let (_, changed) = race(&mut sign, || operator.install(artifact, Replace::IfCompatible));
        assert_eq!(changed, Ok(true));
        // The first of these may find the client with the old code, and the second with the new.
        assert_eq!([sign(), sign()], [name; 2]);
    });
}

fn a_call_that_is_overtaken_by_a_replacement_runs_one_version(way: Way) {
    let mut rig = Rig::new(&[]);
    rig.install(FIRST_EDITION);
    let caller = rig.connect_with(Client::builder().embed(FIRST_EDITION));
    let call = rig.begin(caller, way, "edition.sign", ());
    rig.install(SECOND_EDITION);
    // The server finishes what it has begun, but takes no commit from code that is gone.
    let edition = if way == Way::Server { "first" } else { "second" };
    assert_eq!(rig.finish(call).result(), Ok(edition));
    assert_eq!(rig.said(caller).contains(&Said::Stale), way != Way::Server);
    for key in ["before", "after"] {
        let get = rig.get(caller, key);
        assert_eq!(rig.finish(get).value(), Ok(Some(edition.as_bytes())));
    }
    let next = rig.call(caller, way, "edition.sign", ());
    assert_eq!(rig.finish(next).result(), Ok("second"));
}

#[test]
fn a_replacement_that_does_not_compile_leaves_the_old_version() {
    let live = LiveServer::new(&[]);
    live.client.install(FIRST_EDITION, Replace::Never).unwrap();
    let text =
        include_str!("../../functions/second/edition.rs").replace("Ok(EDITION", "Ok(MISSING");
    let source = Source { name: "edition".into(), files: [("src/lib.rs".into(), text)].into() };
    let install = Command::Install { source: Some(source), replace: Replace::Always };
    // With no timeout of its own, a client allows for a first compilation.
    let refusal = crate::clients::block_on(async {
        builder().connect(live.address()).await?.on_transport().control(&install, &[]).await
    });
    let error = refusal.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
    assert!(error.message().contains("MISSING"), "{error}");
    for way in Way::ALL {
        let mut caller = live.caller(way);
        live.repeat("edition.sign", 2, |_| {
            assert_eq!(caller.call::<String>("edition.sign", ()).unwrap(), "first");
        });
    }
}
