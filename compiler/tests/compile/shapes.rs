//! The shapes recorded for parameters and results.

use splinter_artifact::Shape;
use splinter_build::{Artifact, Source};

use crate::{compile, source};

/// A shape on one line; `?` follows the name of an optional field.
fn brief(shape: &Shape) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match shape {
        Shape::Integer { signed, bits } => format!("{}{bits}", if *signed { 'i' } else { 'u' }),
        Shape::Float { bits } => format!("f{bits}"),
        Shape::Option { some } => format!("Option<{}>", brief(some)),
        Shape::List { item } => format!("[{}]", brief(item)),
        Shape::Tuple { items } => format!("({})", join(items.iter().map(brief).collect())),
        Shape::Map { key, value } => format!("Map<{}, {}>", brief(key), brief(value)),
        Shape::Struct { fields } => {
            let fields = fields.iter().map(|it| {
                format!("{}{}: {}", it.name, if it.optional { "?" } else { "" }, brief(&it.shape))
            });
            format!("{{{}}}", join(fields.collect()))
        }
        Shape::Enum { variants } => {
            let variants = variants.iter().map(|it| match &it.content {
                Some(content) => format!("{} {}", it.name, brief(content)),
                None => it.name.clone(),
            });
            format!("<{}>", variants.collect::<Vec<_>>().join(" | "))
        }
        simple => format!("{simple:?}"),
    }
}

/// The shapes of the first function's parameters and then of its result, read back from the file.
fn shapes(source: &Source) -> Vec<String> {
    let artifact = Artifact::parse(compile(source).bytes().to_vec()).unwrap();
    let function = &artifact.manifest().functions[0];
    function.parameters.iter().map(|it| &it.shape).chain([&function.result]).map(brief).collect()
}

#[test]
fn standard_types_have_their_shapes() {
    let root = "pub async fn f(
        _: &Db, a: (bool, i8, usize, u128, f32), b: (&str, String, char),
        c: (&[u8], Vec<u8>, [u8; 4]), d: &[Option<Box<i64>>],
        e: BTreeMap<String, BTreeSet<u16>>, f: core::net::IpAddr,
    ) -> Result<Option<ReadBuf>> { Ok(None) }";
    let expected = [
        "(Bool, i8, u64, u128, f32)",
        "(Text, Text, Text)",
        "(Bytes, Bytes, Bytes)",
        "[Option<i64>]",
        "Map<Text, [u16]>",
        "Opaque",
        "Option<Bytes>",
    ];
    assert_eq!(shapes(&source(root, &[])), expected);
}

#[test]
fn names_resolve_across_modules_imports_and_aliases() {
    let root = "mod a; mod b;
        pub use a::*;
        use b::{self as bee, Id as Other};
        pub async fn f(_: &Db, a: Id, b: Other, c: bee::Both, d: Pair<Pair<Byte>>, e: Vec<Byte>,
            f: Vec<Id>, g: crate::a::deep::Deep) {}";
    let a = "use super::*; pub mod deep;
        #[derive(Deserialize)] pub struct Id(u8);
        #[derive(Deserialize)] pub struct Pair<T>(T, T);
        pub type Byte = u8;";
    let deep = "#[derive(serde::Deserialize)] pub struct Deep { id: super::super::b::Id }";
    let b = "use crate::*;
        #[derive(Deserialize)] pub struct Id(String);
        #[derive(Deserialize)] pub struct Both { own: Id, other: a::Id, #[cfg(test)] gone: u8 }";
    let modules = [("src/a.rs", a), ("src/a/deep.rs", deep), ("src/b/mod.rs", b)];
    let expected = [
        "u8",
        "Text",
        "{own: Text, other: u8}",
        "((u8, u8), (u8, u8))",
        "Bytes",
        "[u8]",
        "{id: Text}",
        "Unit",
    ];
    assert_eq!(shapes(&source(root, &modules)), expected);
}

#[test]
fn serde_attributes_apply_in_their_direction() {
    let root = r#"
        #[derive(Serialize, Deserialize)] #[serde(rename_all = "camelCase")]
        pub struct User {
            user_id: u64,
            #[serde(rename = "n", default)] name: String,
            #[serde(skip)] cache: u8,
            #[serde(skip_deserializing)] r#type: u8,
            #[serde(rename(serialize = "out"), skip_serializing_if = "Option::is_none")]
            note: Option<u8>,
            #[serde(deserialize_with = "u8::deserialize")] odd: u8,
        }
        #[derive(Deserialize)] #[serde(rename_all = "kebab-case", rename_all_fields = "UPPERCASE")]
        pub enum Event { HTTPGet, OneId(u8), Two(u8, u8), Named { x: u8 }, #[serde(skip)] Hidden }
        #[derive(Deserialize)] #[serde(transparent)]
        pub struct Meters { value: f64, #[serde(skip)] unit: () }
        #[derive(Default, Deserialize)] #[serde(default)] pub struct Options { limit: u32 }
        pub async fn f(_: &Db, user: User, _: Event, _: Meters, _: Options) -> User { user }
    "#;
    let expected = [
        "{userId: u64, n?: Text, note?: Option<u8>, odd: Opaque}",
        "<h-t-t-p-get | one-id u8 | two (u8, u8) | named {X: u8}>",
        "f64",
        "{limit?: u32}",
        "{userId: u64, n: Text, type: u8, out?: Option<u8>, odd: u8}",
    ];
    assert_eq!(shapes(&source(root, &[])), expected);
}

#[test]
fn an_encoding_of_its_own_is_opaque_and_so_is_recursion() {
    let root = r#"
        #[derive(Deserialize)] #[serde(untagged)] pub enum Either { A(u8), B(String) }
        #[derive(Deserialize)] pub struct Flat { #[serde(flatten)] rest: BTreeMap<String, u8> }
        #[derive(Deserialize)] pub struct Tree { value: u8, children: Vec<Tree> }
        pub struct ByHand { value: u8 }
        impl Serialize for ByHand {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_unit()
            }
        }
        pub async fn f(_: &Db, _: Either, _: Flat, _: Tree) -> ByHand { ByHand { value: 1 } }
    "#;
    let expected = ["Opaque", "Opaque", "{value: u8, children: [Opaque]}", "Opaque"];
    assert_eq!(shapes(&source(root, &[])), expected);
}

#[test]
fn the_deepest_shape_can_still_be_read_back() {
    let level = |n| format!("#[derive(Deserialize)] pub enum T{n} {{ A {{ a: T{} }} }}\n", n - 1);
    let root = (1..=24).map(level).collect::<String>()
        + "pub type T0 = u8; pub async fn f(_: &Db, _: T24) {}";
    let expected = "<A {a: ".repeat(18) + "Opaque" + &"}>".repeat(18);
    assert_eq!(shapes(&source(&root, &[]))[0], expected);
}
