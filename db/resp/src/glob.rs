//! The patterns of `SCAN ... MATCH`: `*`, `?`, `[a-z]`, `[^a]` and `\`.
//!
//! They go by bytes, a slash is no separator, and none is invalid, unlike those of files.

/// Whether `text` fits `pattern`, in at most as many steps as the product of their lengths.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the last star ever needs to take more.
    let mut after_star = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, text)));
            continue;
        }
        let [byte, rest @ ..] = text else { return pattern.is_empty() };
        (pattern, text) = match (take(pattern, *byte), &mut after_star) {
            (Some(pattern), _) => (pattern, rest),
            (None, Some((pattern, text))) => {
                *text = &text[1..];
                (*pattern, *text)
            }
            (None, None) => return false,
        };
    }
}

/// What is left of the pattern, if its first element takes `byte`.
fn take(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_taken, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = in_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => in_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_taken.then_some(rest)
}

/// Whether a class has `byte`, and what follows the class.
fn in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to);
        (from, to, class) = match class {
            [] => return (is_member, class),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        is_member |= (from.min(to)..=from.max(to)).contains(&&byte);
    }
}
