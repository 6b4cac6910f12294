//! Waking an event loop from the client's threads: one byte on a socket, for any number of operations.

use std::io::Write;
use std::net::TcpStream;
#[cfg(unix)]
use std::os::fd::{FromRawFd, RawFd as RawSocket};
#[cfg(windows)]
use std::os::windows::io::{FromRawSocket, RawSocket};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

struct Ready {
    numbers: Mutex<Vec<u64>>,
    /// Any stream socket. Unlike a file, this type writes without raising `SIGPIPE`.
    socket: TcpStream,
}

struct Ring(Arc<Ready>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let Self(ready, number) = &*self;
        let mut numbers = ready.numbers.lock().expect("nothing panics with it");
        numbers.push(*number);
        if numbers.len() == 1 {
            drop(numbers);
            // If the socket is full the loop will wake anyway, and if it is closed there is no loop.
            _ = (&ready.socket).write(&[0]);
        }
    }
}

/// Collects the numbers of the operations that are worth polling again.
#[pyclass(frozen, module = "splinter_db._native")]
pub(crate) struct Bell(Arc<Ready>);

impl Bell {
    pub(crate) fn waker(&self, number: u64) -> Waker {
        Arc::new(Ring(self.0.clone(), number)).into()
    }
}

#[pymethods]
impl Bell {
    /// Takes over a Python socket that does not block.
    #[new]
    fn new(socket: &Bound<'_, PyAny>) -> PyResult<Self> {
        let raw: RawSocket = socket.call_method0("detach")?.extract()?;
        // SAFETY: Python has just given the socket up.
        let socket = unsafe {
            std::cfg_select! {
                unix => TcpStream::from_raw_fd(raw),
                windows => TcpStream::from_raw_socket(raw),
            }
        };
        Ok(Self(Arc::new(Ready { numbers: Mutex::default(), socket })))
    }

    /// The numbers so far. The next one rings again, so read the socket before this.
    fn take(&self) -> Vec<u64> {
        std::mem::take(&mut self.0.numbers.lock().expect("nothing panics with it"))
    }
}
