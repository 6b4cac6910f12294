//! What the operator should know about who can reach the server, and what they can see.

use std::net::SocketAddr;

/// Where a server listens, and what protects it.
#[derive(Clone, Copy)]
pub(super) struct Exposure {
    pub(super) listener: SocketAddr,
    pub(super) resp: Option<SocketAddr>,
    /// The metrics port, if it takes a token.
    pub(super) metrics: Option<SocketAddr>,
    /// The first datagram port.
    pub(super) port: Option<SocketAddr>,
    pub(super) is_open: bool,
    pub(super) has_tls: bool,
}

impl Exposure {
    pub(super) fn warnings(self) -> impl Iterator<Item = &'static str> {
        let Self { listener, resp, metrics, port, is_open, has_tls } = self;
        let is_far = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        let remarks = [
            (is_open, "this server is open: on loopback, its own user and root need no token"),
            (
                is_open && port.is_some_and(is_far),
                "its datagram ports are beyond loopback, but answer only clients that have a key, \
                 and those are given out on loopback",
            ),
            (
                !has_tls && (is_far(listener) || resp.is_some_and(is_far)),
                "this server listens beyond loopback without TLS, so tokens and data cross the \
                 network in the clear; give it --tls-cert and --tls-key",
            ),
            (
                !has_tls && is_far(listener) && port.is_some(),
                "so do the keys of its datagram channels, which whoever sees them can read and forge",
            ),
            (
                is_far(listener) && port.is_some_and(|port| !is_far(port)),
                "the datagram ports are on loopback, so other hosts' clients stay on TCP",
            ),
            (
                metrics.is_some_and(is_far),
                "the metrics port has no TLS, so its token and the names that it shows cross the \
                 network in the clear",
            ),
        ];
        remarks.into_iter().filter_map(|(is_so, remark)| is_so.then_some(remark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operator_is_told_what_a_channel_exposes() {
        let (near, far) = ("127.0.0.1:1", "192.0.2.1:1");
        for (listener, port, is_open, has_tls, expected) in [
            (near, near, true, false, &["is open"][..]),
            (near, far, true, false, &["is open", "given out on loopback"]),
            (near, far, false, false, &[]),
            (far, far, false, false, &["without TLS", "keys of its datagram channels"]),
            (far, far, false, true, &[]),
            (far, near, false, true, &["stay on TCP"]),
        ] {
            let (listener, port) = (listener.parse().unwrap(), port.parse().ok());
            let exposure = Exposure { listener, resp: None, metrics: None, port, is_open, has_tls };
            let said: Vec<_> = exposure.warnings().collect();
            assert_eq!(said.len(), expected.len(), "{said:?}");
            assert!(said.iter().zip(expected).all(|(line, part)| line.contains(part)), "{said:?}");
        }
    }

    #[test]
    fn the_other_listeners_count_too() {
        let (listener, far) = ("127.0.0.1:1".parse().unwrap(), "192.0.2.1:1".parse().ok());
        let exposure = Exposure {
            listener,
            resp: far,
            metrics: far,
            port: None,
            is_open: false,
            has_tls: false,
        };
        let said: Vec<_> = exposure.warnings().collect();
        assert!(
            matches!(said[..], [one, other] if one.contains("TLS") && other.contains("metrics"))
        );
    }
}
