//! One of DPDK's Ethernet devices with its pool of buffers, made safe to share between threads.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{io, ptr, slice, thread};

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use crate::eal::CACHED_THREADS_MAX;
use crate::frame::{Checksums, Hardware, Unfinished};
use crate::shim::{self, BURST_LEN, RING_LEN};
use crate::{Error, Options};

const CACHE_LEN: u32 = 64;
/// Buffers for the bursts that ports are reading, or have queued.
const SPARE_BUFFERS: u32 = 2048;
/// What a frame may have besides its IP packet: a header, a VLAN tag and a check sequence.
const FRAME_OVERHEAD: u16 = 22;

/// The devices in use. Its lock also guards DPDK's control functions, which are not thread-safe.
static IN_USE: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

pub(crate) type Burst = ArrayVec<Buffer, BURST_LEN>;

/// One frame in the pool's memory. It must be dropped before its device.
#[repr(transparent)]
pub(crate) struct Buffer(shim::Buffer);

// SAFETY: a buffer has one owner, and any thread may return it to its pool.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the shim gave this range of a buffer that we own, in memory that EAL mapped.
        unsafe { slice::from_raw_parts_mut(self.0.bytes, self.0.len.into()) }
    }

    /// Whether the device has checked the UDP checksum.
    pub(crate) fn is_checked(&self) -> bool {
        self.0.is_offloaded
    }

    pub(crate) fn leave_checksums_to_device(&mut self) {
        self.0.is_offloaded = true;
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: we own it, and its pool outlives it.
        unsafe { shim::splinter_free(self.0.mbuf) }
    }
}

/// A rule by which the device steers one UDP port to one queue.
pub(crate) struct Flow(*mut c_void);

// SAFETY: it is only a handle, used under `IN_USE`.
unsafe impl Send for Flow {}

/// DPDK allows one thread at a time on each side of a queue pair.
#[derive(Default)]
struct QueuePair {
    /// Releasing a mutex would wait for the driver's writes to reach its peer, before the frames
    /// could be read.
    is_receiving: CachePadded<AtomicBool>,
    sending: CachePadded<Mutex<()>>,
}

pub(crate) struct Ethdev {
    number: u16,
    pool: *mut c_void,
    queues: Box<[QueuePair]>,
    is_started: bool,
    /// A memif server has no link until its client comes.
    awaits_peer: bool,
    pub(crate) driver: String,
    pub(crate) hardware: Hardware,
    pub(crate) checksums: Checksums,
    pub(crate) unfinished: Unfinished,
    /// Whether what is sent on a queue arrives on the peer's queue of the same number.
    pub(crate) has_joined_queues: bool,
    /// Whether the kernel drives the port too. The device then gets only what is steered to it, and
    /// the kernel does ARP for both.
    pub(crate) is_shared: bool,
}

// SAFETY: pools are thread-safe, each queue has its locks, and the rest is done under `IN_USE`.
unsafe impl Send for Ethdev {}
// SAFETY: as above.
unsafe impl Sync for Ethdev {}

impl Ethdev {
    /// Starts a device. EAL must be running.
    pub(crate) fn start(options: &Options) -> Result<Self, Error> {
        let (mut device, queues_max) = Self::claim(options)?;
        device.configure(options, queues_max)?;
        device.set_up(options.mtu)?;
        if !device.awaits_peer {
            device.wait_for_link(options.link_wait)?;
        }
        // A memif client offers its peer no room on a queue until it has polled that queue.
        (0..device.queue_count()).for_each(|queue| device.receive(queue, &mut Burst::new(), 1));
        Ok(device)
    }

