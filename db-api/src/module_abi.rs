//! What differs from the [C ABI](crate::abi) in a WebAssembly module. `docs/wasm.md` describes it all.
//!
//! A module cannot see its host's memory. A function that has bytes for it gives their length, and
//! the module has them copied with `take`.

/// The newest version of this ABI.
pub const VERSION: u32 = 1;

/// The name under which a module imports its host's functions.
pub const IMPORTS: &str = "splinter";

/// The name under which it exports its memory.
pub const MEMORY: &str = "memory";

/// Set in the length of a table's name if the table must be ordered.
pub const ORDERED: u32 = 1 << 31;

/// `get`: the key has no value. A value's length is 0 or more, and anything less than this is a handle.
pub const ABSENT: i32 = -1;
