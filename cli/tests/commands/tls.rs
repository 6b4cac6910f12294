//! TLS between the commands and `serve`.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use tempfile::TempDir;

use crate::harness::{Outcome, Server, assert_has, serve, splinter, wait_until, write_private};

const NAME: &str = "splinter.test";

/// A self-signed certificate and its key, in files.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
    _folder: TempDir,
}

impl Identity {
    pub(crate) fn new(name: &str) -> Self {
        Self::with(CertificateParams::new([name.to_owned()]).unwrap())
    }

    fn with(params: CertificateParams) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write = |file, pem: String| {
            let path = folder.path().join(file);
            write_private(&path, &pem);
            path.to_str().unwrap().to_owned()
        };
        let key = KeyPair::generate().unwrap();
        let certificate = write("certificate.pem", params.self_signed(&key).unwrap().pem());
        let key = write("key.pem", key.serialize_pem());
        Self { certificate, key, _folder: folder }
    }

    pub(crate) fn serve(&self) -> Server {
        Server::start_with(serve().args(["--tls-cert", &self.certificate, "--tls-key", &self.key]))
    }
}

#[test]
fn flags_and_variables_both_reach_a_server_over_tls() {
    let identity = Identity::new(NAME);
    let server = identity.serve();
    let trust = ["--tls-ca", &identity.certificate, "--tls-server-name", NAME];
    Outcome::of(server.command(&["put", "t", "k", "v"]).args(trust)).text();

    let mut get = server.command(&["get", "t", "k"]);
    get.env("SPLINTER_TLS_CA", &identity.certificate).env("SPLINTER_TLS_SERVER_NAME", NAME);
    assert_eq!(Outcome::of(&mut get).text(), "v");
}

#[test]
fn the_name_to_expect_is_the_host_of_the_address() {
    let identity = Identity::new("127.0.0.1");
    assert_has(
        identity.serve().run(&["ping", "--tls-ca", &identity.certificate]).text(),
        &["pong"],
    );
}

#[test]
fn a_server_that_cannot_be_verified_gets_no_request() {
    let (identity, stranger) = (Identity::new(NAME), Identity::new(NAME));
    let server = identity.serve();
    let put = |options: &[&str]| Outcome::of(server.command(&["put", "t", "k", "v"]).args(options));
    for options in [
        &["--tls-ca", &stranger.certificate, "--tls-server-name", NAME][..],
        &["--tls-ca", &identity.certificate, "--tls-server-name", "other.test"],
        &["--tls", "--tls-server-name", NAME],
    ] {
        put(options).assert_fails(3, &["certificate"]);
    }
    put(&[]).assert_fails(3, &[]);
    put(&["--tls-ca", "absent.pem"]).assert_fails(2, &["absent.pem"]);
    let trust = ["--tls-ca", &identity.certificate, "--tls-server-name", NAME];
    Outcome::of(server.command(&["get", "t", "k"]).args(trust)).assert_fails(1, &["no key"]);
}

#[test]
fn a_command_that_asks_for_tls_never_falls_back_to_plain_text() {
    let server = Server::start();
    let ping = |name, value| Outcome::of(server.command(&["ping"]).env(name, value));
    ping("SPLINTER_TLS", "1").assert_fails(3, &[]);
    ping("SPLINTER_TLS_SERVER_NAME", NAME).assert_fails(3, &[]);
    assert_has(ping("SPLINTER_TLS", "0").text(), &["pong"]);
}

#[test]
fn a_server_refuses_half_an_identity_or_a_wrong_one() {
    let (Identity { certificate, key, .. }, stranger) = (&Identity::new(NAME), Identity::new(NAME));
    for (words, reason) in [
        (&["--tls-cert", certificate][..], "--tls-key"),
        (&["--tls-key", key], "--tls-cert"),
        (&["--tls"], "--tls-cert"),
        (&["--tls-cert", "absent.pem", "--tls-key", key], "absent.pem"),
        (&["--tls-cert", key, "--tls-key", certificate], "cannot serve TLS"),
        (&["--tls-cert", certificate, "--tls-key", &stranger.key], "cannot serve TLS"),
    ] {
        let error = Outcome::of(serve().args(words)).json_error(2);
        assert_has(error["message"].as_str().unwrap(), &[reason]);
    }
}

#[test]
fn a_new_certificate_is_taken_once_both_its_files_are_there() {
    let (files, new) = (Identity::new(NAME), Identity::new(NAME));
    let (old_certificate, log) =
        (format!("{}.old", files.certificate), format!("{}.log", files.key));
    fs::copy(&files.certificate, &old_certificate).unwrap();
    let mut command = serve();
    command.args(["--tls-cert", &files.certificate, "--tls-key", &files.key]);
    let server = Server::start_with(command.stderr(fs::File::create(&log).unwrap()));
    let trusts = |authority| {
        server.run(&["ping", "--tls-ca", authority, "--tls-server-name", NAME]).status == Some(0)
    };
    let is_logged = |words| fs::read_to_string(&log).unwrap().contains(words);

    fs::copy(&new.certificate, &files.certificate).unwrap();
    wait_until("the misfit is noticed", || is_logged("keeping the old TLS certificate"));
    assert!(trusts(&old_certificate));
    fs::rename(&new.key, &files.key).unwrap();
    wait_until("the new pair is taken", || is_logged("took the new TLS certificate"));
    assert!(trusts(&new.certificate) && !trusts(&old_certificate));
}

#[test]
fn tls_new_makes_files_that_work_for_each_host_and_replaces_none() {
    let folder = tempfile::tempdir().unwrap();
    let new = |hosts: &[&str]| {
        let mut command = splinter();
        command.args(["tls", "new", "--json", "--out"]).arg(folder.path().join("tls"));
        Outcome::of(command.args(hosts.iter().flat_map(|host| ["--host", host])))
    };
    for host in ["db:7450", "0.0.0.0", "", "https://db"] {
        assert_has(&new(&[host]).json_error(2)["message"].to_string(), &["--host"]);
    }
    let made = new(&[NAME, "127.0.0.1"]).json();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|file| made[file].as_str().unwrap());
    assert_has(&new(&[NAME]).json_error(2)["message"].to_string(), &["exists already"]);

    let server = Server::start_with(serve().args(["--tls-cert", cert, "--tls-key", key]));
    let ping = |name| server.run(&["ping", "--tls-ca", ca, "--tls-server-name", name]);
    ping(NAME).text();
    ping("127.0.0.1").text();
    ping("other.test").assert_fails(3, &["certificate"]);
}

#[test]
fn a_certificate_that_clients_would_refuse_is_refused_at_the_start() {
    let [mut authority, mut expired, mut clients] =
        [(); 3].map(|()| CertificateParams::new([NAME.to_owned()]).unwrap());
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    expired.not_after = rcgen::date_time_ymd(2000, 1, 1);
    clients.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    for (params, reason) in [
        (authority, "CA:FALSE"),
        (expired, "expired"),
        (clients, "serverAuth"),
        (CertificateParams::default(), "subjectAltName"),
    ] {
        let Identity { certificate, key, .. } = &Identity::with(params);
        let outcome =
            Outcome::of(serve().args(["--check", "--tls-cert", certificate, "--tls-key", key]));
        assert_has(&outcome.json_error(2)["message"].to_string(), &[reason, "splinter tls new"]);
    }
}
