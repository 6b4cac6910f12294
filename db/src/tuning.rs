//! Copies of the live settings that workers read for each call, and so without a lock.

use crate::profile::Gauge;
use crate::settings::{Key, Settings};

#[derive(Default)]
pub(crate) struct Tuning {
    k_bits: Gauge,
    batch: Gauge,
    pushes_back: Gauge,
    ships_reads: Gauge,
    slow_call_ns: Gauge,
}

impl Tuning {
    pub(crate) fn follow(&self, settings: &Settings) {
        self.k_bits.set(settings.get(Key::OverloadK).to_bits());
        self.batch.set(settings.get(Key::BatchSize) as u64);
        self.pushes_back.set(settings.get(Key::Pushback) as u64);
        self.ships_reads.set(settings.get(Key::ShipReads) as u64);
        self.slow_call_ns.set(match settings.get(Key::SlowCallMs) as u64 {
            0 => u64::MAX,
            ms => ms * 1_000_000,
        });
    }

    /// The overload parameter.
    #[inline]
    pub(crate) fn k(&self) -> f64 {
        f64::from_bits(self.k_bits.get())
    }

    /// B: the most new calls that a worker takes at once.
    #[inline]
    pub(crate) fn batch(&self) -> usize {
        self.batch.get() as usize
    }

    #[inline]
    pub(crate) fn pushes_back(&self) -> bool {
        self.pushes_back.get() != 0
    }

    #[inline]
    pub(crate) fn slow_call_ns(&self) -> u64 {
        self.slow_call_ns.get()
    }

    pub(crate) fn ships_reads(&self) -> bool {
        self.ships_reads.get() != 0
    }
}
