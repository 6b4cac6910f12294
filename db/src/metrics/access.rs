//! Who is answered on the metrics port, and who is shown the names of tenants and functions.

use std::net::SocketAddr;

use httparse::Header;

use super::response::{Response, UNAUTHORIZED};
use crate::Config;
use crate::hosts::{host_of, is_loopback_host};

const HOW_TO_GET_IN: &str = "start the server with --metrics-token-file FILE, and send the \
                             secret in that file as `Authorization: Bearer SECRET`";

/// How much a request for `/metrics` is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// The server's own counts, and sums over all tenants.
    Sums,
    /// Also each tenant's and function's, with its name.
    Names,
}

pub(crate) struct Access {
    is_open: bool,
    token: Option<blake3::Hash>,
    /// If the port is on loopback, the host that it was told to listen on.
    loopback_host: Option<String>,
}

fn values<'a>(headers: &'a [Header<'_>], name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| str::from_utf8(header.value).unwrap_or_default().trim())
}

impl Access {
    pub(crate) fn new(config: &Config, address: SocketAddr) -> Self {
        let given = config.metrics.as_deref().filter(|_| address.ip().to_canonical().is_loopback());
        Self {
            is_open: config.admin_token.is_none(),
            token: config.metrics_token,
            loopback_host: given.map(|given| host_of(given).into()),
        }
    }

    /// A web page can have a browser send requests to loopback, by pointing its own name there.
    /// They then have that name as their `Host`.
    pub(super) fn check_host(&self, headers: &[Header<'_>]) -> Result<(), Response> {
        let Some(own) = &self.loopback_host else { return Ok(()) };
        let is_own = |host| is_loopback_host(host) || own.eq_ignore_ascii_case(host);
        if values(headers, "host").map(host_of).all(is_own) {
            return Ok(());
        }
        let why = "this port is on loopback, so Host must be localhost or a loopback address";
        Err(Response::line("403 Forbidden", why))
    }

    pub(super) fn detail(
        &self,
        headers: &[Header<'_>],
        is_other_user: bool,
    ) -> Result<Detail, Response> {
        let refusal = |why| Err(Response::line(UNAUTHORIZED, &format!("{why}; {HOW_TO_GET_IN}")));
        let bearer = values(headers, "authorization")
            .filter_map(|value| value.split_once(' '))
            .find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Comparing BLAKE3 hashes takes constant time.
        match bearer.map(|(_, secret)| blake3::hash(secret.trim().as_bytes())) {
            Some(hash) if Some(hash) == self.token => Ok(Detail::Names),
            Some(_) => refusal("that is not this server's metrics token"),
            None if is_other_user => {
                refusal("without a token this server lets in only the user who runs it, and root")
            }
            None if self.is_open => Ok(Detail::Names),
            None => Ok(Detail::Sums),
        }
    }
}
