//! A module's idle instances, and the process's bounds on all instances.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::compiler::Compiled;
use super::instance::Instance;
use super::system::Pages;

/// With so many instances, a call that is suspended gives its own back. Each takes up to eight mappings.
/// Where pages are not tracked, the system may count all of an instance's memory.
const INSTANCES_MAX: usize = if Pages::ARE_TRACKED { 2048 } else { 256 };

/// Idle instances are dropped while all together are beyond either of these.
const KEPT_MAX: usize = 1792;
const KEPT_BYTES_MAX: usize = 256 << 20;

/// A call that keeps an instance of up to this size leaves it counted, which spares it the shared counters.
const SMALL_BYTES_MAX: usize = KEPT_BYTES_MAX / INSTANCES_MAX * 3 / 4;

/// Threads mostly keep to lists of their own, so that an instance stays in one core's cache.
const LISTS: usize = 8;

static COUNT: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Every pool, in the order in which they are next asked to drop an instance.
static POOLS: Mutex<VecDeque<Weak<Pool>>> = Mutex::new(VecDeque::new());

thread_local! {
    static LIST: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % LISTS
    };
}

pub(super) struct Pool {
    compiled: Compiled,
    #[expect(clippy::vec_box, reason = "an instance is large, and moves at every call")]
    idle: [CachePadded<Mutex<Vec<Box<Counted>>>>; LISTS],
}

/// An instance, and the bytes for which it was last counted.
struct Counted(Instance, usize);

impl Drop for Counted {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
        BYTES.fetch_sub(self.1, Relaxed);
    }
}

/// An instance that is put back as it began, and returned to its pool, when this is dropped.
pub(crate) struct Lent(Option<Box<Counted>>, Arc<Pool>);

/// Whether a suspended call may keep its instance.
pub(super) fn has_plenty() -> bool {
    COUNT.load(Relaxed) < INSTANCES_MAX
}

impl Pool {
    pub(super) fn new(compiled: Compiled) -> Arc<Self> {
        let (pool, mut pools) =
            (Arc::new(Self { compiled, idle: Default::default() }), POOLS.lock());
        pools.retain(|it| it.strong_count() > 0);
        pools.push_back(Arc::downgrade(&pool));
        pool
    }

    #[inline]
    fn take_idle(&self) -> Option<Box<Counted>> {
        let own = LIST.with(|it| *it);
        (0..LISTS).find_map(|list| self.idle[(own + list) % LISTS].lock().pop())
    }

    #[inline]
    pub(super) fn lend(self: &Arc<Self>) -> Result<Lent, String> {
        Ok(Lent(Some(self.take_idle().map_or_else(|| self.create(), Ok)?), self.clone()))
    }

    #[cold]
    fn create(&self) -> Result<Box<Counted>, String> {
        trim();
        let instance = Instance::new(&self.compiled).map_err(|error| format!("{error:#}"))?;
        COUNT.fetch_add(1, Relaxed);
        Ok(Box::new(Counted(instance, 0)))
    }
}

/// Drops idle instances of one pool after another, while there are too many. It asks only so many, and
/// takes a module's last instance only for the sake of memory, since making another takes long.
#[cold]
fn trim() {
    let is_large = || BYTES.load(Relaxed) > KEPT_BYTES_MAX;
    for asked in (0..128).take_while(|_| COUNT.load(Relaxed) > KEPT_MAX || is_large()) {
        let mut pools = POOLS.lock();
        let Some(next) = pools.pop_front() else { return };
        let Some(pool) = next.upgrade() else { continue };
        pools.push_back(next);
        let has_spares = pool.idle.iter().map(|list| list.lock().len()).sum::<usize>() > 1;
        let may_take_last = asked >= 64 && (is_large() || pools.len() > KEPT_MAX);
        drop(pools);
        if has_spares || may_take_last {
            drop(pool.take_idle());
        }
    }
}

impl Lent {
    /// Has a large instance count against the call that keeps it, and not against those that are idle.
    #[inline]
    pub(super) fn count_as_calls(&mut self) {
        let counted = self.0.as_mut().expect("it has not been dropped");
        if counted.1 > SMALL_BYTES_MAX {
            BYTES.fetch_sub(std::mem::take(&mut counted.1), Relaxed);
        }
    }
}

impl Drop for Lent {
    #[inline]
    fn drop(&mut self) {
        let Self(counted, pool) = self;
        let mut counted = counted.take().expect("it is dropped once");
        if !counted.0.reset(&pool.compiled.outline) {
            return;
        }
        let bytes = counted.0.bytes();
        let growth = bytes.wrapping_sub(std::mem::replace(&mut counted.1, bytes));
        let total =
            if growth == 0 { 0 } else { BYTES.fetch_add(growth, Relaxed).wrapping_add(growth) };
        if total > KEPT_BYTES_MAX {
            trim();
            if BYTES.load(Relaxed) > KEPT_BYTES_MAX {
                return;
            }
        }
        pool.idle[LIST.with(|it| *it)].lock().push(counted);
    }
}

impl Deref for Lent {
    type Target = Instance;

    #[inline]
    fn deref(&self) -> &Instance {
        &self.0.as_ref().expect("it has not been dropped").0
    }
}

impl DerefMut for Lent {
    #[inline]
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.0.as_mut().expect("it has not been dropped").0
    }
}
