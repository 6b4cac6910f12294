//! The names that an extension may not use, and the reasons that its author is given.

const ASSEMBLY: &str = "assembly is not checked for safety";
const READS: &str = "it reads the build machine";
const LINKS: &str = "it changes how the library is linked";

/// Why the macro `name` is forbidden, if it is.
pub(super) fn against_macro(name: &str) -> Option<&'static str> {
    match name {
        "asm" | "global_asm" | "naked_asm" => Some(ASSEMBLY),
        "include" | "include_str" | "include_bytes" | "env" | "option_env" => Some(READS),
        _ => None,
    }
}

/// Why the attribute `name` is forbidden, if it is.
pub(super) fn against_attribute(name: &str) -> Option<&'static str> {
    match name {
        "naked" => Some(ASSEMBLY),
        "path" | "debugger_visualizer" => Some(READS),
        "no_mangle" | "export_name" | "linkage" => Some(LINKS),
        "link" | "link_name" | "link_ordinal" | "link_section" => Some(LINKS),
        "feature" => Some("unstable features can get around the compiler's checks"),
        _ => None,
    }
}

pub(super) fn is_marker(name: &str) -> bool {
    matches!(name, "server_only" | "read_only")
}

/// Whether the macro takes expressions, in which a name that is forbidden elsewhere is a variable.
pub(super) fn is_standard_macro(name: &str) -> bool {
    matches!(name, "format" | "format_args" | "vec" | "write" | "writeln" | "matches" | "panic")
        || name.trim_start_matches("debug_").starts_with("assert")
}

/// Whether serde's derive takes the string after `key =` as text, and not as code.
pub(super) fn is_serde_text(key: &str) -> bool {
    matches!(key, "rename" | "alias" | "tag" | "content" | "expecting")
}

/// Whether a type or a bound can have `word` next to another word.
pub(super) fn joins_words(word: &str) -> bool {
    matches!(word, "as" | "async" | "const" | "dyn" | "extern" | "fn" | "for" | "impl" | "mut")
        || matches!(word, "unsafe" | "use" | "where")
}
