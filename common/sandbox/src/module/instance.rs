//! One instance of a module: running a call in it, and putting it back as it began.

use std::ptr;

use splinter_api::abi::{ENTRY_SYMBOL, Range};
use splinter_api::module_abi::MEMORY;
use splinter_wire::{ErrorKind, Limit};
use wasmtime::{Global, Memory, ResourceLimiter, Store, Trap, TypedFunc, UpdateDeadline, Val};

use super::compiler::Compiled;
use super::outline::Outline;
use super::system::{Pages, watching};
use crate::fault::Fault;
use crate::guard::{self, Guard};
use crate::state::Running;

const WASM_PAGE_BYTES: usize = 64 << 10;

/// About what the engine and the kernel keep for an instance.
const OVERHEAD_BYTES: usize = 32 << 10;

/// An instance that has been written to beyond this is dropped after its call.
const KEPT_BYTES_MAX: usize = 8 << 20;

/// It is also dropped after so much has been put back, so that one large call does not slow all later ones.
const RENEW_AFTER_BYTES: usize = 256 << 20;
const ALWAYS_OPEN_BYTES: usize = 32 << 10;

/// One instruction can fill all that the memory has grown by, so beyond this a call needs a background thread.
const FOREGROUND_GROWTH_MAX: usize = 4 << 20;

const NO_MEMORY: Fault = Fault::Misbehaved(ErrorKind::Limit, "could not grow its memory");

/// What the imports of an instance work with.
pub(super) struct Exchange {
    /// It is set while the module runs.
    pub(super) call: *mut Running<'static>,
    pub(super) memory: Option<Memory>,
    /// Why an import has ended the call.
    pub(super) fault: Option<Fault>,
    pub(super) attempt: AttemptState,
}

// SAFETY: the call is used only by the thread that runs it, and the ranges are the call's own.
unsafe impl Send for Exchange {}

/// The host's part of a call, which goes with it from instance to instance.
pub(super) struct AttemptState {
    /// What `take` copies. Like those in `taken`, it stays in place until the attempt ends.
    pub(super) offered: Range,
    pub(super) taken: Vec<Range>,
    pub(super) has_succeeded: bool,
    memory_bytes_max: usize,
    /// A call that grows beyond this starts again elsewhere.
    foreground_bytes_max: usize,
}

impl Default for AttemptState {
    fn default() -> Self {
        Self {
            offered: Range::of(&[]),
            taken: Vec::new(),
            has_succeeded: false,
            memory_bytes_max: usize::MAX,
            foreground_bytes_max: usize::MAX,
        }
    }
}

impl Exchange {
    /// Gives the error with which an import ends the call.
    #[cold]
    pub(super) fn end(&mut self, fault: Fault) -> wasmtime::Error {
        self.fault = Some(fault);
        Trap::Interrupt.into()
    }
}

impl ResourceLimiter for Exchange {
    fn memory_growing(
        &mut self,
        _: usize,
        bytes: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        match bytes {
            _ if bytes > self.attempt.memory_bytes_max => Err(self.end(Limit::HeapBytes.into())),
            _ if bytes > self.attempt.foreground_bytes_max => Err(self.end(Fault::Overran)),
            _ => Ok(true),
        }
    }

    /// Whether it grows must not depend on the machine.
    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> wasmtime::Result<()> {
        Err(self.end(NO_MEMORY))
    }

    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}

pub(crate) struct Instance {
    store: Store<Exchange>,
    entry: TypedFunc<(u32, u32, u32), u32>,
    memory: Memory,
    initial_bytes: usize,
    /// The mutable ones, each with its first value.
    globals: Vec<(Global, Val)>,
    stack_pointer: Option<Global>,
    pages: Pages,
    /// What it holds even if nothing is written.
    fixed_bytes: usize,
    /// How much has been put back.
    restored_bytes: usize,
}

/// All that a suspended call has changed in its instance.
pub(crate) struct Saved {
    attempt: AttemptState,
    globals: Vec<Val>,
    memory_bytes: usize,
    runs: Vec<(usize, Vec<u8>)>,
}

impl Instance {
    pub(super) fn new(Compiled { linked, outline }: &Compiled) -> wasmtime::Result<Self> {
        let exchange = Exchange {
            call: ptr::null_mut(),
            memory: None,
            fault: None,
            attempt: AttemptState::default(),
        };
        let mut store = Store::new(linked.module().engine(), exchange);
        store.limiter(|exchange| exchange);
        store.epoch_deadline_callback(|mut store| match guard::with(Guard::is_stopped) {
            true => Err(store.data_mut().end(Fault::Overran)),
            false => Ok(UpdateDeadline::Continue(1)),
        });
        let instance = linked.instantiate(&mut store)?;
        let memory = instance.get_memory(&mut store, MEMORY).expect("that was checked");
        store.data_mut().memory = Some(memory);
        let global = |name: &String| {
            let global = instance.get_global(&mut store, name).expect("that is its export");
            (global, global.get(&mut store))
        };
        let globals: Vec<_> = outline.globals.iter().map(global).collect();
        let (code, initial_bytes) =
            (linked.module().text().as_ptr_range(), memory.data_size(&store));
        // SAFETY: the store owns the memory, which never moves, and only this file writes to it.
        let pages = unsafe {
            Pages::new(memory.data_ptr(&store), initial_bytes, code.start.addr()..code.end.addr())
        }?;
        Ok(Self {
            entry: instance.get_typed_func(&mut store, ENTRY_SYMBOL)?,
            stack_pointer: instance.get_global(&mut store, "__stack_pointer"),
            fixed_bytes: OVERHEAD_BYTES + outline.image.len() + outline.context_bytes,
            restored_bytes: 0,
            store,
            memory,
            initial_bytes,
            globals,
            pages,
        })
    }

