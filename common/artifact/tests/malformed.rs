//! Artifacts whose hash is right and whose contents are not.

use std::ops::Range;

use splinter_artifact::{Artifact, Error, breaking_changes};

const LENGTHS: Range<usize> = 8..20;
const HASH: Range<usize> = 20..52;
const SOURCE: &str = r#"{"name":"e","files":{"src/lib.rs":""}}"#;

fn manifest(shape: &str) -> String {
    let function = format!(
        r#"{{"name":"f","doc":"","parameters":[{{"name":"a","type":"A","shape":{shape}}}],"result_type":"A","result":{shape},"server_only":false,"read_only":true}}"#
    );
    format!(r#"{{"name":"e","abi":1,"target":"t","rustc":"1","functions":[{function}]}}"#)
}

/// Format 1, written without the crate and not yet hashed.
fn pack(manifest: &str) -> Vec<u8> {
    let sections = [manifest, "library", SOURCE];
    let lengths = sections.map(|section| (section.len() as u32).to_le_bytes());
    [b"SPLX\x01\0\0\0", lengths.as_flattened(), &[0; 32], sections.concat().as_bytes()].concat()
}

fn hash_and_parse(mut bytes: Vec<u8>) -> Result<Artifact, Error> {
    let hash = blake3::hash(&[&bytes[..HASH.start], &bytes[HASH.end..]].concat());
    bytes[HASH].copy_from_slice(hash.as_bytes());
    Artifact::parse(bytes)
}

fn sample() -> Vec<u8> {
    pack(&manifest(r#"{"kind":"list","item":{"kind":"integer","signed":true,"bits":64}}"#))
}

#[test]
fn format_1_is_written_and_read_as_pinned() {
    let read = hash_and_parse(sample()).unwrap();
    let written = Artifact::new(read.manifest().clone(), b"library", &read.source().unwrap());
    assert_eq!((written.bytes(), read.library()), (read.bytes(), &b"library"[..]));
}

#[test]
fn any_value_of_any_byte_is_read_or_refused() {
    let (original, mut read) = (hash_and_parse(sample()).unwrap(), 0);
    for place in LENGTHS.chain(HASH.end..original.bytes().len()) {
        for byte in 0..=u8::MAX {
            let mut bytes = original.bytes().to_vec();
            bytes[place] = byte;
            let Ok(changed) = hash_and_parse(bytes) else { continue };
            let (old, new) = (original.manifest(), changed.manifest());
            let breaks = [breaking_changes(old, new), breaking_changes(new, old)].concat();
            assert!(breaks.is_empty() || old != new);
            read += usize::from(changed.source().is_ok() && old != new);
        }
    }
    assert!(read > 100, "only {read} changed manifests were read");
}

#[test]
fn lengths_beyond_the_file_are_refused() {
    for start in LENGTHS.step_by(4) {
        let mut bytes = sample();
        bytes[start..start + 4].fill(0xff);
        assert!(matches!(hash_and_parse(bytes), Err(Error::Damaged(_))));
    }
}

#[test]
fn a_shape_nested_too_deeply_for_the_stack_is_refused() {
    let nested = |depth| {
        let opening = r#"{"kind":"option","some":"#.repeat(depth);
        pack(&manifest(&format!(r#"{opening}{{"kind":"unit"}}{}"#, "}".repeat(depth))))
    };
    assert!(hash_and_parse(nested(100)).is_ok());
    assert!(matches!(hash_and_parse(nested(100_000)), Err(Error::Damaged(_))));
}
