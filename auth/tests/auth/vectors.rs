//! Known answers from Openwall, PyCA, jBCrypt and P. Favre-Bulle.

use std::path::Path;

use splinter_auth::CODE_BAD_HASH;

use crate::{Store, assert_refused, case};

#[test]
#[ignore = "needs SPLINTER_TEST_DATA, a folder with bcrypt/vectors.tsv"]
fn the_published_vectors_verify_in_every_placement() {
    let data = std::env::var_os("SPLINTER_TEST_DATA").expect("SPLINTER_TEST_DATA is not set");
    let text = std::fs::read_to_string(Path::new(&data).join("bcrypt/vectors.tsv")).unwrap();
    let (store, mut verified) = (Store::new(), 0);
    for row in text.lines().skip(1) {
        let [_, password, hash, _, _, _, note] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not a vector: {row}");
        };
        if note.contains("2x-legacy") {
            assert_refused(store.import("user", hash), CODE_BAD_HASH, "not bcrypt");
            continue;
        }
        store.import("user", hash).unwrap();
        let matches = !note.contains("2a-openwall-only") && !note.contains("has-NUL");
        let password = hex::decode(password).unwrap();
        let wrong = [b"?", &password[..]].concat();
        store.assert_everywhere(&[case("user", password, matches), case("user", wrong, false)]);
        verified += usize::from(matches);
    }
    assert_eq!(verified, 62);
}
