//! Reading a module's sections, and refusing one that has state which could not be put back.

use std::collections::BTreeMap;

use wasmtime::wasmparser::{
    ConstExpr, DataKind, Element, ElementItems, ElementKind, Encoding, ExternalKind, Operator,
    Parser, Payload, TypeRef, ValType,
};

const MODULE_BYTES_MAX: usize = 8 << 20;
const INITIAL_MEMORY_BYTES_MAX: u64 = 16 << 20;
const TABLE_ENTRIES_MAX: u64 = 1 << 16;
const IMPORTS_MAX: u32 = 64;
const SEGMENTS_MAX: u32 = 1024;
const GLOBALS_MAX: usize = 1024;
const MUTABLE_GLOBALS_MAX: usize = 16;

/// The gaps between a module's data segments may add up to this, beyond its own size.
const DATA_GAPS_BYTES_MAX: usize = 1 << 20;

/// What is needed to put an instance back as it began.
#[derive(Default)]
pub(super) struct Outline {
    /// The names under which its mutable globals are exported.
    pub(super) globals: Vec<String>,
    /// The memory from `image_start` on. All else is zero.
    pub(super) image: Vec<u8>,
    pub(super) image_start: usize,
    pub(super) imports: u32,
    /// About what the engine keeps in each instance for its functions and tables.
    pub(super) context_bytes: usize,
}

const PASSIVE: &str = "it has a passive segment";

type Refusal = Box<dyn std::error::Error>;

fn require(holds: bool, rule: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(rule().into()) }
}

impl Outline {
    /// It takes time in proportion to the module's size. The engine checks all the rest.
    pub(super) fn of(module: &[u8]) -> Result<Self, String> {
        Self::read(module).map_err(|why| format!("its module is refused: {why}"))
    }

