//! The crate's own types, reduced to what serde's derives make of them.

use syn::ext::IdentExt;
use syn::{Fields, Generics, ItemEnum, ItemStruct, ItemType, Type};

use super::attributes::{Attributes, Cfg};

/// Which of serde's traits is in use. A type can look different to each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// A parameter.
    Deserialize,
    /// A result.
    Serialize,
}

impl Direction {
    fn pick<T>(self, deserialize: T, serialize: T) -> T {
        if self == Self::Deserialize { deserialize } else { serialize }
    }
}

/// A struct, an enum or an alias.
pub(super) struct Definition {
    pub(super) module: usize,
    /// The names of its type and constant parameters.
    pub(super) parameters: Vec<String>,
    pub(super) kind: DefinitionKind,
}

pub(super) enum DefinitionKind {
    Alias(Box<Type>),
    Data { deserialized: Layout, serialized: Layout },
}

/// How a struct, an enum or a variant is encoded.
pub(super) enum Layout {
    Opaque,
    Unit,
    Newtype(Member),
    Tuple(Vec<Member>),
    Struct(Vec<Member>),
    Enum(Vec<(String, Layout)>),
}

/// A field that is encoded.
pub(super) struct Member {
    /// Empty in a tuple.
    pub(super) name: String,
    /// `None` if the author's own function encodes it.
    pub(super) ty: Option<Box<Type>>,
    /// Whether an attribute lets it be left out.
    pub(super) optional: bool,
}

impl Definition {
    pub(super) fn of_alias(module: usize, item: ItemType) -> Self {
        Self {
            module,
            parameters: parameters(&item.generics),
            kind: DefinitionKind::Alias(item.ty),
        }
    }

    pub(super) fn of_struct(module: usize, item: &ItemStruct, cfg: &Cfg) -> Self {
        let kind = derived(&item.attrs, cfg, |reader, serde| {
            let rule = reader.setting(serde, "rename_all");
            reader.fields(&item.fields, rule.as_deref(), serde)
        });
        Self { module, parameters: parameters(&item.generics), kind }
    }

    pub(super) fn of_enum(module: usize, item: &ItemEnum, cfg: &Cfg) -> Self {
        let kind = derived(&item.attrs, cfg, |reader, serde| reader.variants(item, serde));
        Self { module, parameters: parameters(&item.generics), kind }
    }

    /// How it is encoded, unless it is an alias.
    pub(super) fn layout(&self, direction: Direction) -> Option<&Layout> {
        match &self.kind {
            DefinitionKind::Alias(_) => None,
            DefinitionKind::Data { deserialized, serialized } => {
                Some(direction.pick(deserialized, serialized))
            }
        }
    }
}

fn parameters(generics: &Generics) -> Vec<String> {
    let name = |parameter: &syn::GenericParam| match parameter {
        syn::GenericParam::Type(parameter) => Some(parameter.ident.unraw().to_string()),
        syn::GenericParam::Const(parameter) => Some(parameter.ident.unraw().to_string()),
        _ => None,
    };
    generics.params.iter().filter_map(name).collect()
}

/// Lays a type out in each direction in which it has serde's usual encoding.
fn derived(
    written: &[syn::Attribute],
    cfg: &Cfg,
    lay_out: impl Fn(Reader, &Attributes) -> Layout,
) -> DefinitionKind {
    let attributes = Attributes::active(written, cfg).unwrap_or_default();
    let (derives, serde) = (attributes.inside("derive"), attributes.inside("serde"));
    let layout = |direction: Direction| {
        let conversions: &[&str] = direction.pick(&["from", "try_from"], &["into"]);
        let special = ["tag", "untagged", "remote", "field_identifier", "variant_identifier"];
        let usual = derives.has(direction.pick("Deserialize", "Serialize"))
            && !special.iter().chain(conversions).any(|name| serde.has(name));
        if usual { lay_out(Reader { direction, cfg }, &serde) } else { Layout::Opaque }
    };
    DefinitionKind::Data {
        deserialized: layout(Direction::Deserialize),
        serialized: layout(Direction::Serialize),
    }
}

/// Reads serde's attributes as they apply in one direction.
#[derive(Clone, Copy)]
struct Reader<'a> {
    direction: Direction,
    cfg: &'a Cfg,
}