    /// The device, and the most queue pairs that it can have.
    fn claim(options: &Options) -> Result<(Self, u16), Error> {
        let (number, mut in_use) = (options.port, IN_USE.lock());
        let mut facts = MaybeUninit::uninit();
        // SAFETY: the shim checks the number, and on success fills `facts`, with two C strings.
        let (driver, arguments, facts) = unsafe {
            if shim::splinter_describe(number, facts.as_mut_ptr()) < 0 {
                return Err(Error::NoDevice(number));
            }
            let facts = facts.assume_init();
            let text = |text| CStr::from_ptr(text).to_string_lossy().into_owned();
            (text(facts.driver), text(facts.arguments), facts)
        };
        if options.mtu > facts.mtu_max {
            let (mtu, most) = (options.mtu, facts.mtu_max);
            return Err(Error::Options(format!("the MTU is {mtu}, but {driver} allows {most}")));
        }
        let is_shared = driver.contains("mlx4") || driver.contains("mlx5");
        if is_shared && let Err(cause) = UdpSocket::bind((options.ip, 0)) {
            let ip = options.ip;
            return Err(Error::Options(format!(
                "{driver} shares its port with the kernel, which must have the address {ip} too \
                 ({cause}); use the interface's address, or run `ip address add {ip}/{} dev NAME`",
                options.prefix_len
            )));
        }
        if !in_use.insert(number) {
            return Err(Error::InUse(number));
        }
        let is_memif = driver == "net_memif";
        let is_fed_by_kernel = matches!(&*driver, "net_af_packet" | "net_af_xdp");
        let device = Self {
            number,
            pool: ptr::null_mut(),
            queues: Box::default(),
            is_started: false,
            awaits_peer: is_memif && arguments.split(',').any(|pair| pair == "role=server"),
            driver,
            hardware: [0; 6],
            checksums: match facts.fills_checksums {
                true => Checksums::Offloaded,
                false if is_memif => Checksums::HeaderOnly,
                false => Checksums::Computed,
            },
            unfinished: if is_fed_by_kernel { Unfinished::Accept } else { Unfinished::Refuse },
            has_joined_queues: is_memif,
            is_shared,
        };
        Ok((device, facts.queues_max.max(1)))
    }

    fn check(&self, step: &'static str, result: c_int) -> Result<(), Error> {
        match result {
            0.. => Ok(()),
            _ => {
                let cause = io::Error::from_raw_os_error(-result);
                Err(Error::Setup { device: self.number, step, cause })
            }
        }
    }

    fn configure(&mut self, options: &Options, queues_max: u16) -> Result<(), Error> {
        let _control = IN_USE.lock();
        if self.is_shared {
            // SAFETY: the device is ours, and has not started.
            let isolated = unsafe { shim::splinter_isolate(self.number) };
            self.check("leave the kernel its traffic", isolated)?;
        }
        // SAFETY: as above. A device that refuses one configuration can be given another.
        let configure =
            |queues| unsafe { shim::splinter_configure(self.number, queues, options.mtu) };
        let mut queues = options.queues.min(queues_max);
        let mut result = configure(queues);
        // MANA and older vmxnet3 take only a power of two, and nothing but their refusal says so.
        if result < 0 && !queues.is_power_of_two() {
            queues = queues.next_power_of_two().min(1 << queues_max.ilog2());
            result = configure(queues);
        }
        self.queues = (0..queues).map(|_| QueuePair::default()).collect();
        self.check("be configured", result)
    }

    fn set_up(&mut self, mtu: u16) -> Result<(), Error> {
        let (device, queues) = (self.number, self.queues.len() as u16);
        // Cards count room in whole KiB. Memif keeps no buffers in its rings, and if ours are as
        // large as its own it takes 32 from the pool for a lone frame.
        let frame_len = mtu + FRAME_OVERHEAD;
        let (room, in_rings, start) = if self.has_joined_queues {
            (frame_len, 0, "start (a memif client needs its server, and a server a free path)")
        } else {
            (frame_len.next_multiple_of(1024).max(2048), 2 * RING_LEN * u32::from(queues), "start")
        };
        let count = in_rings + CACHED_THREADS_MAX * 2 * CACHE_LEN + SPARE_BUFFERS;
        let _control = IN_USE.lock();
        // SAFETY: the device is ours, each step follows the last one's success, and the pointers
        // are to our own fields.
        unsafe {
            let made = shim::splinter_pool_create(device, count, CACHE_LEN, room, &mut self.pool);
            self.check("get its buffers (-m and huge pages set DPDK's memory)", made)?;
            self.check(
                "set up its queues",
                shim::splinter_set_up_queues(device, queues, self.pool),
            )?;
            let read = shim::rte_eth_macaddr_get(device, &mut self.hardware);
            self.check("read its address", read)?;
            self.check(start, shim::rte_eth_dev_start(device))?;
        }
        self.is_started = true;
        Ok(())
    }

