//! A Python module with typed calls of an extension's functions, for the package `splinter_db`.
//!
//! Names and documentation come from the extension's author, so each is made an identifier or a string
//! literal before it is written.

use std::collections::HashSet;

use crate::{Field, Manifest, Shape, Signature};

/// Python's keywords, and the names that the module's own code relies on.
const RESERVED: &str = "False None True and as assert async await break class continue def del elif \
    else except finally for from global if import in is lambda nonlocal not or pass raise return try \
    while with yield annotations bool bytes dataclasses dict float int list object self splinter_db \
    str tuple typing";

/// The identifiers of one scope.
struct Names(HashSet<String>);

impl Names {
    fn new<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self(
            RESERVED
                .split(' ')
                .map(String::from)
                .chain(taken.into_iter().map(Into::into))
                .collect(),
        )
    }

    /// An unused identifier that is as close to `wanted` as it can be.
    fn take(&mut self, wanted: &str) -> String {
        let letters =
            wanted.chars().map(|it| if unicode_ident::is_xid_continue(it) { it } else { '_' });
        // Python treats names that begin with underscores specially.
        let mut name = String::from_iter(letters.skip_while(|&it| it == '_'));
        if !name.starts_with(unicode_ident::is_xid_start) {
            name.insert(0, 'x');
        }
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut choices = [name.clone(), format!("{name}_")].into_iter().chain(numbered);
        choices.find(|choice| self.0.insert(choice.clone())).expect("there is no end to them")
    }
}

