//! One function: whether a client can call it, and how the shim must.

use splinter_artifact::{Parameter, Shape, Signature};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{FnArg, GenericParam, Pat, PatType, ReturnType, Type};

use super::attributes::Attributes;
use super::outline::unraw;
use super::shapes::Shapes;
use crate::diagnostics::SourceError;

/// A `pub async fn` at the crate's root.
pub(crate) struct Function {
    pub(crate) signature: Signature,
    /// Its name as Rust code spells it, with any `r#`.
    pub(crate) identifier: String,
    pub(crate) line: usize,
    /// One for each of the signature's parameters.
    pub(crate) inputs: Vec<Input>,
}

/// What the shim needs to know of a parameter.
pub(crate) struct Input {
    pub(crate) passing: Passing,
    pub(crate) line: usize,
}

/// How an argument gets from the request to its parameter.
#[derive(Clone, Copy)]
pub(crate) enum Passing {
    /// Decoded as the parameter's own type. `&str` and `&[u8]` point into the request.
    Owned,
    /// A `&T`, lent from a decoded `T`.
    Lent { mutable: bool },
    /// A `&[T]`, lent from a decoded `Vec<T>`.
    LentSlice { mutable: bool },
    /// A `&mut str`, lent from a decoded `String`.
    LentText,
}

impl Function {
    pub(super) fn read<'a>(
        written: &'a syn::Signature,
        attributes: &Attributes,
        shapes: &mut Shapes<'a>,
    ) -> Result<Self, SourceError> {
        check(written)?;
        if let Some(name) = attributes.unknown() {
            let message = format!(
                "the compiler cannot tell what `#[{name}]` does to this function\nhelp: write \
                 `#[server_only]` and `#[read_only]` plainly, under their own names"
            );
            return Err(SourceError { message, line: line_of(&written.ident) });
        }
        let typed = written.inputs.iter().skip(1).filter_map(|input| match input {
            FnArg::Typed(input) => Some(input),
            FnArg::Receiver(_) => None,
        });
        let (parameters, inputs) =
            typed.enumerate().map(|(index, input)| parameter(index, input, shapes)).unzip();
        let (result_type, result) = match &written.output {
            ReturnType::Default => ("()".into(), Shape::Unit),
            ReturnType::Type(_, ty) => {
                let (ty, shape) = shapes.of_result(ty);
                (text_of(ty), shape)
            }
        };
        let signature = Signature {
            name: unraw(&written.ident),
            doc: first_paragraph(attributes),
            parameters,
            result_type,
            result,
            server_only: attributes.has("server_only"),
            read_only: attributes.has("read_only"),
        };
        let line = line_of(&written.ident);
        Ok(Self { signature, identifier: written.ident.to_string(), line, inputs })
    }
}

fn check(written: &syn::Signature) -> Result<(), SourceError> {
    let name = unraw(&written.ident);
    let refuse = |line, problem: &str| {
        let message = format!(
            "`{name}` {problem}\nhelp: every `pub async fn` at the crate's root is offered to \
             clients; if this one is a helper, remove `pub`"
        );
        Err(SourceError { message, line })
    };
    let generic =
        written.generics.params.iter().find(|it| !matches!(it, GenericParam::Lifetime(_)));
    let mut finder = ImplTraitFinder { line: None };
    written.inputs.iter().for_each(|input| finder.visit_fn_arg(input));
    if let Some(line) = generic.map(line_of).or(finder.line) {
        return refuse(line, "is generic, but its parameters need concrete types to be decoded");
    }
    match written.inputs.first() {
        Some(FnArg::Typed(first)) if is_shared_db(&first.ty) => Ok(()),
        first => {
            let line = first.map_or(line_of(&written.ident), line_of);
            refuse(line, "must take `&Db` as its first parameter")
        }
    }
}

struct ImplTraitFinder {
    line: Option<usize>,
}

impl Visit<'_> for ImplTraitFinder {
    fn visit_type_impl_trait(&mut self, found: &syn::TypeImplTrait) {
        self.line.get_or_insert(line_of(found));
    }
}

fn is_shared_db(ty: &Type) -> bool {
    matches!(ty, Type::Reference(it) if it.mutability.is_none() && is_named(&it.elem, "Db"))
}

fn is_named(ty: &Type, name: &str) -> bool {
    matches!(ty, Type::Path(it) if it.path.segments.last().is_some_and(|last| last.ident == name))
}

fn parameter<'a>(index: usize, input: &'a PatType, shapes: &mut Shapes<'a>) -> (Parameter, Input) {
    let name = match &*input.pat {
        Pat::Ident(binding) => unraw(&binding.ident),
        _ => format!("argument{}", index + 1),
    };
    let shape = shapes.of_parameter(&input.ty);
    let parameter = Parameter { name, type_text: text_of(&input.ty), shape };
    (parameter, Input { passing: passing(&input.ty), line: line_of(&input.ty) })
}

fn passing(ty: &Type) -> Passing {
    let Type::Reference(reference) = ty else { return Passing::Owned };
    let mutable = reference.mutability.is_some();
    match &*reference.elem {
        Type::Slice(slice) if !mutable && is_named(&slice.elem, "u8") => Passing::Owned,
        Type::Slice(_) => Passing::LentSlice { mutable },
        text if is_named(text, "str") && mutable => Passing::LentText,
        text if is_named(text, "str") => Passing::Owned,
        _ => Passing::Lent { mutable },
    }
}

fn line_of(syntax: &impl Spanned) -> usize {
    syntax.span().start().line
}

fn text_of(ty: &Type) -> String {
    one_line(&ty.span().source_text().unwrap_or_default())
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn first_paragraph(attributes: &Attributes) -> String {
    let doc = attributes.texts("doc").collect::<Vec<_>>().join("\n");
    let lines = doc.trim_start().lines().take_while(|line| !line.trim().is_empty());
    one_line(&lines.collect::<Vec<_>>().join(" "))
}
