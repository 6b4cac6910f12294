//! Whether a new version of an extension can take the place of an old one under its callers.

use crate::{Field, Manifest, Shape, Signature};

/// Each way in which a call that works with `old` could fail with `new`, in words.
///
/// A type whose shape is not known is given the benefit of the doubt.
pub fn breaking_changes(old: &Manifest, new: &Manifest) -> Vec<String> {
    let compare = |old: &Signature| match new.functions.iter().find(|new| new.name == old.name) {
        Some(new) => change(old, new).map(|change| format!("{}: {change}", old.name)),
        None => Some(format!("{} is gone", old.name)),
    };
    old.functions.iter().filter_map(compare).collect()
}

fn change(old: &Signature, new: &Signature) -> Option<String> {
    for (place, was) in old.parameters.iter().enumerate() {
        let Some(is) = new.parameters.get(place) else {
            return Some(format!("the parameter `{}` is gone", was.name));
        };
        if is.name != was.name && new.parameters.iter().any(|other| other.name == was.name) {
            return Some(format!("the parameter `{}` has moved", was.name));
        }
        if !takes(&is.shape, &was.shape) {
            return Some(format!(
                "`{}: {}` does not take all that `{}` did",
                is.name, is.type_text, was.type_text
            ));
        }
    }
    let mut added = new.parameters.iter().skip(old.parameters.len());
    if let Some(needed) = added.find(|parameter| !matches!(parameter.shape, Shape::Option { .. })) {
        return Some(format!("the new parameter `{}` is not an Option", needed.name));
    }
    let (was, is) = (&old.result_type, &new.result_type);
    (!takes(&old.result, &new.result))
        .then(|| format!("it returns a `{is}` that does not fit the earlier `{was}`"))
}

/// Whether every value that `writer` encodes decodes as `reader`.
fn takes(reader: &Shape, writer: &Shape) -> bool {
    use Shape::{
        Bytes, Enum, Float, Integer, List, Map, Opaque, Option, Struct, Text, Tuple, Unit,
    };
    match (reader, writer) {
        (Opaque, _) | (_, Opaque) | (Option { .. }, Unit) | (Bytes, Text) => true,
        (Integer { signed, bits }, Integer { signed: was_signed, bits: was_bits }) => {
            if signed == was_signed { bits >= was_bits } else { *signed && bits > was_bits }
        }
        (Float { bits }, Float { bits: was_bits }) => bits >= was_bits,
        (Option { some }, Option { some: written }) => takes(some, written),
        (Option { some }, written) => takes(some, written),
        (List { item }, List { item: written }) => takes(item, written),
        (Map { key, value }, Map { key: written_key, value: written }) => {
            takes(key, written_key) && takes(value, written)
        }
        (Tuple { items }, Tuple { items: written }) => {
            items.len() == written.len()
                && items.iter().zip(written).all(|(item, written)| takes(item, written))
        }
        (Struct { fields }, Struct { fields: written }) => {
            fields.iter().all(|field| is_given(field, written))
        }
        (Enum { variants }, Enum { variants: written }) => written.iter().all(|written| {
            let same = variants.iter().find(|variant| variant.name == written.name);
            same.is_some_and(|variant| match (&variant.content, &written.content) {
                (Some(content), Some(written)) => takes(content, written),
                (content, written) => content == written,
            })
        }),
        _ => reader == writer,
    }
}

fn is_given(field: &Field, written: &[Field]) -> bool {
    match written.iter().find(|written| written.name == field.name) {
        Some(written) => {
            takes(&field.shape, &written.shape) && (field.optional || !written.optional)
        }
        None => field.optional,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Parameter, Variant};

    fn integer(signed: bool, bits: u8) -> Shape {
        Shape::Integer { signed, bits }
    }

    fn option(some: Shape) -> Shape {
        Shape::Option { some: Box::new(some) }
    }

    fn fields(names: &[(&str, bool)]) -> Shape {
        let field = |&(name, optional): &(&str, bool)| Field {
            name: name.into(),
            shape: Shape::Text,
            optional,
        };
        Shape::Struct { fields: names.iter().map(field).collect() }
    }

    fn variants(names: &[&str]) -> Shape {
        Shape::Enum {
            variants: names
                .iter()
                .map(|&name| Variant { name: name.into(), content: None })
                .collect(),
        }
    }

    fn manifest(parameters: &[(&str, Shape)], result: Shape) -> Manifest {
        let parameter = |(name, shape): &(&str, Shape)| Parameter {
            name: (*name).into(),
            type_text: "T".into(),
            shape: shape.clone(),
        };
        let function = Signature {
            name: "f".into(),
            doc: String::new(),
            parameters: parameters.iter().map(parameter).collect(),
            result_type: "R".into(),
            result,
            server_only: false,
            read_only: false,
        };
        Manifest {
            name: "e".into(),
            abi: 1,
            target: String::new(),
            rustc: String::new(),
            functions: vec![function],
        }
    }

    #[test]
    fn a_parameter_may_widen_and_a_result_may_narrow_but_not_the_other_way() {
        let pairs = [
            (integer(false, 32), integer(false, 64)),
            (integer(false, 32), integer(true, 64)),
            (Shape::Text, option(Shape::Text)),
            (fields(&[("a", false), ("b", false)]), fields(&[("a", false), ("c", true)])),
            (variants(&["a"]), variants(&["b", "a"])),
        ];
        for (narrow, wide) in pairs {
            let narrow_to_wide = manifest(&[("x", narrow.clone())], wide.clone());
            assert!(
                breaking_changes(
                    &narrow_to_wide,
                    &manifest(&[("x", wide.clone())], narrow.clone())
                )
                .is_empty()
            );
            assert_eq!(
                breaking_changes(&manifest(&[("x", wide.clone())], wide.clone()), &narrow_to_wide)
                    .len(),
                1
            );
            assert_eq!(
                breaking_changes(&manifest(&[("x", narrow.clone())], narrow), &narrow_to_wide)
                    .len(),
                1
            );
        }
    }

    #[test]
    fn only_trailing_options_may_be_added_and_nothing_may_move_or_go() {
        let with = |names: &[&'static str], last: Option<Shape>| {
            let parameters: Vec<_> = names
                .iter()
                .map(|&name| (name, Shape::Text))
                .chain(last.map(|shape| ("z", shape)))
                .collect();
            manifest(&parameters, Shape::Unit)
        };
        let breaks = |new: Manifest| breaking_changes(&with(&["a", "b"], None), &new).join("");
        assert_eq!(breaks(with(&["a", "renamed"], Some(option(Shape::Bool)))), "");
        assert_eq!(
            breaks(with(&["a", "b"], Some(Shape::Bool))),
            "f: the new parameter `z` is not an Option"
        );
        assert_eq!(breaks(with(&["b", "a"], None)), "f: the parameter `a` has moved");
        assert_eq!(breaks(with(&["a"], None)), "f: the parameter `b` is gone");
        assert_eq!(breaks(Manifest { functions: Vec::new(), ..with(&[], None) }), "f is gone");
    }
}