fn literal(text: &str) -> String {
    let escaped = text.chars().map(|it| match it {
        '"' | '\\' => format!("\\{it}"),
        _ if it == '\'' || it.escape_debug().len() == 1 => it.into(),
        _ => format!("\\U{:08x}", u32::from(it)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

fn camel_case(name: &str) -> String {
    let words = name.split(['_', '-']).map(str::chars);
    words
        .flat_map(|mut word| word.next().into_iter().flat_map(char::to_uppercase).chain(word))
        .collect()
}

/// The name of the struct in a type such as `Option<Vec<Job>>`, or else one made from `fallback`.
fn class_name(type_text: &str, fallback: &str) -> String {
    const STANDARD: &str =
        "Option Vec VecDeque Box Rc Cow String ReadBuf BTreeMap BTreeSet BinaryHeap";
    let words = type_text.split(|it: char| !unicode_ident::is_xid_continue(it));
    let mut own = words
        .filter(|word| word.starts_with(char::is_uppercase))
        .filter(|word| !STANDARD.split(' ').any(|standard| standard == *word));
    match (own.next(), own.next()) {
        (Some(name), None) => name.into(),
        _ => camel_case(fallback),
    }
}

struct Class {
    wanted: String,
    name: String,
    /// Each one's name in the encoding, and its annotation.
    fields: Vec<(String, String)>,
    /// Which may be left out. A struct may differ in that as a parameter and as a result.
    optional: Vec<bool>,
}

/// The dataclasses that the functions need.
struct Classes {
    names: Names,
    known: Vec<Class>,
}

impl Classes {
    /// The annotation for a shape. A struct in it is called `name`.
    fn hint(&mut self, shape: &Shape, name: &str) -> String {
        match shape {
            Shape::Unit => "None".into(),
            Shape::Bool => "bool".into(),
            Shape::Integer { .. } => "int".into(),
            Shape::Float { .. } => "float".into(),
            Shape::Text => "str".into(),
            Shape::Bytes => "bytes".into(),
            Shape::Option { some } => optional(self.hint(some, name)),
            Shape::List { item } => format!("list[{}]", self.hint(item, name)),
            Shape::Tuple { items } if !items.is_empty() => {
                let items = Vec::from_iter(items.iter().map(|item| self.hint(item, name)));
                format!("tuple[{}]", items.join(", "))
            }
            Shape::Map { key, value } => {
                format!("dict[{}, {}]", self.key_hint(key), self.hint(value, name))
            }
            Shape::Struct { fields } => self.class(name, fields),
            Shape::Enum { variants } if !variants.is_empty() => {
                let choices = variants.iter().map(|variant| {
                    let tag = format!("typing.Literal[{}]", literal(&variant.name));
                    let Some(content) = &variant.content else { return tag };
                    format!("dict[{tag}, {}]", self.hint(content, &camel_case(&variant.name)))
                });
                Vec::from_iter(choices).join(" | ")
            }
            Shape::Tuple { .. } | Shape::Enum { .. } | Shape::Opaque => "typing.Any".into(),
        }
    }

    /// Lists, maps and structs are tuples when they are keys.
    fn key_hint(&mut self, key: &Shape) -> String {
        fn is_plain(shape: &Shape) -> bool {
            match shape {
                Shape::List { .. } | Shape::Map { .. } | Shape::Struct { .. } => false,
                Shape::Option { some } => is_plain(some),
                Shape::Tuple { items } => items.iter().all(is_plain),
                Shape::Enum { variants } => variants.iter().all(|it| it.content.is_none()),
                _ => true,
            }
        }
        if is_plain(key) { self.hint(key, "") } else { "typing.Any".into() }
    }

    fn class(&mut self, wanted: &str, given: &[Field]) -> String {
        let fields = Vec::from_iter(given.iter().map(|field| {
            let inner = Some(camel_case(&field.name)).filter(|inner| inner != wanted);
            let hint = self.hint(&field.shape, &inner.unwrap_or(format!("Inner{wanted}")));
            (field.name.clone(), hint)
        }));
        let found = self.known.iter().position(|it| it.wanted == wanted && it.fields == fields);
        let place = found.unwrap_or_else(|| {
            let (name, optional) = (self.names.take(wanted), vec![false; given.len()]);
            self.known.push(Class { wanted: wanted.into(), name, fields, optional });
            self.known.len() - 1
        });
        let class = &mut self.known[place];
        class.optional.iter_mut().zip(given).for_each(|(either, it)| *either |= it.optional);
        class.name.clone()
    }

    fn text(&self) -> String {
        String::from_iter(self.known.iter().map(|Class { name, fields, optional, .. }| {
            let mut names = self.scope();
            let lines =
                fields.iter().zip(optional).map(|(it, &may)| field_line(it, may, &mut names));
            let body =
                if fields.is_empty() { "    pass\n".into() } else { String::from_iter(lines) };
            format!("\n\n@dataclasses.dataclass(kw_only=True)\nclass {name}:\n{body}")
        }))
    }

    /// A scope whose names hide no class.
    fn scope(&self) -> Names {
        Names::new(self.known.iter().map(|class| class.name.as_str()))
    }
}

fn optional(hint: String) -> String {
    if hint.ends_with("None") || hint == "typing.Any" { hint } else { hint + " | None" }
}

fn field_line((encoded, hint): &(String, String), is_optional: bool, names: &mut Names) -> String {
    let (name, hint) = (names.take(encoded), hint.clone());
    // Python may normalise an identifier that is not ASCII.
    let renaming =
        (name != *encoded || !name.is_ascii()).then(|| format!("\"name\": {}", literal(encoded)));
    let omitting = is_optional.then(|| "\"omit_none\": True".into());
    let metadata = Vec::from_iter(renaming.into_iter().chain(omitting)).join(", ");
    let (hint, default) = if is_optional { (optional(hint), "default=None, ") } else { (hint, "") };
    match metadata.is_empty() {
        true => format!("    {name}: {hint}\n"),
        false => {
            format!("    {name}: {hint} = dataclasses.field({default}metadata={{{metadata}}})\n")
        }
    }
}

/// What the methods for one function have in common.
struct Method {
    name: String,
    /// The name of the method that subscribes, if the function is read-only.
    subscribe: Option<String>,
    parameters: String,
    /// Those of `invoke`.
    arguments: String,
    result: String,
    doc: String,
}

impl Method {
    fn new(
        extension: &str,
        signature: &Signature,
        classes: &mut Classes,
        methods: &mut Names,
    ) -> Self {
        let result_class =
            class_name(&signature.result_type, &format!("{}_result", signature.name));
        let result = classes.hint(&signature.result, &result_class);
        let hints = signature.parameters.iter();
        let hints = Vec::from_iter(
            hints.map(|it| classes.hint(&it.shape, &class_name(&it.type_text, &it.name))),
        );
        let is_required = |it: &crate::Parameter| !matches!(it.shape, Shape::Option { .. });
        let required =
            signature.parameters.iter().rposition(is_required).map_or(0, |last| last + 1);
        let (mut names, mut parameters) = (classes.scope(), String::from("self"));
        let mut arguments = literal(&format!("{extension}.{}", signature.name));
        for (place, (parameter, hint)) in signature.parameters.iter().zip(hints).enumerate() {
            let (name, default) =
                (names.take(&parameter.name), if place < required { "" } else { " = None" });
            parameters += &format!(", {name}: {hint}{default}");
            arguments += &format!(", {name}");
        }
        let doc = Some(&signature.doc).filter(|doc| !doc.is_empty());
        Self {
            name: methods.take(&signature.name),
            subscribe: signature
                .read_only
                .then(|| methods.take(&format!("subscribe_{}", signature.name))),
            arguments: format!("{arguments}, returns={result}"),
            doc: doc.map(|doc| format!("        \"\"{}\"\"\n", literal(doc))).unwrap_or_default(),
            parameters,
            result,
        }
    }

    /// Its text, for the client whose name begins with `kind`.
    fn text(&self, kind: &str) -> String {
        let Self { name, parameters, arguments, result, doc, .. } = self;
        let (define, wait) = if kind.is_empty() { ("def", "") } else { ("async def", "await ") };
        let call = format!("{wait}self._db.invoke({arguments})");
        let body = match result.as_str() {
            "None" => call,
            _ => format!("_result: {result} = {call}\n        return _result"),
        };
        let subscription = self.subscribe.iter().map(|name| {
            format!(
                "\n    def {name}({parameters}) -> splinter_db.{kind}Subscription[{result}]:\n{doc}        \
                 return self._db.subscribe({arguments})\n"
            )
        });
        let subscription = String::from_iter(subscription);
        format!(
            "\n    {define} {name}({parameters}) -> {result}:\n{doc}        {body}\n{subscription}"
        )
    }
}

/// The module's text. It has a dataclass for each struct, and a class for each kind of client.
pub fn python_stubs(manifest: &Manifest) -> String {
    let mut classes = Classes { names: Names::new([]), known: Vec::new() };
    let mut names = Names::new([]);
    let functions = manifest.functions.iter();
    let methods = Vec::from_iter(
        functions.map(|it| Method::new(&manifest.name, it, &mut classes, &mut names)),
    );
    let about = format!("Calls of the extension {}, from `splinter ext stubs`.", manifest.name);
    let mut text = format!(
        "\"\"{}\"\"\n\nfrom __future__ import annotations\n\n{}",
        literal(&about),
        if classes.known.is_empty() { "" } else { "import dataclasses\n" }
    );
    let mut body = classes.text();
    for kind in ["", "Async"] {
        let name = classes.names.take(&format!("{kind}{}Client", camel_case(&manifest.name)));
        body += &format!(
            "\n\nclass {name}:\n    def __init__(self, db: splinter_db.{kind}Client) -> None:\n        \
             self._db = db\n"
        );
        body.extend(methods.iter().map(|method| method.text(kind)));
    }
    if body.contains("typing.Any") || body.contains("typing.Literal") {
        text += "import typing\n";
    }
    text + "\nimport splinter_db\n" + &body
}
