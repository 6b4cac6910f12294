//! Checking a manifest that the trusted compiler did not write.
//!
//! Whether its signatures are true cannot be told. A false one only makes its own function's calls fail.

use std::collections::HashSet;

use crate::{Manifest, Shape};

const FUNCTIONS_MAX: usize = 1024;
const EXTENSION_NAME_BYTES_MAX: usize = 64;
const NAME_BYTES_MAX: usize = 255;

/// These bound the work of showing and comparing signatures, and of converting a value by its shape.
const BYTES_MAX: usize = 512 << 10;
const DEPTH_MAX: usize = 32;
const MEMBERS_MAX: usize = 256;

impl Manifest {
    /// Says what is wrong with it, if anything is.
    pub fn check(&self) -> Result<(), String> {
        if !self.name.is_ascii() || self.name.len() > EXTENSION_NAME_BYTES_MAX {
            return Err(format!(
                "an extension's name has at most {EXTENSION_NAME_BYTES_MAX} ASCII characters"
            ));
        }
        check_identifier(&self.name)?;
        if serde_json::to_vec(self).expect("a manifest is plain data").len() > BYTES_MAX {
            return Err(format!(
                "its signatures and their documentation are over {} KiB",
                BYTES_MAX >> 10
            ));
        }
        if !(1..=FUNCTIONS_MAX).contains(&self.functions.len()) {
            return Err(format!("an extension has 1 to {FUNCTIONS_MAX} functions"));
        }
        let mut names = HashSet::new();
        for function in &self.functions {
            let name = &function.name;
            check_identifier(name)?;
            if !names.insert(name) {
                return Err(format!("two functions are named {name:?}"));
            }
            let parameters = function.parameters.iter();
            parameters.clone().try_for_each(|it| check_identifier(&it.name))?;
            check_members(parameters.map(|it| (None, Some(&it.shape))), 0)
                .and_then(|()| check_shape(&function.result, 1))
                .map_err(|why| format!("the signature of {name:?} {why}"))?;
        }
        Ok(())
    }
}

fn check_identifier(name: &str) -> Result<(), String> {
    let is_identifier = name.len() <= NAME_BYTES_MAX
        && name.starts_with(|it| it == '_' || unicode_ident::is_xid_start(it))
        && name.chars().all(unicode_ident::is_xid_continue);
    let shown = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
    let refusal = || format!("{shown:?} is no identifier of up to {NAME_BYTES_MAX} bytes");
    is_identifier.then_some(()).ok_or_else(refusal)
}

fn check_members<'a>(
    mut members: impl ExactSizeIterator<Item = (Option<&'a str>, Option<&'a Shape>)>,
    depth: usize,
) -> Result<(), String> {
    if members.len() > MEMBERS_MAX {
        return Err(format!("has a list of more than {MEMBERS_MAX} members"));
    }
    let mut names = HashSet::new();
    members.try_for_each(|(name, shape)| match name {
        Some(name) if name.len() > NAME_BYTES_MAX => {
            Err(format!("has a name of more than {NAME_BYTES_MAX} bytes"))
        }
        Some(name) if !names.insert(name) => Err(format!("has two members named {name:?}")),
        _ => shape.map_or(Ok(()), |shape| check_shape(shape, depth + 1)),
    })
}

fn check_shape(shape: &Shape, depth: usize) -> Result<(), String> {
    let inner = |shape| check_shape(shape, depth + 1);
    match shape {
        _ if depth > DEPTH_MAX => Err(format!("is nested more than {DEPTH_MAX} deep")),
        Shape::Unit | Shape::Bool | Shape::Text | Shape::Bytes | Shape::Opaque => Ok(()),
        Shape::Integer { bits: 8 | 16 | 32 | 64 | 128, .. } | Shape::Float { bits: 32 | 64 } => {
            Ok(())
        }
        Shape::Integer { bits, .. } | Shape::Float { bits } => {
            Err(format!("has a number of {bits} bits"))
        }
        Shape::Option { some: item } | Shape::List { item } => inner(item),
        Shape::Map { key, value } => inner(key).and_then(|()| inner(value)),
        Shape::Tuple { items } => check_members(items.iter().map(|it| (None, Some(it))), depth),
        Shape::Struct { fields } => {
            check_members(fields.iter().map(|it| (Some(&*it.name), Some(&it.shape))), depth)
        }
        Shape::Enum { variants } => {
            check_members(variants.iter().map(|it| (Some(&*it.name), it.content.as_ref())), depth)
        }
    }
}
