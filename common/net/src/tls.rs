//! TLS 1.3 over TCP, by rustls.

use std::io::{self, ErrorKind, Read, Write};
use std::net::IpAddr;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
};

use crate::socket::Socket;
use crate::tcp::TcpLink;
use crate::{Descriptor, Link, Received};

fn invalid(what: &str, cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, format!("{what}: {cause}"))
}

/// Named, not taken from the process, so that an application's own choice cannot conflict.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Editors on Windows put this mark before the first line.
pub fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem)
}

fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let what = "the TLS certificate is unreadable";
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(invalid(what, "it has no PEM section named CERTIFICATE")),
        all => all.map_err(|error| invalid(what, error)),
    }
}

/// Refuses a chain whose first certificate no client would take, whichever authority it trusts.
pub fn check_server_certificate(chain_pem: &[u8]) -> io::Result<()> {
    use webpki::Error;

    let chain = certificates(chain_pem)?;
    let own = webpki::EndEntityCert::try_from(&chain[0])
        .map_err(|error| invalid("the TLS certificate is unreadable", error))?;
    // With no authority this always fails, but the certificate's own faults are found first.
    let usage = webpki::KeyUsage::server_auth();
    let fault = own.verify_for_usage(&[], &[], &[], UnixTime::now(), usage, None, None).err();
    let misfit = own.verify_is_valid_for_subject_name(&server_name("localhost")?).err();
    let why = match (fault, misfit) {
        (Some(Error::CaUsedAsEndEntity), _) => {
            "it is marked as an authority (CaUsedAsEndEntity), as `openssl req -x509` does unless \
             it is given `-addext basicConstraints=critical,CA:FALSE`"
        }
        (Some(Error::CertExpired { .. }), _) => "it has expired",
        (Some(Error::RequiredEkuNotFoundContext(_)), _) => "its extendedKeyUsage lacks serverAuth",
        (_, Some(Error::CertNotValidForName(names))) if names.presented.is_empty() => {
            "it has no subjectAltName, and a common name does not count"
        }
        _ => return Ok(()),
    };
    let remedy = "`splinter tls new --host NAME --out DIR` makes one that works";
    Err(invalid("clients would refuse the TLS certificate", format_args!("{why}. {remedy}")))
}

/// A server's certificate and key.
#[derive(Clone, Debug)]
pub struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    /// Reads a chain of certificates, the server's own first, and its private key.
    pub fn new(chain_pem: &[u8], key_pem: &[u8]) -> io::Result<Self> {
        let chain = certificates(chain_pem)?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key_pem))
            .map_err(|error| invalid("the TLS key is no unencrypted private key in PEM", error))?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                invalid("the TLS certificate and key cannot be used together", error)
            })?;
        Ok(Self(Arc::new(config)))
    }

    /// Begins the server's side of a handshake, which goes on as the link is used.
    pub fn accept(&self, link: TcpLink) -> io::Result<TlsLink> {
        let tls = ServerConnection::new(self.0.clone()).map_err(io::Error::other)?;
        Ok(TlsLink::new(link, tls.into()))
    }
}

/// The authorities in this PEM text or, without any, the system's.
pub fn authorities(pem: Option<&[u8]>) -> io::Result<Vec<CertificateDer<'static>>> {
    pem.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// What a client expects of its servers' certificates.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>, Option<ServerName<'static>>);

/// The name or the IP address that a certificate must be for.
pub fn server_name(name: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned())
        .map_err(|error| invalid(&format!("{name:?} cannot be a TLS server's name"), error))
}

impl Connector {
    /// Expects a certificate from one of these roots or, without any, the system's. It must be for
    /// `name` or, without one, for the host that is dialled.
    pub fn new(name: Option<&str>, roots_pem: Option<&[u8]>) -> io::Result<Self> {
        let name = name.map(server_name).transpose()?;
        let mut roots = RootCertStore::empty();
        if let Some(pem) = roots_pem {
            for root in certificates(pem)? {
                roots.add(root).map_err(|error| invalid("a TLS root cannot be used", error))?;
            }
        } else {
            roots.add_parsable_certificates(authorities(None)?);
        }
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13]);
        let config =
            config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self(Arc::new(config), name))
    }

    /// Begins the client's side of a handshake. What is sent before its end waits for it.
    pub fn connect(&self, link: TcpLink, address: &str) -> io::Result<TlsLink> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = self.1.clone().map_or_else(|| server_name(host.trim_matches(['[', ']'])), Ok)?;
        let tls = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        Ok(TlsLink::new(link, tls.into()))
    }
}

/// A TCP connection under TLS.
#[derive(Debug)]
pub struct TlsLink {
    socket: Socket,
    peer: IpAddr,
    is_other_user: bool,
    tls: Connection,
}

impl TlsLink {
    fn new(TcpLink { socket, peer, is_other_user }: TcpLink, tls: Connection) -> Self {
        Self { socket, peer, is_other_user, tls }
    }

    /// Sends what it can. The rest goes when the socket is next writable.
    fn try_flush(&mut self) -> io::Result<()> {
        match self.flush() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(())
            }
            flushed => flushed,
        }
    }
}

impl Link for TlsLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Frames have lengths, so truncation is detected even without a `close_notify`.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Ok(Received { len: 0, more: false });
                }
                read => return read.map(|len| Received { len, more: true }),
            }
            self.tls.read_tls(&mut self.socket)?;
            let processed = self.tls.process_new_packets();
            // This sends the next part of a handshake, or the alert that explains a failure.
            let flushed = self.try_flush();
            processed.map_err(|error| match error {
                rustls::Error::InvalidMessage(_) => io::Error::other("it does not speak TLS"),
                error => io::Error::other(format!("TLS failed: {error}")),
            })?;
            flushed?;
        }
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match self.tls.writer().write(bytes)? {
            0 => Err(ErrorKind::WouldBlock.into()),
            len => Ok(len),
        }
    }

    fn has_unsent(&self) -> bool {
        self.tls.wants_write()
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }

    fn is_private(&self) -> bool {
        true
    }

    fn is_other_user(&self) -> bool {
        self.is_other_user
    }

    fn peer(&self) -> Option<IpAddr> {
        Some(self.peer)
    }

    fn descriptor(&self) -> Option<Descriptor<'_>> {
        Some(self.socket.descriptor())
    }
}
