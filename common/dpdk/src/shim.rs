//! What shim.c and DPDK export. A negative result is an errno.

use std::ffi::{c_char, c_int, c_void};

/// The most frames that one call receives or sends, as in shim.c.
pub(crate) const BURST_LEN: usize = 32;
/// The descriptors that shim.c asks for in each ring.
pub(crate) const RING_LEN: u32 = 1024;

#[repr(C)]
pub(crate) struct Facts {
    pub(crate) driver: *const c_char,
    pub(crate) arguments: *const c_char,
    pub(crate) queues_max: u16,
    pub(crate) mtu_max: u16,
    pub(crate) fills_checksums: bool,
}

#[repr(C)]
pub(crate) struct Buffer {
    pub(crate) mbuf: *mut c_void,
    pub(crate) bytes: *mut u8,
    pub(crate) len: u16,
    pub(crate) is_offloaded: bool,
}

unsafe extern "C" {
    pub(crate) fn splinter_eal_start(count: c_int, arguments: *mut *mut c_char) -> c_int;
    pub(crate) fn splinter_describe(device: u16, facts: *mut Facts) -> c_int;
    pub(crate) fn splinter_pool_create(
        device: u16,
        count: u32,
        cache_len: u32,
        room: u16,
        pool: *mut *mut c_void,
    ) -> c_int;
    pub(crate) fn splinter_isolate(device: u16) -> c_int;
    pub(crate) fn splinter_configure(device: u16, queues: u16, mtu: u16) -> c_int;
    pub(crate) fn splinter_set_up_queues(device: u16, queues: u16, pool: *mut c_void) -> c_int;
    pub(crate) fn splinter_link_is_up(device: u16) -> bool;
    pub(crate) fn splinter_steer(device: u16, ip: u32, udp_port: u16, queue: u16) -> *mut c_void;
    pub(crate) fn splinter_unsteer(device: u16, flow: *mut c_void);
    pub(crate) fn splinter_receive(
        device: u16,
        queue: u16,
        buffers: *mut Buffer,
        polls: u32,
    ) -> u16;
    pub(crate) fn splinter_allocate(pool: *mut c_void, len: u16, buffer: *mut Buffer) -> bool;
    pub(crate) fn splinter_free(mbuf: *mut c_void);
    pub(crate) fn splinter_send(device: u16, queue: u16, buffers: *const Buffer, count: u16);

    pub(crate) fn rte_eth_dev_start(device: u16) -> c_int;
    pub(crate) fn rte_eth_dev_stop(device: u16) -> c_int;
    pub(crate) fn rte_eth_dev_close(device: u16) -> c_int;
    pub(crate) fn rte_eth_macaddr_get(device: u16, address: *mut [u8; 6]) -> c_int;
    pub(crate) fn rte_mempool_free(pool: *mut c_void);
    pub(crate) fn rte_thread_register() -> c_int;
    pub(crate) fn rte_thread_unregister();
}
