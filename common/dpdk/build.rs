//! Builds the C shim and links to the system's DPDK, if the feature `dpdk` is on.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    #[cfg(feature = "dpdk")]
    if let Err(cause) = build_shim() {
        println!(
            "cargo::error=the feature `dpdk` needs DPDK 22.11 or later and pkg-config; on Debian \
             or Ubuntu, run `apt-get install dpdk libdpdk-dev pkg-config`"
        );
        eprintln!("{cause}");
    }
}

#[cfg(feature = "dpdk")]
fn build_shim() -> Result<(), Box<dyn std::error::Error>> {
    let mut search = pkg_config::Config::new();
    search.atleast_version("22.11").cargo_metadata(false).probe("libdpdk")?;
    // The crate drops `-include` and `-march`, which DPDK's headers need.
    let program = std::env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let flags = std::process::Command::new(program).args(["--cflags", "libdpdk"]).output()?.stdout;
    let mut build = cc::Build::new();
    for flag in String::from_utf8(flags)?.split_whitespace() {
        build.flag(flag);
    }
    // The shim holds DPDK's inline fast paths, so every profile optimises it.
    build.file("src/shim.c").opt_level(3).warnings(true).compile("splinter_dpdk_shim");
    // The libraries must follow the shim on the linker's command line.
    search.cargo_metadata(true).probe("libdpdk")?;
    Ok(())
}
