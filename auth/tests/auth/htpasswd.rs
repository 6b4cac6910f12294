//! Reading htpasswd files as people save them.

use splinter_auth::{Htpasswd, ReadError, Unsupported};

use crate::{hashes, reference_hash};

fn clean() -> String {
    format!("ada:{}\nZoë:{}\n", reference_hash("one", 4), reference_hash("two", 4))
}

fn refusal(text: impl AsRef<[u8]>, unsupported: Unsupported) -> String {
    Htpasswd::read(text.as_ref(), unsupported).unwrap_err().to_string()
}

#[test]
fn saved_variants_give_the_clean_files_users() {
    let clean = clean();
    let expected =
        hashes(&[("ada", &reference_hash("one", 4)), ("Zoë", &reference_hash("two", 4))]);
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.clone(),
        clean.trim_end().into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\n  "),
        clean.replace(':', " : "),
        clean.replace('\n', ":Full Name: room 7\n"),
        format!("# staff: all\n  #old:$apr1$x$y\n{clean}\x1a"),
        format!("\u{feff}{clean}\u{feff}{clean}"),
    ];
    let latin_comment = [b"# caf\xe9\n", clean.as_bytes()].concat();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin_comment]) {
        let file = Htpasswd::read(&bytes[..], Unsupported::Refuse).unwrap();
        assert_eq!(file.hashes(), &expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn another_scheme_is_named_with_its_line_and_never_shown() {
    let costly = reference_hash("x", 4).replace("$04$", "$17$");
    let doubled = reference_hash("x", 4).replace('$', "$$");
    let mut padded = reference_hash("x", 4);
    padded.replace_range(28..29, "2");
    for (hash, name) in [
        ("$apr1$r31.....$HqJZimcKQFAMYayBlzkrA/", "Apache MD5"),
        ("{SHA}VBPuJHI7uixaa6LQGWx4s+5GKNE=", "SHA-1"),
        ("$6$salt$digest", "SHA-512"),
        ("$2x$05$rest", "faulty bcrypt"),
        ("rqXexS6ZhobKA", "DES crypt"),
        ("hunter2", "plain text"),
        ("realm:0123456789abcdef0123456789abcdef", "htdigest"),
        (&doubled, "doubled"),
        (&costly, "cost is 17"),
        (&padded, "padding bits"),
    ] {
        let text = format!("{}\nbob:{hash}\n", clean());
        let message = refusal(&text, Unsupported::Refuse);
        assert!(message.contains("line 4: \"bob\"") && message.contains(name), "{message}");
        assert!(!message.contains(hash), "{message}");

        let file = Htpasswd::read(text.as_bytes(), Unsupported::Skip).unwrap();
        assert_eq!((file.hashes().len(), file.skipped().len(), file.skipped()[0].line), (2, 1, 4));
    }
}

#[test]
fn a_malformed_line_refuses_the_file_even_when_skipping() {
    let hash = reference_hash("x", 4);
    for (line, words) in [
        (b"hunter2".to_vec(), "no colon"),
        (format!(":{hash}").into(), "empty"),
        ([b"Zo\xeb:", hash.as_bytes()].concat(), "UTF-8"),
        (format!("bob:{}", &hash[..50]).into(), "50 bytes"),
        (format!("bob:{}-", &hash[..59]).into(), "character"),
        (format!("bob:{}9", &hash[..59]).into(), "character"),
        (format!("bob:{}", hash.replace("$04$", "$+4$")).into(), "character"),
        (format!("ada:{hash}").into(), "another hash on line 1"),
        (b"ada:hunter2".to_vec(), "another hash on line 1"),
    ] {
        let message = refusal([clean().as_bytes(), &line].concat(), Unsupported::Skip);
        assert!(message.contains("line 3") && message.contains(words), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn skipping_a_users_first_line_does_not_promote_the_second() {
    let message = refusal(format!("ada:{{SHA}}x\n{}", clean()), Unsupported::Skip);
    assert!(message.contains("line 2: \"ada\" has another hash on line 1"), "{message}");
}

#[test]
fn a_long_list_of_refusals_is_cut_short_in_the_message_only() {
    let text: String = (0..50).map(|id| format!("user{id}:{{SHA}}x\n")).collect();
    let error = Htpasswd::read(text.as_bytes(), Unsupported::Refuse).unwrap_err();
    assert!(error.to_string().ends_with("and 30 more"), "{error}");
    assert!(matches!(error, ReadError::Unsupported(lines) if lines.len() == 50));
}
