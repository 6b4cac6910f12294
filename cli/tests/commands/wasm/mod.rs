//! Building, installing and running WebAssembly extensions. `run-scripts/wasm.sh` runs those that need a
//! toolchain for that.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Outcome, splinter};
use crate::site::Site;

#[cfg(feature = "wasm")]
mod running;

/// A module that does nothing, as a file with its signatures beside it.
fn write_module(site: &Site, locals_and_code: &[u8]) -> String {
    let sized = |bytes: &[u8]| {
        let len = [0, 7, 14, 21].map(|shift| (bytes.len() >> shift) as u8 | 0x80);
        [&len[..], &[0], bytes].concat()
    };
    let section = |id: u8, bytes: &[u8]| [&[id][..], &sized(bytes)].concat();
    let module = [
        b"\0asm\x01\0\0\0".into(),
        section(1, b"\x01\x60\x03\x7f\x7f\x7f\x01\x7f"),
        section(3, b"\x01\0"),
        section(5, b"\x01\0\x01"),
        section(7, b"\x02\x06memory\x02\0\x0fsplinter_resume\0\0"),
        section(10, &[&[1][..], &sized(&[locals_and_code, b"\x41\0\x0b"].concat())].concat()),
    ];
    fs::write(site.path("plain.wasm"), module.concat()).unwrap();
    fs::write(site.path("plain.json"), include_str!("../../../../ext/c/counter.json")).unwrap();
    site.path("plain.wasm").to_str().unwrap().into()
}

#[test]
fn a_toolchain_without_the_target_is_answered_with_the_command_that_adds_it() {
    let site = Site::new();
    fs::write(site.path("rustc"), "#!/bin/sh\necho /no/such/lib\n").unwrap();
    fs::set_permissions(site.path("rustc"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut build = splinter();
    build.args(["ext", "build", "kv", "--wasm"]).env("RUSTC", site.path("rustc"));
    Outcome::of(&mut build).assert_fails(2, &["rustup target add wasm32-unknown-unknown"]);
}

#[test]
#[cfg(not(feature = "wasm"))]
fn a_server_without_the_feature_says_how_to_get_it() {
    let (site, server) = (Site::new(), crate::harness::Server::start());
    let module = write_module(&site, &[0]);
    server.run(&["ext", "install", &module]).assert_fails(2, &["add --wasm"]);
    server.run(&["ext", "install", &module, "--wasm"]).assert_fails(1, &["--features wasm"]);
}