    fn wait_for_link(&self, waited: Duration) -> Result<(), Error> {
        let start = Instant::now();
        // SAFETY: the device has started, and no other thread has it yet.
        while !unsafe { shim::splinter_link_is_up(self.number) } {
            if start.elapsed() >= waited {
                return Err(Error::LinkDown { device: self.number, waited });
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    pub(crate) fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// Asks the device to steer a UDP port to a queue, which not every device can.
    pub(crate) fn steer(&self, ip: Ipv4Addr, udp_port: u16, queue: usize) -> Option<Flow> {
        // On a shared port, the same number at another address is the kernel's.
        let ip = if self.is_shared { ip.to_bits() } else { 0 };
        let _control = IN_USE.lock();
        // SAFETY: the device has started, and the driver checks the rule.
        let flow = unsafe { shim::splinter_steer(self.number, ip, udp_port, queue as u16) };
        (!flow.is_null()).then_some(Flow(flow))
    }

    pub(crate) fn unsteer(&self, flow: Flow) {
        let _control = IN_USE.lock();
        // SAFETY: `steer` made the rule, and it is given up here.
        unsafe { shim::splinter_unsteer(self.number, flow.0) }
    }

    /// Fills an empty burst from the first of `polls` polls of a queue that finds anything, unless
    /// another thread is reading that queue.
    #[inline]
    pub(crate) fn receive(&self, queue: usize, burst: &mut Burst, polls: u32) {
        let is_receiving = &self.queues[queue].is_receiving;
        if is_receiving.swap(true, Acquire) {
            return;
        }
        // SAFETY: the queue is ours for now, and the shim fills as many buffers as it says, for
        // which a burst has room.
        unsafe {
            let buffers = burst.as_mut_ptr().cast();
            burst.set_len(shim::splinter_receive(self.number, queue as u16, buffers, polls).into());
        }
        is_receiving.store(false, Release);
    }

    /// A buffer of `len` bytes, unless none is free or large enough.
    pub(crate) fn allocate(&self, len: usize) -> Option<Buffer> {
        let mut buffer = MaybeUninit::uninit();
        // SAFETY: the pool exists, and on success the shim fills `buffer`.
        unsafe {
            shim::splinter_allocate(self.pool, len.try_into().ok()?, buffer.as_mut_ptr())
                .then(|| Buffer(buffer.assume_init()))
        }
    }

    /// Empties a burst into a queue, and drops what finds no room.
    pub(crate) fn send(&self, queue: usize, burst: &mut Burst) {
        let _turn = self.queues[queue].sending.lock();
        // SAFETY: the queue is ours for now. The shim takes every buffer, so we forget them.
        unsafe {
            shim::splinter_send(
                self.number,
                queue as u16,
                burst.as_ptr().cast(),
                burst.len() as u16,
            );
            burst.set_len(0);
        }
    }
}

impl Drop for Ethdev {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        // SAFETY: no port is left, and so no buffer. The pool is freed only once the device cannot
        // use it. A device that never started stays open, so that it can be tried again.
        unsafe {
            if !self.is_started
                || shim::rte_eth_dev_stop(self.number) == 0
                    && shim::rte_eth_dev_close(self.number) == 0
            {
                shim::rte_mempool_free(self.pool);
            }
        }
        in_use.remove(&self.number);
    }
}
