//! Modules on a client of a system that has no server. `run-scripts/wine.sh` runs this, and gives it a
//! server that has `rogue` and is always overloaded.

use std::time::{Duration, Instant};

use splinter_client::{Client, ErrorKind, Place, Placement, Polled, Result};

/// Makes calls until one ends at `place`, and gives its outcome. None does until the module is compiled.
fn call_at(client: &mut Polled, place: Place, function: &str) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(30) {
        let placement = if place == Place::Client { Placement::Client } else { Placement::Auto };
        client.set_placement(placement);
        client.invoke(0, function, 200);
        // A lone call is never pushed back.
        client.set_placement(Placement::Server);
        (1..6).for_each(|tag| client.invoke(tag, "rogue.pause", 200));
        let mut outcome = None;
        while client.in_flight() > 0 {
            client.poll(None);
            while let Some(done) = client.next_completion() {
                if done.tag == 0 && done.report.place == place {
                    outcome = Some(done.status());
                }
            }
        }
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
    panic!("{function} never ended at {place:?}");
}

#[test]
fn a_module_runs_on_the_client_and_each_fault_costs_one_call() {
    let address = std::env::var("SPLINTER_SERVER").unwrap();
    let mut client = Client::builder().connect_polled(&address).unwrap();
    let faults = [
        ("rogue.spin_forever", ErrorKind::Limit, "max-cpu-ms"),
        ("rogue.delete_forever", ErrorKind::Limit, "max-cpu-ms"),
        ("rogue.yield_forever", ErrorKind::Limit, "max-cpu-ms"),
        ("rogue.recurse_forever", ErrorKind::Limit, "stack"),
        ("rogue.huge_frame", ErrorKind::Limit, "stack"),
        ("rogue.give_up", ErrorKind::Panic, "gave up"),
    ];
    for place in [Place::Client, Place::PushedBack] {
        for (function, kind, words) in faults {
            assert_eq!(call_at(&mut client, place, "rogue.pause"), Ok(()));
            let error = call_at(&mut client, place, function).unwrap_err();
            assert!(
                error.kind() == kind && error.to_string().contains(words),
                "{function}: {error}"
            );
        }
    }
    let reader = Client::builder().connect_blocking(address).unwrap();
    assert_eq!(reader.get("t", "trace"), Ok(None));
}
