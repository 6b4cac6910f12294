//! Any artifact is read or refused, and one that is read can be shown, compared and packed again.
//!
//! The pieces are the manifest, the library and the source.

#![no_main]

use splinter_artifact::{Artifact, FORMAT, Signature, breaking_changes, python_stubs, values};
use splinter_fuzz::{Damage, pieces};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((harm, input)) = Damage::take(input) else { return };
    let [manifest, library, source] = pieces(input)[..] else { return };
    let lengths = [manifest, library, source].map(|piece| (piece.len() as u32).to_le_bytes());
    // The harm comes before the hash, so that wrong lengths get past it.
    let head = harm.done_to(&[b"SPLX", &FORMAT.to_le_bytes(), lengths.as_flattened()].concat());
    let body = [manifest, library, source].concat();
    let hash = blake3::hash(&[&head[..], &body].concat());
    let Ok(artifact) = Artifact::parse([&head[..], hash.as_bytes(), &body].concat()) else {
        return;
    };
    let manifest = artifact.manifest();
    assert!(manifest.functions.iter().all(|it| it.to_string().starts_with(&it.name)));
    let mut reversed = manifest.clone();
    reversed.functions.reverse();
    std::hint::black_box(breaking_changes(manifest, &reversed));
    // A module's manifest comes from a stranger, and the Redis port converts arguments by it.
    if manifest.check().is_ok() {
        let convert = |it: &Signature| values::convert_json(&it.parameters, library).is_ok();
        std::hint::black_box((manifest.functions.iter().all(convert), python_stubs(manifest)));
    }
    let Ok(source) = artifact.source() else { return };
    let packed = Artifact::new(manifest.clone(), artifact.library(), &source);
    let again = Artifact::parse(packed.bytes().to_vec()).unwrap();
    assert_eq!((again.manifest(), again.library()), (manifest, artifact.library()));
    assert_eq!(again.source().unwrap(), source);
});
