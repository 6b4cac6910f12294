//! Finds what a written type refers to, through imports, aliases and generic parameters.

use std::collections::HashSet;
use std::rc::Rc;

use syn::{GenericArgument, PathArguments, Type};

use super::definition::{Definition, DefinitionKind};
use super::modules::{Crate, Path, ROOT_MODULE};
use super::outline::unraw;

/// How many imports may lead from one to the next.
const IMPORT_DEPTH_MAX: usize = 32;

/// A type as it is written, and where.
#[derive(Clone)]
pub(super) struct Written<'a> {
    pub(super) ty: &'a Type,
    /// `None` in a function's signature.
    pub(super) within: Option<Rc<Instance<'a>>>,
}

/// A use of a definition, with its generic arguments.
pub(super) struct Instance<'a> {
    pub(super) definition: &'a Definition,
    /// `None` for a constant.
    arguments: Vec<Option<&'a Type>>,
    /// Where the arguments are written.
    user: Option<Rc<Instance<'a>>>,
}

impl Instance<'_> {
    /// Whether it is used, directly or not, from within its own definition.
    pub(super) fn is_recursive(&self) -> bool {
        std::iter::successors(self.user.as_deref(), |user| user.user.as_deref())
            .any(|user| std::ptr::eq(user.definition, self.definition))
    }
}

/// What a type turns out to be.
pub(super) enum Resolved<'a> {
    /// A struct or an enum of the extension, or of one of its path crates.
    Own(Rc<Instance<'a>>),
    /// A type from elsewhere, by the last segment of its path, with its type arguments.
    Foreign(Rc<str>, Vec<Written<'a>>),
    /// A type that is no path, such as a tuple, or one that cannot be followed.
    Other(Written<'a>),
}

/// What a path leads to.
enum Target<'a> {
    Module(usize),
    Definition(&'a Definition),
    Foreign(Rc<str>),
}

/// Resolves types for as long as its fuel lasts.
pub(super) struct Resolver<'a> {
    parsed: &'a Crate,
    pub(super) fuel: usize,
    /// The names already sought behind each module's globs, which often import one another.
    searched: HashSet<(usize, Rc<str>)>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(parsed: &'a Crate) -> Self {
        Self { parsed, fuel: 0, searched: HashSet::new() }
    }

    /// Takes `cost` from the fuel. Once that has failed, it always fails.
    pub(super) fn spend(&mut self, cost: usize) -> Option<()> {
        self.fuel = self.fuel.saturating_sub(cost);
        (self.fuel > 0).then_some(())
    }

    /// What `written` is, or `None` if the fuel runs out.
    pub(super) fn resolve(&mut self, mut written: Written<'a>) -> Option<Resolved<'a>> {
        loop {
            written = substitute(written);
            let Type::Path(syn::TypePath { qself: None, path, .. }) = written.ty else {
                return Some(Resolved::Other(written));
            };
            let segments: Path = path.segments.iter().map(|it| unraw(&it.ident).into()).collect();
            let arguments = generic_arguments(path);
            self.searched.clear();
            let module = written.within.as_ref().map_or(ROOT_MODULE, |it| it.definition.module);
            let target = self.follow(module, &segments, 0);
            self.spend(1 + arguments.len())?;
            let definition = match target {
                Some(Target::Definition(definition)) => definition,
                Some(Target::Foreign(name)) => {
                    let argument = |ty| Written { ty, within: written.within.clone() };
                    let arguments = arguments.into_iter().flatten().map(argument).collect();
                    return Some(Resolved::Foreign(name, arguments));
                }
                _ => return Some(Resolved::Other(written)),
            };
            let instance = Rc::new(Instance { definition, arguments, user: written.within });
            match &definition.kind {
                DefinitionKind::Alias(ty) => written = Written { ty, within: Some(instance) },
                DefinitionKind::Data { .. } => return Some(Resolved::Own(instance)),
            }
        }
    }

    fn follow(&mut self, module: usize, path: &[Rc<str>], depth: usize) -> Option<Target<'a>> {
        let (first, rest) = path.split_first().filter(|_| depth < IMPORT_DEPTH_MAX)?;
        // A name that the crate does not have is another crate's, or comes from a prelude.
        let mut target = self.look_up(module, first, depth).unwrap_or_else(|| {
            let root = &self.parsed.modules[self.parsed.modules[module].root];
            root.crates
                .get(&**first)
                .map_or(Target::Foreign(first.clone()), |&it| Target::Module(it))
        });
        for name in rest {
            target = match target {
                Target::Module(module) => self.look_up(module, name, depth)?,
                Target::Foreign(_) => Target::Foreign(name.clone()),
                Target::Definition(_) => return None,
            };
        }
        Some(target)
    }

    fn look_up(&mut self, id: usize, name: &Rc<str>, depth: usize) -> Option<Target<'a>> {
        self.spend(1 + name.len() / 16)?;
        let module = &self.parsed.modules[id];
        match &**name {
            "crate" => return Some(Target::Module(module.root)),
            "super" => return Some(Target::Module(module.parent)),
            "self" => return Some(Target::Module(id)),
            _ => {}
        }
        if let Some(definition) = module.types.get(&**name) {
            return Some(Target::Definition(definition));
        }
        if let Some(&child) = module.children.get(&**name) {
            return Some(Target::Module(child));
        }
        if let Some(path) = module.imports.get(&**name) {
            return self.follow(id, path, depth + 1);
        }
        if !self.searched.insert((id, name.clone())) {
            return None;
        }
        for glob in &module.globs {
            self.spend(1)?;
            if let Some(Target::Module(from)) = self.follow(id, glob, depth + 1)
                && let Some(target) = self.look_up(from, name, depth + 1)
            {
                return Some(target);
            }
        }
        None
    }
}

/// Replaces a generic parameter with its argument, and drops parentheses.
pub(super) fn substitute(mut written: Written<'_>) -> Written<'_> {
    loop {
        if let Type::Paren(inner) = written.ty {
            written.ty = &inner.elem;
            continue;
        }
        let (Type::Path(ty), Some(instance)) = (written.ty, &written.within) else {
            return written;
        };
        let name = ty.path.get_ident().map(unraw);
        let parameters = &instance.definition.parameters;
        let place = parameters.iter().position(|parameter| Some(parameter) == name.as_ref());
        match place.and_then(|place| *instance.arguments.get(place)?) {
            Some(ty) => written = Written { ty, within: instance.user.clone() },
            None => return written,
        }
    }
}

fn generic_arguments(path: &syn::Path) -> Vec<Option<&Type>> {
    let Some(PathArguments::AngleBracketed(list)) = path.segments.last().map(|it| &it.arguments)
    else {
        return Vec::new();
    };
    let positional = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(Some(ty)),
        GenericArgument::Const(_) => Some(None),
        _ => None,
    });
    positional.collect()
}
