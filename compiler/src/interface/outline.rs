//! Splits a module's tokens into items, and keeps the parts that a signature can depend on.
//!
//! Syn recurses as deeply as its input nests, and running out of stack would end the process. So
//! it is given no function bodies and no constants, and nothing longer than [`ITEM_TOKENS_MAX`].

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::ext::IdentExt;

/// The most tokens that syn is given at once.
pub(super) const ITEM_TOKENS_MAX: usize = 4096;

/// A type, an import, a module or an `async fn`, with any body of the last two left empty.
pub(super) struct Outline {
    tokens: Vec<TokenTree>,
    /// What was between the braces of an inline module.
    pub(super) module_body: Option<TokenStream>,
    pub(super) is_function: bool,
    pub(super) line: usize,
}

impl Outline {
    /// The item, or why it cannot be parsed.
    pub(super) fn parse(&self) -> Result<syn::Item, String> {
        if is_too_long(&self.tokens) {
            return Err(format!("it is over the limit of {ITEM_TOKENS_MAX} tokens"));
        }
        syn::parse2(self.tokens.iter().cloned().collect()).map_err(|error| error.to_string())
    }

    fn of(mut tokens: Vec<TokenTree>) -> Option<Self> {
        // Attributes and restrictions on `pub` are groups, so no word of theirs is seen here.
        let keyword = tokens.iter().find_map(|token| match token {
            TokenTree::Ident(word) if word != "pub" => Some(word.clone()),
            _ => None,
        })?;
        let body = match &*keyword.to_string() {
            "struct" | "enum" | "type" | "use" => None,
            "async" | "mod" => tokens.last_mut().and_then(take_body),
            _ => return None,
        };
        Some(Self {
            tokens,
            module_body: body.filter(|_| keyword == "mod"),
            is_function: keyword == "async",
            line: keyword.span().start().line,
        })
    }
}

/// The items of a module that matter to signatures.
pub(super) fn outline(module: TokenStream) -> Vec<Outline> {
    let (mut items, mut item) = (Vec::new(), Vec::new());
    let mut tokens = module.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let ends_item = match &token {
            // Braces also enclose a constant among generic arguments, and a list of imports.
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                !tokens.peek().is_some_and(|next| is_one_of(next, ">,;"))
            }
            TokenTree::Group(_) => is_inner_attribute(&item),
            token => is_one_of(token, ";"),
        };
        item.push(token);
        if ends_item {
            items.extend(Outline::of(std::mem::take(&mut item)));
        }
    }
    items
}

fn is_one_of(token: &TokenTree, marks: &str) -> bool {
    matches!(token, TokenTree::Punct(mark) if marks.contains(mark.as_char()))
}

fn is_inner_attribute(start: &[TokenTree]) -> bool {
    matches!(start, [hash, bang] if is_one_of(hash, "#") && is_one_of(bang, "!"))
}

fn take_body(token: &mut TokenTree) -> Option<TokenStream> {
    let TokenTree::Group(group) = token else { return None };
    Some(std::mem::replace(group, Group::new(Delimiter::Brace, TokenStream::new())).stream())
}

fn is_too_long(tokens: &[TokenTree]) -> bool {
    let mut waiting = tokens.to_vec();
    for _ in 0..ITEM_TOKENS_MAX {
        match waiting.pop() {
            Some(TokenTree::Group(group)) => waiting.extend(group.stream()),
            Some(_) => {}
            None => break,
        }
    }
    !waiting.is_empty()
}

/// A name without its `r#`.
pub(super) fn unraw(name: &syn::Ident) -> String {
    name.unraw().to_string()
}
