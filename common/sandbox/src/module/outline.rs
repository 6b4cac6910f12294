//! Reading a module's sections, and refusing one that has state which could not be put back.

use std::collections::BTreeMap;

use wasmtime::wasmparser::{
    DataKind, Encoding, ExternalKind, Operator, Parser, Payload, TypeRef, ValType,
};

const MODULE_BYTES_MAX: usize = 8 << 20;
const INITIAL_MEMORY_BYTES_MAX: u64 = 16 << 20;
const TABLE_ENTRIES_MAX: u64 = 1 << 16;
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
    pub(super) table_entries: usize,
}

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
                Payload::TableSection(tables) => {
                    let entries = tables.into_iter().try_fold(0, |sum: u64, table| {
                        table.map(|it| sum.saturating_add(it.ty.initial))
                    })?;
                    require(entries <= TABLE_ENTRIES_MAX, || {
                        format!("its tables have more than {TABLE_ENTRIES_MAX} entries")
                    })?;
                    outline.table_entries = entries as usize;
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
                    for segment in all {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else { continue };
                        let Operator::I32Const { value } =
                            offset_expr.get_operators_reader().read()?
                        else {
                            Err("a data segment's offset is no constant")?
                        };
                        segments.push((value.cast_unsigned() as usize, segment.data));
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
