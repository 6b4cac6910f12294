//! YCSB's core workloads and the closed economy of YCSB+T, from their property files.
//!
//! ```text
//! file, -p ─▶ Properties ─▶ spec ─┬─▶ CoreWorkload    record, history, inserts, scans, audit
//!                                 └─▶ ClosedEconomy   both: chooser, keys, table
//! ```
//!
//! `docs/benchmarks.md` lists the properties and the checks.

mod audit;
mod chooser;
mod core_workload;
mod economy;
mod extension;
mod history;
mod inserts;
mod keys;
mod packed;
mod properties;
mod record;
mod scans;
mod spec;
mod table;
mod unused;
pub(crate) mod zipfian;

pub use self::core_workload::CoreWorkload;
pub use self::economy::ClosedEconomy;
pub use self::properties::{Properties, SpecError};
pub use self::spec::Access;
use self::spec::Class;

/// The workload that a file describes.
#[derive(Debug)]
pub enum Ycsb {
    /// Reads, scans, updates and inserts of records with several fields.
    Core(Box<CoreWorkload>),
    /// Reads of accounts, and transfers between them.
    ClosedEconomy(Box<ClosedEconomy>),
}

impl Ycsb {
    /// Makes the workload, and notes for the user on every property that is not followed as it is
    /// written.
    pub fn new(
        mut properties: Properties,
        access: Access,
    ) -> Result<(Self, Vec<String>), SpecError> {
        let workload = match spec::interpret(&mut properties, access)? {
            (spec, Class::Core(core)) => Self::Core(CoreWorkload::new(spec, core).into()),
            (spec, Class::ClosedEconomy { total_cash }) => {
                Self::ClosedEconomy(ClosedEconomy::new(spec, total_cash).into())
            }
        };
        Ok((workload, properties.notes))
    }
}

/// A file that came from YCSB itself.
#[cfg(test)]
fn real_input(name: &str) -> String {
    let folder = std::env::var_os("SPLINTER_TEST_DATA").expect("the variable is set");
    std::fs::read_to_string(std::path::Path::new(&folder).join("ycsb").join(name)).unwrap()
}
