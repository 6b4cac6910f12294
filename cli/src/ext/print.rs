//! How the `ext` commands show an extension.

use std::io;

use splinter_artifact::Signature;
use splinter_console::output;
use splinter_console::text::printable;
use splinter_wire::control::Extension;

/// Enough digits of a hash to tell versions apart by eye.
pub(super) const HASH_DIGITS: usize = 12;

pub(super) fn print_extension(prefix: &str, extension: &Extension) -> io::Result<()> {
    let Extension { hash, trouble, manifest, .. } = extension;
    let name = &manifest.name;
    if let Some(trouble) = trouble {
        return output::line(printable(&format!("{prefix}{name}: {trouble}")));
    }
    let tier = if manifest.is_module() { " [wasm]" } else { "" };
    output::line(printable(&format!("{prefix}{name} ({hash:.HASH_DIGITS$}){tier}")))?;
    for signature @ Signature { doc, read_only, server_only, .. } in &manifest.functions {
        let read_only = if *read_only { " [read-only]" } else { "" };
        let server_only = if *server_only { " [server-only]" } else { "" };
        output::line(printable(&format!("  {name}.{signature}{read_only}{server_only}")))?;
        if !doc.is_empty() {
            output::line(format_args!("      {}", printable(doc)))?;
        }
    }
    Ok(())
}
