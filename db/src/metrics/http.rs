//! As much HTTP as probes and scrapers need: one `GET` or `HEAD` for each connection.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use splinter_net::tcp::TcpLink;
use splinter_net::{Carrier, Link};

use super::response::Response;
use super::{Access, Subject, respond};
use crate::listeners::Listener;

/// One more closes the oldest, so clients that stall cannot keep a probe out.
const CONNECTIONS_MAX: usize = 64;
const HEAD_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 100;
const WAIT_MAX: Duration = Duration::from_secs(10);

/// How often it looks for stalled connections, or tries again to accept one.
const RECHECK: Duration = Duration::from_millis(500);

struct Exchange {
    link: TcpLink,
    began: Instant,
    head: Vec<u8>,
    /// The response once there is one, and how much of it has left.
    response: Option<(Vec<u8>, usize)>,
}

impl Exchange {
    /// Goes on until the response has been sent, or the link would block.
    fn advance(&mut self, access: &Access, subject: &Subject) -> io::Result<()> {
        loop {
            match &mut self.response {
                Some((bytes, sent)) if *sent == bytes.len() => return Ok(()),
                Some((bytes, sent)) => *sent += self.link.send(&bytes[*sent..])?,
                None => {
                    let mut buffer = [0; 4096];
                    match self.link.receive(&mut buffer)?.len {
                        0 => return Err(ErrorKind::UnexpectedEof.into()),
                        len => self.head.extend_from_slice(&buffer[..len]),
                    }
                    self.response = self.answer(access, subject).map(|bytes| (bytes, 0));
                }
            }
        }
    }

    /// The response to the request, once its head is whole.
    fn answer(&self, access: &Access, subject: &Subject) -> Option<Vec<u8>> {
        let head = &self.head;
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        let response = match (request.parse(head), request.method, request.path) {
            (Ok(status), ..) if status.is_partial() && head.len() < HEAD_BYTES_MAX => return None,
            (Ok(status), ..) if status.is_partial() => {
                Response::line("431 Request Header Fields Too Large", "the request is too long")
            }
            (Ok(_), Some("GET" | "HEAD"), Some(target)) => {
                let path = target.split_once('?').map_or(target, |(path, _)| path);
                let detail = access.detail(request.headers, self.link.is_other_user());
                match access.check_host(request.headers) {
                    Ok(()) => respond(path, detail, subject.get().map(Arc::as_ref)),
                    Err(refusal) => refusal,
                }
            }
            (Ok(_), ..) => Response::line("405 Method Not Allowed", "use GET"),
            (Err(error), ..) => Response::line("400 Bad Request", &error.to_string()),
        };
        Some(response.into_bytes(request.method != Some("HEAD")))
    }
}

/// Answers requests until the server stops.
pub(crate) fn serve(
    mut listener: Listener,
    access: &Access,
    subject: &Subject,
    is_stopping: &AtomicBool,
) {
    let (mut exchanges, mut last) = (BTreeMap::<usize, Exchange>::new(), 0);
    let mut is_drained = true;
    while !is_stopping.load(SeqCst) {
        let mut ready = Vec::new();
        let wait = (!exchanges.is_empty() || !is_drained).then_some(RECHECK);
        listener.carrier.poll(wait, &mut |number, _| ready.push(number));
        for number in ready {
            let advanced = exchanges.get_mut(&number).map(|it| it.advance(access, subject));
            if !matches!(advanced, Some(Err(error)) if error.kind() == ErrorKind::WouldBlock) {
                exchanges.remove(&number);
            }
        }
        exchanges.retain(|_, exchange| exchange.began.elapsed() < WAIT_MAX);
        // Those that it accepts get a turn before any of them is the oldest.
        is_drained = (0..CONNECTIONS_MAX / 2).any(|_| {
            let link = match listener.accept_one() {
                Ok(Some(link)) => link,
                Ok(None) => return false,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            };
            if exchanges.len() == CONNECTIONS_MAX {
                exchanges.pop_first();
            }
            last += 1;
            if listener.carrier.attach(last, &link).is_ok() {
                let began = Instant::now();
                exchanges.insert(last, Exchange { link, began, head: Vec::new(), response: None });
            }
            false
        });
    }
}
