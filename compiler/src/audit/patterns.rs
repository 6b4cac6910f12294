//! Small questions about a token and its neighbours.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;

use super::rules;

/// What follows the first line, if rustc may skip that line as a shebang.
pub(super) fn shebang(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches('\u{feff}').strip_prefix("#!")?;
    // The lexer here skips more kinds of white space than rustc's does.
    let is_attribute = rest.trim_start_matches([' ', '\t', '\n', '\r']).starts_with('[');
    (!is_attribute).then(|| rest.split_once('\n').unwrap_or_default().1)
}

/// Whether the tokens cannot be a type, a path or a bound: they have two plain words in a row, or
/// an `unsafe` that does not begin the type of a function.
pub(super) fn is_prose(tokens: &TokenStream) -> bool {
    let tokens: Vec<_> = tokens.clone().into_iter().collect();
    let is_plain = |it| name_of(it).is_some_and(|word| !rules::joins_words(&word));
    (0..tokens.len()).any(|index| {
        let (token, next) = (tokens.get(index), tokens.get(index + 1));
        if is_word(token, "unsafe") {
            return !(is_word(next, "fn") || is_word(next, "extern") || is_mark(next, '<'));
        }
        let is_lifetime = index > 0 && is_mark(tokens.get(index - 1), '\'');
        is_plain(token) && is_plain(next) && !is_lifetime
    })
}

/// For each token, whether it is part of the outer attributes of a `pub async fn`.
pub(super) fn function_attributes(tokens: &[TokenTree]) -> Vec<bool> {
    let mut marks = vec![false; tokens.len()];
    for start in 0..tokens.len() {
        if is_word(tokens.get(start), "pub") && is_word(tokens.get(start + 1), "async") {
            let mut end = start;
            while end >= 2 && is_mark(tokens.get(end - 2), '#') {
                marks[end - 1] = true;
                end -= 2;
            }
        }
    }
    marks
}

/// Whether the tokens end with `#[cfg(test)]`.
pub(super) fn is_for_tests(before: &[TokenTree]) -> bool {
    let [.., hash, TokenTree::Group(attribute)] = before else { return false };
    let mut inside = attribute.stream().into_iter();
    let (cfg, Some(TokenTree::Group(condition))) = (inside.next(), inside.next()) else {
        return false;
    };
    is_mark(Some(hash), '#')
        && is_word(cfg.as_ref(), "cfg")
        && is_word(condition.stream().into_iter().next().as_ref(), "test")
}

/// Whether the tokens begin with the `!` of a macro call, and not that of `!=`.
pub(super) fn is_bang(tokens: &[TokenTree]) -> bool {
    matches!(tokens.first(), Some(TokenTree::Punct(mark)) if mark.as_char() == '!'
        && !(mark.spacing() == Spacing::Joint && is_mark(tokens.get(1), '=')))
}

/// Whether the tokens begin with `::`.
pub(super) fn is_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens.first(), Some(TokenTree::Punct(mark)) if mark.as_char() == ':'
        && mark.spacing() == Spacing::Joint && is_mark(tokens.get(1), ':'))
}

pub(super) fn is_mark(token: Option<&TokenTree>, expected: char) -> bool {
    matches!(token, Some(TokenTree::Punct(mark)) if mark.as_char() == expected)
}

pub(super) fn is_word(token: Option<&TokenTree>, expected: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(word)) if word == expected)
}

pub(super) fn is_block(token: Option<&TokenTree>) -> bool {
    matches!(token, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace)
}

pub(super) fn name_of(token: Option<&TokenTree>) -> Option<String> {
    match token? {
        TokenTree::Ident(word) => Some(word.unraw().to_string()),
        _ => None,
    }
}