impl Reader<'_> {
    /// The text of `name = "text"`, or of this direction's half of `name(serialize = "text")`.
    fn setting(self, serde: &Attributes, name: &str) -> Option<String> {
        let half = self.direction.pick("deserialize", "serialize");
        serde.texts(name).next().or_else(|| serde.inside(name).texts(half).next())
    }

    /// The serde attributes of a field or variant, or `None` if `cfg` removes it.
    fn serde(self, written: &[syn::Attribute]) -> Option<Attributes> {
        Some(Attributes::active(written, self.cfg)?.inside("serde"))
    }

    fn is_skipped(self, serde: &Attributes) -> bool {
        serde.has("skip")
            || serde.has(self.direction.pick("skip_deserializing", "skip_serializing"))
    }

    fn is_custom(self, serde: &Attributes) -> bool {
        serde.has("with") || serde.has(self.direction.pick("deserialize_with", "serialize_with"))
    }

    fn fields(self, fields: &Fields, rule: Option<&str>, container: &Attributes) -> Layout {
        let present: Vec<_> =
            fields.iter().filter_map(|field| Some((field, self.serde(&field.attrs)?))).collect();
        if present.iter().any(|(_, serde)| serde.has("flatten")) {
            return Layout::Opaque;
        }
        let member = |(field, serde): &(&syn::Field, Attributes)| {
            let name = field.ident.as_ref().map(|name| name.unraw().to_string());
            let name = field_name(&name.unwrap_or_default(), rule);
            let has_default = serde.has("default") || container.has("default");
            Member {
                name: self.setting(serde, "rename").unwrap_or(name),
                ty: (!self.is_custom(serde)).then(|| Box::new(field.ty.clone())),
                optional: self.direction.pick(has_default, serde.has("skip_serializing_if")),
            }
        };
        let encoded = present.iter().filter(|(_, serde)| !self.is_skipped(serde));
        let mut members: Vec<Member> = encoded.map(member).collect();
        let is_newtype = matches!(fields, Fields::Unnamed(_)) && present.len() == 1;
        if is_newtype || container.has("transparent") {
            return if members.len() == 1 {
                Layout::Newtype(members.remove(0))
            } else {
                Layout::Opaque
            };
        }
        match fields {
            Fields::Named(_) => Layout::Struct(members),
            Fields::Unnamed(_) => Layout::Tuple(members),
            Fields::Unit => Layout::Unit,
        }
    }

    fn variants(self, item: &ItemEnum, container: &Attributes) -> Layout {
        let rule = self.setting(container, "rename_all");
        let shared_field_rule = self.setting(container, "rename_all_fields");
        let mut variants = Vec::new();
        for variant in &item.variants {
            let Some(serde) = self.serde(&variant.attrs) else { continue };
            if self.is_skipped(&serde) {
                continue;
            }
            // With either of these, the names listed are not all that is accepted.
            if serde.has("untagged") || serde.has("other") {
                return Layout::Opaque;
            }
            let name = variant_name(&variant.ident.unraw().to_string(), rule.as_deref());
            let field_rule = self.setting(&serde, "rename_all").or(shared_field_rule.clone());
            let content = match self.is_custom(&serde) {
                true => Layout::Opaque,
                false => self.fields(&variant.fields, field_rule.as_deref(), &serde),
            };
            variants.push((self.setting(&serde, "rename").unwrap_or(name), content));
        }
        Layout::Enum(variants)
    }
}

// Serde's rules are simpler than those of the case conversion crates, which keep acronyms whole:
// to serde, `HTTPError` is `h_t_t_p_error`.

fn field_name(snake: &str, rule: Option<&str>) -> String {
    let pascal = || snake.split('_').map(|word| with_first(word, str::to_ascii_uppercase));
    match rule {
        Some("UPPERCASE" | "SCREAMING_SNAKE_CASE") => snake.to_ascii_uppercase(),
        Some("PascalCase") => pascal().collect(),
        Some("camelCase") => with_first(&pascal().collect::<String>(), str::to_ascii_lowercase),
        Some("kebab-case") => snake.replace('_', "-"),
        Some("SCREAMING-KEBAB-CASE") => snake.to_ascii_uppercase().replace('_', "-"),
        _ => snake.into(),
    }
}

fn variant_name(pascal: &str, rule: Option<&str>) -> String {
    match rule {
        None | Some("PascalCase") => pascal.into(),
        Some("lowercase") => pascal.to_ascii_lowercase(),
        Some("UPPERCASE") => pascal.to_ascii_uppercase(),
        Some("camelCase") => with_first(pascal, str::to_ascii_lowercase),
        Some(_) => {
            let mut snake = String::new();
            for (index, letter) in pascal.char_indices() {
                snake.extend((index > 0 && letter.is_uppercase()).then_some('_'));
                snake.push(letter.to_ascii_lowercase());
            }
            field_name(&snake, rule)
        }
    }
}

fn with_first(word: &str, change: fn(&str) -> String) -> String {
    let (first, rest) = word.split_at(word.ceil_char_boundary(1));
    change(first) + rest
}
