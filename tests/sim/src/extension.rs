//! The functions that the models call.

use std::sync::{Arc, LazyLock};

use splinter_artifact::Artifact;
use splinter_sandbox::Library;

/// The extension `sim`.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sim.splinter"));

/// Keeps the extension loaded, which spares each start of a server the system's loader.
pub(crate) static LIBRARY: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let artifact = Artifact::parse(EXTENSION.to_vec()).expect("the build made an artifact");
    Library::load(artifact).expect("it was built for this machine")
});
