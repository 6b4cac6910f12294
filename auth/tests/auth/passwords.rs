//! Adding, checking, changing and removing, and the passwords at bcrypt's edges.

use pollster::block_on;
use splinter_auth::*;
use splinter_client::{ErrorKind, Placement, Result};

use crate::{Store, assert_refused, case, hashes, reference_hash};

#[test]
fn a_user_is_added_changed_reset_and_removed_on_either_side() -> Result<()> {
    let store = Store::new();
    for placement in [Placement::Server, Placement::Client] {
        let auth = Auth::new(store.client.with_placement(placement)).with_cost(COST_MIN);
        block_on(async {
            assert!(auth.add("ada", "one").await? && !auth.add("ada", "two").await?);
            assert!(auth.check("ada", "one").await? && !auth.check("Ada", "one").await?);
            assert!(!auth.change("ada", "two", "three").await?);
            assert!(auth.change("ada", "one", "two").await?);
            assert!(auth.check("ada", "two").await? && !auth.check("ada", "one").await?);
            assert!(auth.reset("ada", "three").await? && auth.check("ada", "three").await?);
            assert!(!auth.reset("bob", "x").await? && !auth.change("bob", "", "x").await?);
            assert_eq!(auth.count().await?, 1);
            assert!(auth.remove("ada").await? && !auth.remove("ada").await?);
            assert!(!auth.check("ada", "three").await?);
            assert_eq!(auth.count().await?, 0);
            Result::Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn hashes_of_every_length_agree_with_the_bcrypt_crate_both_ways() {
    let store = Store::new();
    let password = |len: u8| (0..len).map(|at| at.wrapping_mul(len) | 1).collect::<Vec<_>>();
    for len in 1..=72 {
        assert!(block_on(store.auth.add(&len.to_string(), password(len))).unwrap());
        store.import("theirs", &reference_hash(password(len), 4)).unwrap();
        assert!(block_on(store.auth.check("theirs", password(len))).unwrap(), "{len}");
    }
    let hashes = block_on(store.auth.export()).unwrap();
    for len in 1..=72 {
        assert!(bcrypt::verify(password(len), &hashes[&len.to_string()]).unwrap(), "{len}");
    }
}

#[test]
fn each_hash_has_a_salt_of_its_own_and_the_cost_asked_for() {
    let store = Store::new();
    block_on(store.auth.add("ada", "same")).unwrap();
    block_on(store.auth.add("bob", "same")).unwrap();
    block_on(Auth::new(store.client.clone()).add("eve", "same")).unwrap();
    let hashes = block_on(store.auth.export()).unwrap();
    assert_ne!(hashes["ada"], hashes["bob"]);
    assert_eq!((&hashes["ada"][..7], &hashes["eve"][..7]), ("$2y$04$", "$2y$10$"));
}

#[test]
fn a_new_password_is_refused_and_never_cut() {
    let Store { auth, server: _server, .. } = Store::new();
    block_on(auth.add("ada", "old")).unwrap();
    let long_in_bytes = "é".repeat(37);
    for (password, words) in [
        (&b""[..], "empty"),
        (&[b'x'; 73], "72 bytes"),
        (long_in_bytes.as_bytes(), "72 bytes"),
        (b"\0", "NUL"),
        (b"a\0b", "NUL"),
    ] {
        assert_refused(block_on(auth.add("bob", password)), CODE_BAD_PASSWORD, words);
        assert_refused(block_on(auth.change("ada", "old", password)), CODE_BAD_PASSWORD, words);
        assert_refused(block_on(auth.reset("ada", password)), CODE_BAD_PASSWORD, words);
    }
    assert!(block_on(auth.check("ada", "old")).unwrap());
    assert_eq!(block_on(auth.count()), Ok(1));
}

#[test]
fn passwords_of_71_72_and_73_bytes_differ_unless_the_hash_was_imported() {
    let (store, x) = (Store::new(), |len| "x".repeat(len));
    block_on(store.auth.add("71", x(71))).unwrap();
    block_on(store.auth.add("72", x(72))).unwrap();
    store.import("cut", &reference_hash(x(73), 4)).unwrap();
    // Importing an export must not make the store forget what it knew.
    store.import("72", &block_on(store.auth.export()).unwrap()["72"]).unwrap();
    let mut cases = Vec::new();
    for len in 70..=73 {
        cases.push(case("71", x(len), len == 71));
        cases.push(case("72", x(len), len == 72));
        cases.push(case("cut", x(len), len >= 72));
    }
    store.assert_everywhere(&cases);
}

#[test]
fn a_password_with_a_nul_matches_nothing_not_even_the_empty_one() {
    let store = Store::new();
    let (empty, short) = (reference_hash("", 4), reference_hash("ab", 4));
    assert!(bcrypt::verify("\0", &empty).unwrap() && bcrypt::verify("ab\0ab", &short).unwrap());
    store.import("empty", &empty).unwrap();
    store.import("short", &short).unwrap();
    store.assert_everywhere(&[
        case("empty", "", true),
        case("empty", "\0", false),
        case("empty", [0; 72], false),
        case("short", "ab", true),
        case("short", "ab\0", false),
        case("short", "ab\0ab", false),
        case("short", "", false),
    ]);
}

#[test]
fn a_name_that_htpasswd_cannot_hold_is_refused_and_is_nobody() {
    let store = Store::new();
    let names = ["", "a:b", "a\nb", "#a", " a", "a ", "\u{feff}a", &"n".repeat(256)];
    for name in names.into_iter().chain([&*"n".repeat(5_000)]) {
        assert_refused(block_on(store.auth.add(name, "x")), CODE_BAD_USER, "name");
        assert_refused(store.import(name, &reference_hash("x", 4)), CODE_BAD_USER, "name");
        assert_eq!(block_on(store.auth.check(name, "x")), Ok(false));
    }
    for name in ["Zoë d'Arc", "a#b@example.com", &"n".repeat(255)] {
        assert_eq!(block_on(store.auth.add(name, "x")), Ok(true));
    }
}

#[test]
fn a_cost_or_a_salt_out_of_range_is_refused() {
    let store = Store::new();
    for cost in [0, COST_MIN - 1, COST_MAX + 1, 32, u32::MAX] {
        let added = block_on(store.auth.with_cost(cost).add("ada", "x"));
        assert_refused(added, CODE_BAD_HASH, "from 4 to 14");
    }
    let added = store.client.invoke::<bool>("auth.add", ("ada", &b"x"[..], &b"short"[..]));
    assert_refused(block_on(added), CODE_BAD_HASH, "5 bytes");
}

#[test]
fn a_hash_past_the_cpu_limit_names_the_setting_and_stores_nothing() {
    let store = Store::with(&[("max-cpu-ms", "20")]);
    let error = block_on(store.auth.with_cost(COST_MAX).add("ada", "x")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.message().contains("max-cpu-ms"), "{error}");
    assert_eq!(block_on(store.auth.count()), Ok(0));
}

#[test]
fn a_damaged_record_is_named_and_a_reset_mends_it() {
    let store = Store::new();
    block_on(store.client.put("auth.users", "ada", "scribble")).unwrap();
    assert_refused(block_on(store.auth.check("ada", "scribble")), CODE_UNREADABLE, "ada");
    assert!(matches!(block_on(store.auth.export()), Err(ExportError::Unreadable(u)) if u == "ada"));
    assert_eq!(block_on(store.auth.reset("ada", "new")), Ok(true));
    assert_eq!(block_on(store.auth.check("ada", "new")), Ok(true));
}

#[test]
fn taking_over_an_account_needs_a_permit_which_serves_once() {
    let Store { auth, client, server: _server } = Store::new();
    block_on(auth.add("ada", "own")).unwrap();
    block_on(client.put("auth.permits", "spent", "")).unwrap();
    assert_eq!(block_on(client.invoke("auth.remove", ("bob", "spent"))), Ok(false));
    let theirs = hashes(&[("ada", &reference_hash("theirs", 4))]);
    for permit in [None, Some(""), Some("spent")] {
        let reset = ("ada", &b"theirs"[..], &[0_u8; SALT_BYTES][..], COST_MIN, permit);
        let import = (&theirs, Existing::Replace, permit);
        for refusal in [
            block_on(client.invoke::<bool>("auth.reset", reset)).map(drop),
            block_on(client.invoke::<bool>("auth.remove", ("ada", permit))).map(drop),
            block_on(client.invoke::<Imported>("auth.import", import)).map(drop),
        ] {
            assert_refused(refusal, CODE_NO_PERMIT, "permit");
        }
    }
    assert_eq!(block_on(auth.check("ada", "own")), Ok(true));
    assert_eq!(block_on(auth.remove("ada")), Ok(true));
    assert_eq!(block_on(client.scan("auth.permits").next()), Ok(None));
}
