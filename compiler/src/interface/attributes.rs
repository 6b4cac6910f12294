//! The attributes of an item as rustc sees them, after `cfg` and `cfg_attr`.

use std::collections::BTreeSet;

use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Lit, LitBool, Meta, Token};

use super::outline::unraw;

/// The built-in attributes and tools that a function may have beside its markers.
const FUNCTION_ATTRIBUTES: [&str; 13] = [
    "allow",
    "clippy",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "rustfmt",
    "track_caller",
    "warn",
];

/// The `cfg`s that hold, as `name` or `name="value"`.
pub(super) type Cfg = BTreeSet<String>;

/// Attributes, or the entries inside attributes.
#[derive(Default)]
pub(super) struct Attributes(Vec<Meta>);

impl Attributes {
    /// The attributes in force, or `None` if they remove their item.
    pub(super) fn active(written: &[Attribute], cfg: &Cfg) -> Option<Self> {
        let mut waiting: Vec<Meta> = written.iter().rev().map(|it| it.meta.clone()).collect();
        let mut active = Vec::new();
        while let Some(meta) = waiting.pop() {
            match &meta {
                Meta::List(list) if is_named(&list.path, "cfg") => {
                    let conditions = list.parse_args_with(|input: ParseStream| all(input, cfg));
                    if conditions.is_ok_and(|conditions| conditions.contains(&false)) {
                        return None;
                    }
                }
                Meta::List(list) if is_named(&list.path, "cfg_attr") => {
                    let added = list.parse_args_with(|input: ParseStream| conditional(input, cfg));
                    match added {
                        Ok(added) => waiting.extend(added.into_iter().rev()),
                        Err(_) => active.push(meta),
                    }
                }
                _ => active.push(meta),
            }
        }
        Some(Self(active))
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Meta> {
        self.0.iter().filter(move |meta| is_named(meta.path(), name))
    }

    /// The name of one that may be a marker under another name: an alias, or an unreadable
    /// `cfg_attr`.
    pub(super) fn unknown(&self) -> Option<String> {
        let is_known = |path: &syn::Path| {
            let first = path.segments.first().map(|it| unraw(&it.ident)).unwrap_or_default();
            FUNCTION_ATTRIBUTES.contains(&&*first)
                || is_named(path, "server_only")
                || is_named(path, "read_only")
        };
        let path = self.0.iter().map(Meta::path).find(|path| !is_known(path))?;
        path.segments.last().map(|last| unraw(&last.ident))
    }

    /// Whether one has a path that ends in `name`.
    pub(super) fn has(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// The entries of every `name(...)`.
    pub(super) fn inside(&self, name: &str) -> Self {
        let entries =
            |meta: &Meta| meta.require_list().ok()?.parse_args_with(Entries::parse_terminated).ok();
        Self(self.named(name).filter_map(entries).flatten().collect())
    }

    /// The text of every `name = "text"`.
    pub(super) fn texts(&self, name: &str) -> impl Iterator<Item = String> {
        self.named(name).filter_map(|meta| match &meta.require_name_value().ok()?.value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        })
    }
}

fn is_named(path: &syn::Path, name: &str) -> bool {
    path.segments.last().is_some_and(|last| unraw(&last.ident) == name)
}

type Entries = Punctuated<Meta, Token![,]>;

/// What the inside of a `cfg_attr` adds.
fn conditional(input: ParseStream, cfg: &Cfg) -> syn::Result<Vec<Meta>> {
    let holds = condition(input, cfg)?;
    input.parse::<Token![,]>()?;
    Ok(Entries::parse_terminated(input)?.into_iter().filter(|_| holds).collect())
}

/// Evaluates each condition of a list.
fn all(input: ParseStream, cfg: &Cfg) -> syn::Result<Vec<bool>> {
    let mut values = Vec::new();
    while !input.is_empty() {
        values.push(condition(input, cfg)?);
        input.parse::<Option<Token![,]>>()?;
    }
    Ok(values)
}

fn condition(input: ParseStream, cfg: &Cfg) -> syn::Result<bool> {
    if input.peek(LitBool) {
        return Ok(input.parse::<LitBool>()?.value);
    }
    let name = unraw(&input.parse()?);
    if input.parse::<Option<Token![=]>>()?.is_some() {
        return Ok(cfg.contains(&format!("{name}={:?}", input.parse::<syn::LitStr>()?.value())));
    }
    if !input.peek(syn::token::Paren) {
        return Ok(cfg.contains(&name));
    }
    let inner;
    syn::parenthesized!(inner in input);
    let values = all(&inner, cfg)?;
    Ok(match &*name {
        "any" => values.contains(&true),
        "not" => !values.contains(&true),
        _ => !values.contains(&false),
    })
}
