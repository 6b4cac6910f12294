//! `tls new`: an authority, and a server's certificate and key.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Subcommand;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::json;
use splinter_console::Usage;
use splinter_console::input::shell_word;
use splinter_console::text::printable;
use splinter_console::{Common, output};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Subcommand)]
pub(crate) enum TlsCommand {
    /// Make an authority (ca.pem), and a server's certificate (cert.pem) and key (key.pem)
    ///
    /// The authority's own key is not kept, so it can never vouch for another server.
    New {
        /// A name or an IP address by which clients reach the server; repeatable
        #[arg(long = "host", required = true, value_name = "NAME", value_delimiter = ',')]
        #[arg(value_parser = host)]
        hosts: Vec<String>,
        /// The folder for the three files. It is made if it is missing
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// How long the certificates are valid
        #[arg(long, value_name = "N", default_value_t = 3650)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: u32,
    },
}

fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim().trim_matches(['[', ']']);
    match bare.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("give an address or a name that clients connect to"),
        Ok(_) => Ok(bare.into()),
        Err(_)
            if splinter_net::tls::server_name(bare.strip_prefix("*.").unwrap_or(bare)).is_ok() =>
        {
            Ok(bare.trim_end_matches('.').into())
        }
        Err(_) => Err("expected a host's name or IP address, with no port"),
    }
}

pub(crate) fn run(common: &Common, TlsCommand::New { hosts, out, days }: TlsCommand) -> Result<()> {
    let paths = ["ca.pem", "cert.pem", "key.pem"].map(|name| out.join(name));
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        Err(Usage(format!("{path:?} exists already; choose another --out, or remove it")))?;
    }
    let texts = certify(&hosts, DAY * days)?;
    fs::create_dir_all(&out).map_err(|error| Usage(format!("cannot make {out:?}: {error}")))?;
    for ((path, text), mode) in paths.iter().zip(texts).zip([0o644, 0o644, 0o600]) {
        write_new(path, &text, mode)
            .map_err(|error| Usage(format!("cannot write {path:?}: {error}")))?;
    }
    let paths = paths.each_ref().map(|path| path.to_string_lossy());
    if common.json {
        let [ca, cert, key] = paths;
        return Ok(output::json(&json!({ "ca": ca, "cert": cert, "key": key, "hosts": hosts }))?);
    }
    let [ca, cert, key] = paths.map(|path| printable(&shell_word(&path)));
    Ok(output::line(format_args!(
        "made a certificate for {}\n  the server takes: --tls-cert {cert} --tls-key {key}\n  \
         its clients take: --tls-ca {ca}",
        hosts.join(", ")
    ))?)
}

/// The authority's certificate, the server's, and the server's key, in PEM.
fn certify(hosts: &[String], lifetime: Duration) -> Result<[String; 3]> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed()?;
    let params = |common_name: String, hosts: &[String]| {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        // A client's clock may be behind.
        (params.not_before, params.not_after) = (now - DAY, now + lifetime);
        anyhow::Ok(params)
    };
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    // Clients look an authority up by its name, and may trust an old and a new one together.
    let id = blake3::hash(authority_key.public_key_raw()).to_hex();
    let mut authority = params(format!("Splinter authority {id:.16}"), &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, authority_key)?;

    let mut server = params("Splinter server".into(), hosts)?;
    server.is_ca = IsCa::ExplicitNoCa;
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    Ok([authority.pem(), server.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}

#[cfg_attr(not(unix), expect(unused_variables, reason = "a file takes its folder's access list"))]
fn write_new(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