    fn read(module: &[u8]) -> Result<Self, Refusal> {
        require(module.len() <= MODULE_BYTES_MAX, || {
            format!("it is over the limit of {} MiB", MODULE_BYTES_MAX >> 20)
        })?;
        require(module.starts_with(b"\0asm"), || "it is not WebAssembly".into())?;
        let (mut outline, mut segments, mut memory_bytes) = (Self::default(), Vec::new(), 0);
        let mut tables = Vec::new();
        // By index, with the name of each once that is known.
        let mut mutable = BTreeMap::new();
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::Version { encoding: Encoding::Component, .. } => {
                    Err("it is a component, not a core module")?
                }
                Payload::StartSection { .. } => Err("it has a start function")?,
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        outline.imports += 1;
                        require(outline.imports <= IMPORTS_MAX, || {
                            format!("it has more than {IMPORTS_MAX} imports")
                        })?;
                        require(matches!(import.ty, TypeRef::Func(_)), || {
                            format!("it imports {:?}, which is no function", import.name)
                        })?;
                    }
                }
                Payload::MemorySection(memories) => {
                    for memory in memories {
                        memory_bytes = memory?.initial.saturating_mul(1 << 16);
                        let most_mib = INITIAL_MEMORY_BYTES_MAX >> 20;
                        require(memory_bytes <= INITIAL_MEMORY_BYTES_MAX, || {
                            format!("its memory begins with more than {most_mib} MiB")
                        })?;
                    }
                }
                Payload::FunctionSection(functions) => {
                    outline.context_bytes += 32 * functions.count() as usize
                }
                Payload::TableSection(all) => {
                    tables = all
                        .into_iter()
                        .map(|it| it.map(|it| it.ty.initial))
                        .collect::<Result<_, _>>()?;
                    let entries = tables.iter().fold(0, |sum: u64, len| sum.saturating_add(*len));
                    require(entries <= TABLE_ENTRIES_MAX, || {
                        format!("its tables have more than {TABLE_ENTRIES_MAX} entries")
                    })?;
                    outline.context_bytes += 8 * entries as usize;
                }
                Payload::ElementSection(all) => {
                    check_segments(all.count())?;
                    let mut entries = 0;
                    all.into_iter()
                        .try_for_each(|it| check_element(it?, &tables).map(|len| entries += len))?;
                    require(entries <= TABLE_ENTRIES_MAX, || {
                        format!("its elements have more than {TABLE_ENTRIES_MAX} entries")
                    })?;
                }
                Payload::GlobalSection(globals) => {
                    require(globals.count() as usize <= GLOBALS_MAX, || {
                        format!("it has more than {GLOBALS_MAX} globals")
                    })?;
                    for (index, global) in (0..).zip(globals) {
                        let kind = global?.ty;
                        require(!matches!(kind.content_type, ValType::Ref(_)), || {
                            "a global holds a reference".into()
                        })?;
                        mutable.extend(kind.mutable.then_some((index, None)));
                    }
                    require(mutable.len() <= MUTABLE_GLOBALS_MAX, || {
                        format!("it has more than {MUTABLE_GLOBALS_MAX} mutable globals")
                    })?;
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        if export.kind == ExternalKind::Global {
                            mutable.entry(export.index).and_modify(|it| *it = Some(export.name));
                        }
                    }
                }
                Payload::DataSection(all) => {
                    check_segments(all.count())?;
                    for segment in all {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else {
                            Err(PASSIVE)?
                        };
                        segments.push((offset_of(&offset_expr)? as usize, segment.data));
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    body.get_operators_reader()?
                        .into_iter()
                        .try_for_each(|it| check_operator(&it?))?;
                }
                _ => {}
            }
        }
        let names = mutable.into_values().map(|name| name.map(String::from)).collect::<Option<_>>();
        outline.globals = names
            .ok_or("a mutable global is not exported; link it with `--export=__stack_pointer`")?;

        let end = segments.iter().map(|(start, data)| start + data.len()).max().unwrap_or(0);
        outline.image_start = segments.iter().map(|(start, _)| *start).min().unwrap_or(0);
        let len = end - outline.image_start;
        require(end as u64 <= memory_bytes, || "its data lies outside its memory".into())?;
        require(len <= module.len() + DATA_GAPS_BYTES_MAX, || {
            "its data segments lie too far apart".into()
        })?;
        outline.image = vec![0; len];
        for (start, data) in segments {
            outline.image[start - outline.image_start..][..data.len()].copy_from_slice(data);
        }
        Ok(outline)
    }
}

fn check_segments(count: u32) -> Result<(), Refusal> {
    require(count <= SEGMENTS_MAX, || format!("it has more than {SEGMENTS_MAX} segments"))
}

fn offset_of(expression: &ConstExpr<'_>) -> Result<u64, Refusal> {
    match expression.get_operators_reader().read()? {
        Operator::I32Const { value } => Ok(value.cast_unsigned().into()),
        _ => Err("a segment's offset is no constant".into()),
    }
}

/// Gives the number of its entries. One that did not fit its table would trap in every new instance.
fn check_element(element: Element<'_>, tables: &[u64]) -> Result<u64, Refusal> {
    let len = u64::from(match element.items {
        ElementItems::Functions(items) => items.count(),
        ElementItems::Expressions(_, items) => items.count(),
    });
    match element.kind {
        ElementKind::Passive => Err(PASSIVE)?,
        ElementKind::Declared => {}
        ElementKind::Active { table_index, offset_expr } => {
            let room = tables.get(table_index.unwrap_or(0) as usize).copied().unwrap_or(0);
            require(offset_of(&offset_expr)? + len <= room, || {
                "its elements lie outside their table".into()
            })?;
        }
    }
    Ok(len)
}

fn check_operator(operator: &Operator<'_>) -> Result<(), Refusal> {
    use Operator::*;
    match operator {
        TableSet { .. }
        | TableGrow { .. }
        | TableFill { .. }
        | TableCopy { .. }
        | TableInit { .. } => Err("it changes a table".into()),
        DataDrop { .. } | ElemDrop { .. } => Err("it drops a segment".into()),
        _ => Ok(()),
    }
}
