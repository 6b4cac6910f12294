//! The modules of the extension and its path crates, with the names that each defines and imports.

use std::collections::{HashMap, HashSet};

use proc_macro2::TokenStream;
use splinter_artifact::Source;
use syn::{Ident, Item, UseTree, Visibility};

use super::attributes::{Attributes, Cfg};
use super::definition::Definition;
use super::outline::{Outline, outline, unraw};
use crate::diagnostics::SourceError;
use crate::package::ROOT;
use crate::plan::Plan;
use crate::source::PATH_BYTES_MAX;

/// The number of the extension's root module.
pub(super) const ROOT_MODULE: usize = 0;

/// Modules nested more deeply, and imports by longer paths, are not followed.
const DEPTH_MAX: usize = 16;

/// A path as its segments. They are shared, since one prefix can serve many imports.
pub(super) type Path = Vec<std::rc::Rc<str>>;

/// What is known of a crate, and of the path crates that it leads to.
pub(super) struct Crate {
    pub(super) modules: Vec<Module>,
    /// The `pub async fn`s at the root.
    pub(super) functions: Vec<(syn::Signature, Attributes)>,
}

#[derive(Default)]
pub(super) struct Module {
    /// The root module of its crate.
    pub(super) root: usize,
    pub(super) parent: usize,
    /// In a root module, the root of each path crate that its crate can name.
    pub(super) crates: HashMap<String, usize>,
    pub(super) children: HashMap<String, usize>,
    pub(super) types: HashMap<String, Definition>,
    pub(super) imports: HashMap<String, Path>,
    /// The paths before each `::*`.
    pub(super) globs: Vec<Path>,
}

impl Crate {
    /// Parses the roots and the modules below them. Only a function that cannot be read is an
    /// error: any other item is left out, which makes the types that depend on it opaque.
    pub(super) fn parse(source: &Source, plan: &Plan, cfg: &Cfg) -> Result<Self, SourceError> {
        let tokens = source.files[ROOT].parse().map_err(|error: proc_macro2::LexError| {
            SourceError { message: error.to_string(), line: error.span().start().line }
        })?;
        // The roots come first, from the extension's backwards.
        let crates: Vec<_> = plan.crates.iter().rev().collect();
        let root_of = |name: &str| crates.iter().position(|it| it.name == name);
        let roots = crates.iter().enumerate().map(|(root, it)| {
            let used =
                it.uses.iter().filter_map(|(alias, name)| Some((alias.clone(), root_of(name)?)));
            Module { root, parent: root, crates: used.collect(), ..Module::default() }
        });
        let parsed = Self { modules: roots.collect(), functions: Vec::new() };
        let files_read = crates.iter().map(|it| it.root()).collect();
        let mut parser = Parser { source, cfg: Cfg::new(), parsed, files_read };
        let path_crates =
            crates[1..].iter().map(|it| source.files[&it.root()].parse().unwrap_or_default());
        for (root, tokens) in [tokens].into_iter().chain(path_crates).enumerate() {
            parser.cfg = cfg.iter().cloned().chain(crates[root].cfg()).collect();
            parser.module(root, tokens, &[&crates[root].folder()])?;
        }
        Ok(parser.parsed)
    }
}

struct Parser<'a> {
    source: &'a Source,
    /// What holds in the crate that is being read.
    cfg: Cfg,
    parsed: Crate,
    files_read: HashSet<String>,
}

impl Parser<'_> {
    /// Reads the items of a module whose children's files are in `folder`.
    fn module(
        &mut self,
        id: usize,
        tokens: TokenStream,
        folder: &[&str],
    ) -> Result<(), SourceError> {
        for outline in outline(tokens) {
            match outline.parse() {
                Ok(item) => self.item(id, item, outline, folder)?,
                Err(why) if outline.is_function && id == ROOT_MODULE => {
                    let message = format!("this function's signature cannot be read: {why}");
                    return Err(SourceError { message, line: outline.line });
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn item(
        &mut self,
        id: usize,
        item: Item,
        outline: Outline,
        folder: &[&str],
    ) -> Result<(), SourceError> {
        let Some(attributes) = Attributes::active(attributes_of(&item), &self.cfg) else {
            return Ok(());
        };
        let module = &mut self.parsed.modules[id];
        let mut define = |name, definition| drop(module.types.insert(name, definition));
        match item {
            Item::Struct(it) => define(unraw(&it.ident), Definition::of_struct(id, &it, &self.cfg)),
            Item::Enum(it) => define(unraw(&it.ident), Definition::of_enum(id, &it, &self.cfg)),
            Item::Type(it) => define(unraw(&it.ident), Definition::of_alias(id, it)),
            Item::Use(it) => module.import(Path::new(), &it.tree),
            Item::Mod(it) if !attributes.has("path") && folder.len() < DEPTH_MAX => {
                self.child(id, &unraw(&it.ident), outline.module_body, folder)?;
            }
            Item::Fn(it) if id == ROOT_MODULE && matches!(it.vis, Visibility::Public(_)) => {
                self.parsed.functions.push((it.sig, attributes));
            }
            _ => {}
        }
        Ok(())
    }

    fn child(
        &mut self,
        parent: usize,
        name: &str,
        body: Option<TokenStream>,
        folder: &[&str],
    ) -> Result<(), SourceError> {
        let id = self.parsed.modules.len();
        let root = self.parsed.modules[parent].root;
        self.parsed.modules.push(Module { root, parent, ..Module::default() });
        self.parsed.modules[parent].children.insert(name.into(), id);
        let folder = [folder, &[name]].concat();
        // Joining a long path for each of many modules would take quadratic time.
        let can_exist = folder.iter().map(|part| part.len()).sum::<usize>() <= PATH_BYTES_MAX;
        let tokens = body.or_else(|| can_exist.then(|| self.file(&folder.join("/")))?);
        self.module(id, tokens.unwrap_or_default(), &folder)
    }

    /// The tokens of a module's file, the first time that they are asked for.
    fn file(&mut self, stem: &str) -> Option<TokenStream> {
        let paths = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        let path = paths.into_iter().find(|path| self.source.files.contains_key(path))?;
        let text = &self.source.files[&path];
        self.files_read.insert(path).then(|| text.parse().ok())?
    }
}

impl Module {
    fn import(&mut self, mut path: Path, tree: &UseTree) {
        let mut bind = |mut path: Path, target: &Ident, alias: Option<&Ident>| {
            if target != "self" {
                path.push(unraw(target).into());
            }
            let name = alias.map(unraw).or(path.last().map(|last| last.to_string()));
            self.imports.insert(name.unwrap_or_default(), path);
        };
        match tree {
            UseTree::Name(it) => bind(path, &it.ident, None),
            UseTree::Rename(it) => bind(path, &it.ident, Some(&it.rename)),
            UseTree::Glob(_) => self.globs.push(path),
            UseTree::Group(it) => it.items.iter().for_each(|tree| self.import(path.clone(), tree)),
            UseTree::Path(it) if path.len() < DEPTH_MAX => {
                path.push(unraw(&it.ident).into());
                self.import(path, &it.tree);
            }
            _ => {}
        }
    }
}

fn attributes_of(item: &Item) -> &[syn::Attribute] {
    match item {
        Item::Struct(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        _ => &[],
    }
}
