//! Models, for loom, of the epochs and the locks that the store uses.

pub(crate) mod epoch;
pub(crate) mod waiting;
