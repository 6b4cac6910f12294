//! A TCP proxy whose connections a test can cut, or whose bytes it can see and change.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

/// Which way bytes are going.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    Requests,
    Replies,
}

type Edit = Box<dyn Fn(Flow, &mut [u8]) + Send + Sync>;

#[derive(Default)]
struct Shared {
    edit: Option<Edit>,
    is_doomed: [AtomicBool; 2],
    cuts: AtomicU64,
    is_closed: AtomicBool,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub(crate) fn to(server: &str) -> Self {
        Self::start(server, Shared::default())
    }

    /// One that gives `edit` the bytes of each read before it passes them on.
    pub(crate) fn editing(
        server: &str,
        edit: impl Fn(Flow, &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        Self::start(server, Shared { edit: Some(Box::new(edit)), ..Shared::default() })
    }

    fn start(server: &str, shared: Shared) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::new(shared) };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst))
            {
                let Ok(far) = TcpStream::connect(&server) else { continue };
                let (near, far) = (Arc::new(near), Arc::new(far));
                for (from, to, flow) in
                    [(&near, &far, Flow::Requests), (&far, &near, Flow::Replies)]
                {
                    let (from, to, shared) = (from.clone(), to.clone(), shared.clone());
                    thread::spawn(move || pass_on(&from, &to, flow, &shared));
                }
            }
        });
        proxy
    }

    /// Cuts a connection in the middle of the next bytes that go this way.
    pub(crate) fn cut_next(&self, flow: Flow) {
        self.shared.is_doomed[flow as usize].store(true, SeqCst);
    }

    /// How many connections it has cut.
    pub(crate) fn cuts(&self) -> u64 {
        self.shared.cuts.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        // This wakes the listener.
        drop(TcpStream::connect(self.address));
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, flow: Flow, shared: &Shared) {
    drop(to.set_nodelay(true));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        shared.edit.iter().for_each(|edit| edit(flow, &mut buffer[..len]));
        if shared.is_doomed[flow as usize].swap(false, SeqCst) {
            drop(to.write_all(&buffer[..len / 2]));
            shared.cuts.fetch_add(1, SeqCst);
            break;
        }
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    // Either end may be gone already.
    drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
}
