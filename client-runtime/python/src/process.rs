//! Surviving a fork, and the interpreter's exit.

use std::{hint, mem, process, thread};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A value that exists only in the process that made it. A child shares the sockets behind it with its
/// parent and has none of the threads, so there it is neither used nor dropped.
pub(crate) struct PerProcess<T> {
    process: u32,
    value: Option<T>,
}

impl<T> PerProcess<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { process: process::id(), value: Some(value) }
    }

    pub(crate) fn get(&mut self) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.process == process::id())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            mem::forget(self.value.take());
        }
    }
}

/// Has every later fork wait until the clients' threads hold no lock.
pub(crate) fn prepare_for_forks() {
    #[cfg(unix)]
    {
        use std::os::fd::AsRawFd;

        use splinter_client::forks::{disown_sockets, pause, resume};

        extern "C" fn resume_in_child() {
            // SAFETY: in a child, the clients that own these are neither used nor dropped.
            disown_sockets(|socket| _ = unsafe { libc::close(socket.as_raw_fd()) });
            resume();
        }

        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: Python never unloads a module, so the handlers stay where they are.
        REGISTERED.call_once(|| unsafe {
            libc::pthread_atfork(Some(pause), Some(resume), Some(resume_in_child));
        });
    }
}

/// Calls a function that is written in Python.
///
/// Before 3.14, an interpreter that is exiting ends a daemon thread by unwinding it from wherever it
/// next wants the GIL. That would abort the process at our frames, so such a thread stops here.
pub(crate) fn call_python<'py>(
    function: &Bound<'py, PyAny>,
    arguments: Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Object = *mut ffi::PyObject;
    type Declared = unsafe extern "C" fn(Object, Object) -> Object;
    type Unwinding = unsafe extern "C-unwind" fn(Object, Object) -> Object;
    struct Stop;

    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }

    // SAFETY: the two types differ only in whether they may unwind, both objects are alive, and the
    // result is a new reference or null.
    unsafe {
        let call = hint::black_box(mem::transmute::<Declared, Unwinding>(ffi::PyObject_CallObject));
        let stop = Stop;
        let result = call(function.as_ptr(), arguments.as_ptr());
        mem::forget(stop);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}
