//! Everything works the same under TLS, and a mismatch is explained.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use splinter_client::{Builder, ErrorKind, Place, Placement, Replace, blocking};
use splinter_net::memory::{MemoryCarrier, MemoryLink};
use splinter_net::{Link, Received};
use splinter_server::Server;
use splinter_suite::{OnTransport, PAUSE, PROBE, TABLE, WAIT_MAX, config, expect_error, patient};
use splinter_txn::Clock;
use splinter_wire::reply::Welcome;
use splinter_wire::{Hints, Limits, Outbox, PROTOCOL, Route};

const NAME: &str = "splinter.test";
pub(crate) const LOOPBACK: &str = "127.0.0.1";

/// A new self-signed certificate for one name, and its key, both as PEM.
pub(crate) fn certify(name: &str) -> (String, String) {
    let certified = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    (certified.cert.pem(), certified.signing_key.serialize_pem())
}

/// A server with a certificate for `name`, and a builder that trusts it.
pub(crate) fn serve(name: &str) -> (Server, Builder) {
    let (certificate, key) = certify(name);
    let config = config(&[]).tls(certificate.as_bytes(), key.as_bytes()).unwrap();
    (Server::start(config).unwrap(), patient().tls_with_roots(certificate))
}

fn connect(builder: &Builder, server: &Server) -> splinter_client::Result<blocking::Client> {
    builder.clone().connect_blocking(server.address()).map(OnTransport::on_transport)
}

#[test]
fn calls_run_in_every_place_on_code_that_was_fetched() {
    let (server, builder) = serve(LOOPBACK);
    connect(&builder, &server).unwrap().install(PROBE, Replace::Never).unwrap();
    let (mut client, mut sum) =
        (builder.connect_polled(server.address()).unwrap().on_transport(), 0);
    let ways = [
        (Placement::Server, Place::Server),
        (Placement::Client, Place::Client),
        (Placement::Auto, Place::PushedBack),
        (Placement::Asfp, Place::PushedBack),
    ];
    for (placement, place) in ways {
        let (began, mut has_run_there) = (Instant::now(), false);
        client.set_placement(placement);
        while !has_run_there {
            assert!(began.elapsed() < WAIT_MAX, "no call under {placement} ended in {place:?}");
            sum += 1;
            (0..64).for_each(|key| client.invoke(key, "probe.add", (key.to_string(), 1, PAUSE)));
            while client.in_flight() > 0 {
                client.poll(None);
                while let Some(call) = client.next_completion() {
                    assert_eq!(call.result(), Ok(sum));
                    has_run_there |= call.report.place == place;
                }
            }
        }
    }
}

#[test]
fn values_of_several_megabytes_arrive_whole() {
    let (server, builder) = serve(LOOPBACK);
    let client = connect(&builder, &server).unwrap();
    client.install(PROBE, Replace::Never).unwrap();
    // The period is prime, so a record of TLS that is lost or repeated shifts all that follows.
    let value: Vec<u8> = (0..251).cycle().take(12 << 20).collect();
    for placement in [Placement::Server, Placement::Client] {
        client.put(TABLE, "key", &value).unwrap();
        assert!(client.get(TABLE, "key").unwrap().unwrap() == value);
        let swap = (vec![(TABLE, &b"key"[..], &value[1..])],);
        let earlier = client.with_placement(placement).invoke::<Vec<Vec<u8>>>("probe.swap", swap);
        assert!(earlier.unwrap() == [&value[..]]);
        assert!(client.get(TABLE, "key").unwrap().unwrap() == value[1..]);
    }
}

#[test]
fn a_certificate_from_an_unknown_issuer_is_refused() {
    let (server, trusting) = serve(LOOPBACK);
    let wary = patient().tls_with_roots(certify(LOOPBACK).0);
    expect_error(connect(&wary, &server), ErrorKind::Unreachable, "certificate");
    connect(&trusting, &server).unwrap().ping().unwrap();
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let (server, builder) = serve(NAME);
    for wrong in [builder.clone(), builder.clone().tls_server_name("other.test")] {
        expect_error(connect(&wrong, &server), ErrorKind::Unreachable, "not valid for name");
    }
    connect(&builder.tls_server_name(NAME), &server).unwrap().ping().unwrap();
}

#[test]
fn a_plain_client_is_told_that_the_server_wants_tls() {
    let (server, builder) = serve(LOOPBACK);
    expect_error(connect(&patient(), &server), ErrorKind::Unreachable, "TLS");
    connect(&builder, &server).unwrap().ping().unwrap();
}

#[test]
fn a_tls_client_is_told_that_the_server_is_plain() {
    let server = Server::start(config(&[])).unwrap();
    let builder = patient().tls_with_roots(certify(LOOPBACK).0);
    expect_error(connect(&builder, &server), ErrorKind::Unreachable, "does not speak TLS");
    connect(&patient(), &server).unwrap().ping().unwrap();
}

#[test]
fn a_bad_certificate_key_or_root_is_refused() {
    let ((certificate, key), (_, other_key)) = (certify(NAME), certify(NAME));
    let cases = [
        ("", &*key, "certificate is unreadable"),
        (&key, &key, "certificate is unreadable"),
        (&certificate[..100], &key, "certificate is unreadable"),
        (&certificate, "no key", "private key"),
        (&certificate, &certificate, "private key"),
        (&certificate, &other_key, "cannot be used together"),
    ];
    for (chain, key, words) in cases {
        let error = config(&[]).tls(chain.as_bytes(), key.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    let (server, _) = serve(LOOPBACK);
    let builder = patient().tls_with_roots("no certificate");
    expect_error(connect(&builder, &server), ErrorKind::Invalid, "certificate is unreadable");
}

/// A link that others could read.
struct Public(MemoryLink);

impl Link for Public {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        self.0.receive(buffer)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes)
    }

    fn is_private(&self) -> bool {
        false
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

#[test]
fn a_client_that_lacks_tls_sends_no_token_until_the_server_has_answered_in_the_clear() {
    const TOKEN: &str = "a secret for the server alone";
    let (near, mut far) = MemoryLink::pair();
    let (link, carrier) = (Box::new(Public(near)), Box::new(MemoryCarrier::default()));
    let mut client = splinter_client::Client::builder()
        .token(TOKEN)
        .polled_over(link, carrier, Clock::real(), 1)
        .unwrap();
    let mut next_bytes = |far: &mut MemoryLink| {
        (0..3).for_each(|_| client.poll(Some(Duration::ZERO)));
        let mut bytes = [0; 4096];
        let len = far.receive(&mut bytes).unwrap().len;
        String::from_utf8_lossy(&bytes[..len]).into_owned()
    };
    assert!(!next_bytes(&mut far).contains(TOKEN));

    let (mut outbox, limits) = (Outbox::default(), Limits::default());
    let welcome = Welcome { protocol: PROTOCOL, capabilities: 0, abis: 0, target: "", limits };
    outbox.push(Route::default(), &welcome, Hints::NONE);
    far.send(outbox.pending()).unwrap();
    assert!(next_bytes(&mut far).contains(TOKEN));
}
