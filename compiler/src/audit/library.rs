//! The linked library: it imports nothing, runs nothing when loaded, keeps no state, and exports
//! its entry alone.

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, elf};
use splinter_api::abi::{ENTRY_SYMBOL, VERSION_SECTIONS};

const STATE: &str = "error: the extension has writable data, but a function cannot keep state \
    between calls\nhelp: look for a `static` that holds an atomic; keep state in a table instead";

/// The oldest version of the ABI that has all that `library` uses, so that the most hosts run it.
pub(crate) fn abi(library: &[u8]) -> object::Result<u32> {
    let file = ElfFile64::<Endianness>::parse(library)?;
    let used = VERSION_SECTIONS.iter().find(|(_, section)| file.section_by_name(section).is_some());
    Ok(used.map_or(1, |&(version, _)| version))
}

/// All that is wrong with `library`, whose source has a static at each of `statics`.
pub(crate) fn faults(library: &[u8], statics: &[String]) -> object::Result<Vec<String>> {
    let file = ElfFile64::<Endianness>::parse(library)?;
    let endian = file.endian();
    let mut faults = Vec::new();
    let mut fault = |what: &str| faults.push(format!("error: the extension's library {what}"));

    let mut has_entry = false;
    for symbol in file.dynamic_symbols() {
        match symbol.name()? {
            name if symbol.is_undefined() => fault(&format!("imports `{name}`")),
            ENTRY_SYMBOL => has_entry = true,
            name => fault(&format!("exports `{name}`")),
        }
    }
    if !has_entry {
        fault("has no entry point");
    }

    let segments = file.elf_program_headers();
    for segment in segments {
        for entry in segment.dynamic(endian, library)?.unwrap_or_default() {
            match entry.d_tag(endian) {
                elf::DT_NEEDED => fault("needs another library"),
                elf::DT_INIT | elf::DT_INIT_ARRAY | elf::DT_PREINIT_ARRAY => {
                    fault("has an initialiser");
                }
                elf::DT_FINI | elf::DT_FINI_ARRAY => fault("has a finaliser"),
                elf::DT_TEXTREL => fault("changes its own code"),
                _ => {}
            }
        }
    }

    let of_type = |kind| segments.iter().filter(move |it| it.p_type(endian) == kind);
    let span = |it: &elf::ProgramHeader64<_>| {
        it.p_vaddr(endian)..it.p_vaddr(endian).saturating_add(it.p_memsz(endian))
    };
    // The loader makes this part read-only once it has filled in the addresses.
    let sealed = of_type(elf::PT_GNU_RELRO).next().map_or(0..0, span);
    let writable = of_type(elf::PT_LOAD).filter(|it| it.p_flags(endian).contains(elf::PF_W));
    if writable.map(span).any(|it| it.start < sealed.start || sealed.end < it.end)
        || of_type(elf::PT_TLS).next().is_some()
    {
        let notes = statics.iter().map(|place| format!("\nnote: there is a static at {place}"));
        faults.push(STATE.to_owned() + &notes.collect::<String>());
    }
    Ok(faults)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    // No source that passes the earlier checks gives such a library, so this one is built apart.
    #[test]
    fn an_ordinary_library_has_every_fault() {
        let folder = tempfile::tempdir().unwrap();
        let code = r#"#[no_mangle] pub extern "C" fn pid() -> u32 { std::process::id() }"#;
        fs::write(folder.path().join("plain.rs"), code).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.current_dir(folder.path()).args(["--crate-type=cdylib", "plain.rs"]);
        assert!(rustc.status().unwrap().success());
        let library = fs::read(folder.path().join("libplain.so")).unwrap();
        let faults = faults(&library, &[]).unwrap().concat();
        let symbols = ["imports `getpid`", "exports `pid`", "no entry point", "another library"];
        for fault in symbols.into_iter().chain(["initialiser", "finaliser", "writable data"]) {
            assert!(faults.contains(fault), "{fault}: {faults}");
        }
    }
}