    fn grown_bytes(&self) -> usize {
        self.memory.data_size(&self.store) - self.initial_bytes
    }

    /// About how much memory it holds.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        let taken = self.store.data().attempt.taken.capacity() * size_of::<Range>();
        self.fixed_bytes + self.pages.open_bytes() + self.grown_bytes() + taken
    }

    #[inline]
    pub(super) fn begin(&mut self, arguments: Range, heap_bytes_max: usize, is_foreground: bool) {
        let attempt = &mut self.store.data_mut().attempt;
        attempt.taken.clear();
        (attempt.offered, attempt.has_succeeded) = (arguments, false);
        attempt.memory_bytes_max = self.initial_bytes + heap_bytes_max;
        attempt.foreground_bytes_max =
            if is_foreground { self.initial_bytes + FOREGROUND_GROWTH_MAX } else { usize::MAX };
    }

    /// Runs the call until it is suspended or ends, and gives what the entry returns.
    #[inline]
    pub(super) fn run(
        &mut self,
        call: &mut Running<'_>,
        position: (u32, u32, u32),
    ) -> Result<u32, Fault> {
        self.store.data_mut().call = ptr::from_mut(call).cast();
        let ran = watching(&self.pages, || self.entry.call(&mut self.store, position));
        match ran {
            Ok(_) if guard::with(Guard::is_stopped) => Err(Fault::Overran),
            Ok(task) if (task == 0) == self.store.data().attempt.has_succeeded => Ok(task),
            Ok(_) => Err(Fault::BrokeAbi),
            Err(error) => match self.store.data_mut().fault.take() {
                // The server may well have enough.
                Some(NO_MEMORY) if call.module.1.are_a_clients() => Err(Fault::Overran),
                fault => Err(fault.unwrap_or_else(|| self.explain(&error))),
            },
        }
    }

    #[cold]
    fn explain(&mut self, error: &wasmtime::Error) -> Fault {
        // Compilers keep a second stack at the start of the memory, and use 128 bytes below its pointer.
        let pointer = self.stack_pointer.and_then(|it| it.get(&mut self.store).i32());
        let misbehaved = |what| Fault::Misbehaved(ErrorKind::Panic, what);
        let overflowed =
            Fault::Misbehaved(ErrorKind::Limit, "went past the limit of a module's stack");
        match error.downcast_ref() {
            Some(Trap::StackOverflow) => overflowed,
            Some(Trap::MemoryOutOfBounds) if pointer.is_some_and(|it| it < 128) => overflowed,
            Some(Trap::MemoryOutOfBounds) => misbehaved("reached outside its memory"),
            Some(Trap::IntegerDivisionByZero) => misbehaved("divided by zero"),
            Some(Trap::IntegerOverflow | Trap::BadConversionToInteger) => {
                misbehaved("overflowed an integer")
            }
            Some(Trap::TableOutOfBounds | Trap::IndirectCallToNull | Trap::BadSignature) => {
                misbehaved("called through a bad function pointer")
            }
            _ => Fault::Trapped,
        }
    }

    pub(super) fn save(&mut self) -> Saved {
        let memory = self.memory.data(&self.store);
        let runs = self.pages.runs().chain(std::iter::once(self.initial_bytes..memory.len()));
        Saved {
            memory_bytes: memory.len(),
            runs: runs.map(|run| (run.start, memory[run].into())).collect(),
            globals: self.globals.iter().map(|(global, _)| global.get(&mut self.store)).collect(),
            attempt: std::mem::take(&mut self.store.data_mut().attempt),
        }
    }

    /// Takes up a call that was saved from another instance of the module.
    pub(super) fn restore(&mut self, saved: Saved) -> Result<(), String> {
        self.store.data_mut().attempt = saved.attempt;
        let pages = (saved.memory_bytes - self.initial_bytes) / WASM_PAGE_BYTES;
        let grown = self.memory.grow(&mut self.store, pages as u64);
        // It is not for the next call to be told.
        self.store.data_mut().fault = None;
        grown.map_err(|_| "there is no memory for it")?;
        for ((global, _), value) in self.globals.iter().zip(saved.globals) {
            global.set(&mut self.store, value).expect("it has its own type");
        }
        let memory = self.memory.data_mut(&mut self.store);
        let write = |(start, bytes): &(usize, Vec<u8>)| {
            memory[*start..][..bytes.len()].copy_from_slice(bytes)
        };
        watching(&self.pages, || saved.runs.iter().for_each(write));
        Ok(())
    }

    /// Puts it back as it began, and tells whether it is worth keeping and could be.
    #[inline]
    pub(super) fn reset(&mut self, Outline { image, image_start, .. }: &Outline) -> bool {
        let open_bytes = self.pages.open_bytes();
        // A memory cannot shrink.
        if !Pages::ARE_TRACKED || self.grown_bytes() > 0 || open_bytes > KEPT_BYTES_MAX {
            return false;
        }
        let memory = self.memory.data_mut(&mut self.store);
        for run in self.pages.runs() {
            let [start, end] =
                [*image_start, image_start + image.len()].map(|it| it.clamp(run.start, run.end));
            memory[run.start..start].fill(0);
            if start < end {
                memory[start..end].copy_from_slice(&image[start - image_start..end - image_start]);
            }
            memory[end..run.end].fill(0);
        }
        for (global, value) in &self.globals {
            global.set(&mut self.store, *value).expect("it has its own type");
        }
        self.restored_bytes += open_bytes;
        open_bytes <= ALWAYS_OPEN_BYTES || self.restored_bytes < RENEW_AFTER_BYTES
    }
}
