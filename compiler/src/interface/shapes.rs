//! The [`Shape`] of a parameter or a result.
//!
//! A few lines can define a type whose expansion is exponential, so all work is paid for in fuel.
//! A type that cannot be afforded is opaque as a whole.

use std::rc::Rc;

use splinter_artifact::{Field, Shape, Variant};
use syn::Type;

use super::definition::{Direction, Layout, Member};
use super::modules::Crate;
use super::resolve::{Instance, Resolved, Resolver, Written, substitute};

/// The fuel for one type and for all. A unit buys about one look-up, or one byte of the manifest.
const TYPE_FUEL: usize = 100_000;
const CRATE_FUEL: usize = 2_000_000;
const NODE_COST: usize = 32;

/// Deeper types are opaque. Each level can take six in the manifest's JSON, which is read to 128.
const DEPTH_MAX: usize = 18;

/// Works out the shapes of one crate's types.
pub(super) struct Shapes<'a> {
    resolver: Resolver<'a>,
    crate_fuel: usize,
    direction: Direction,
    depth: usize,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(parsed: &'a Crate) -> Self {
        let resolver = Resolver::new(parsed);
        Self { resolver, crate_fuel: CRATE_FUEL, direction: Direction::Deserialize, depth: 0 }
    }

    pub(super) fn of_parameter(&mut self, ty: &'a Type) -> Shape {
        self.direction = Direction::Deserialize;
        self.metered(|shapes| shapes.of(Written { ty, within: None })).unwrap_or(Shape::Opaque)
    }

    /// The type that a function returns on success, which is `ty` unless that is a `Result`, and
    /// its shape.
    pub(super) fn of_result(&mut self, ty: &'a Type) -> (&'a Type, Shape) {
        self.direction = Direction::Serialize;
        let whole = Written { ty, within: None };
        let success = match self.metered(|shapes| shapes.resolver.resolve(whole.clone())) {
            Some(Resolved::Foreign(name, arguments)) if &*name == "Result" => {
                arguments.into_iter().next().map_or(whole, substitute)
            }
            _ => whole,
        };
        (success.ty, self.metered(|shapes| shapes.of(success)).unwrap_or(Shape::Opaque))
    }

    fn metered<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let granted = self.crate_fuel.min(TYPE_FUEL);
        self.resolver.fuel = granted;
        let outcome = work(self);
        self.crate_fuel -= granted - self.resolver.fuel;
        outcome
    }

    fn of(&mut self, written: Written<'a>) -> Option<Shape> {
        self.resolver.spend(NODE_COST)?;
        if self.depth == DEPTH_MAX {
            return Some(Shape::Opaque);
        }
        let resolved = self.resolver.resolve(written)?;
        self.depth += 1;
        let shape = match resolved {
            Resolved::Own(instance) => match instance.definition.layout(self.direction) {
                Some(layout) if !instance.is_recursive() => self.of_layout(layout, &instance),
                _ => Some(Shape::Opaque),
            },
            Resolved::Foreign(name, arguments) => self.of_foreign(&name, &arguments),
            Resolved::Other(written) => self.of_syntax(&written),
        };
        self.depth -= 1;
        shape
    }

    fn of_syntax(&mut self, written: &Written<'a>) -> Option<Shape> {
        let part = |ty| Written { ty, within: written.within.clone() };
        match written.ty {
            Type::Reference(reference) => self.of(part(&reference.elem)),
            Type::Slice(slice) => self.sequence(part(&slice.elem)),
            Type::Array(array) => self.sequence(part(&array.elem)),
            Type::Tuple(tuple) if tuple.elems.is_empty() => Some(Shape::Unit),
            Type::Tuple(tuple) => {
                let items = tuple.elems.iter().map(|ty| self.of(part(ty)));
                Some(Shape::Tuple { items: items.collect::<Option<_>>()? })
            }
            _ => Some(Shape::Opaque),
        }
    }

    fn of_foreign(&mut self, name: &str, arguments: &[Written<'a>]) -> Option<Shape> {
        Some(match (name, arguments) {
            ("Option", [some]) => Shape::Option { some: self.of(some.clone())?.into() },
            ("Box" | "Cow", [inner]) => self.of(inner.clone())?,
            ("Vec" | "VecDeque" | "LinkedList" | "BTreeSet" | "BinaryHeap", [item]) => {
                self.sequence(item.clone())?
            }
            ("BTreeMap", [key, value]) => Shape::Map {
                key: self.of(key.clone())?.into(),
                value: self.of(value.clone())?.into(),
            },
            (_, []) => scalar(name),
            _ => Shape::Opaque,
        })
    }

    fn sequence(&mut self, item: Written<'a>) -> Option<Shape> {
        // The shape of the item would not tell: a newtype around a `u8` makes no byte string.
        match self.resolver.resolve(item.clone())? {
            Resolved::Foreign(name, _) if &*name == "u8" => Some(Shape::Bytes),
            _ => Some(Shape::List { item: self.of(item)?.into() }),
        }
    }

    fn of_layout(&mut self, layout: &'a Layout, instance: &Rc<Instance<'a>>) -> Option<Shape> {
        Some(match layout {
            Layout::Opaque => Shape::Opaque,
            Layout::Unit => Shape::Unit,
            Layout::Newtype(member) => self.field(member, instance)?.shape,
            Layout::Tuple(members) => {
                let items = members.iter().map(|it| Some(self.field(it, instance)?.shape));
                Shape::Tuple { items: items.collect::<Option<_>>()? }
            }
            Layout::Struct(members) => {
                let fields = members.iter().map(|member| self.field(member, instance));
                Shape::Struct { fields: fields.collect::<Option<_>>()? }
            }
            Layout::Enum(variants) => {
                let variants = variants.iter().map(|(name, it)| self.variant(name, it, instance));
                Shape::Enum { variants: variants.collect::<Option<_>>()? }
            }
        })
    }

    fn field(&mut self, member: &'a Member, instance: &Rc<Instance<'a>>) -> Option<Field> {
        self.resolver.spend(NODE_COST + member.name.len())?;
        let shape = match &member.ty {
            Some(ty) => self.of(Written { ty, within: Some(instance.clone()) })?,
            None => Shape::Opaque,
        };
        let missing_is_none =
            self.direction == Direction::Deserialize && matches!(shape, Shape::Option { .. });
        Some(Field {
            name: member.name.clone(),
            shape,
            optional: member.optional || missing_is_none,
        })
    }

    fn variant(
        &mut self,
        name: &str,
        layout: &'a Layout,
        instance: &Rc<Instance<'a>>,
    ) -> Option<Variant> {
        self.resolver.spend(NODE_COST + name.len())?;
        let content = match layout {
            Layout::Unit => None,
            layout => Some(self.of_layout(layout, instance)?),
        };
        Some(Variant { name: name.into(), content })
    }
}

fn scalar(name: &str) -> Shape {
    let integer = |bits| Shape::Integer { signed: name.starts_with('i'), bits };
    match name {
        "bool" => Shape::Bool,
        "u8" | "i8" => integer(8),
        "u16" | "i16" => integer(16),
        "u32" | "i32" => integer(32),
        "u64" | "i64" | "usize" | "isize" => integer(64),
        "u128" | "i128" => integer(128),
        "f32" => Shape::Float { bits: 32 },
        "f64" => Shape::Float { bits: 64 },
        "str" | "String" | "char" | "Uuid" => Shape::Text,
        "ReadBuf" => Shape::Bytes,
        _ => Shape::Opaque,
    }
}
