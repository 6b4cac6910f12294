//! Importing an export file.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use pollster::block_on;
use splinter_artifact::Artifact;
use splinter_client::{Client, Replace};
use splinter_console::control::ask;
use splinter_console::progress::Progress;
use splinter_console::text::{counted, escaped};
use splinter_console::upload::{bundled, while_compiling};
use splinter_console::{Usage, output};
use splinter_log::Error;
use splinter_log::export::{Export, Part};
use splinter_wire::control::{Command, Tenant};
use splinter_wire::{ErrorKind, Failure};

use crate::export::{Contents, check};
use crate::target::{Target, needs_force};

/// The least memory that a record takes on a server beside its key and its value.
const RECORD_OVERHEAD_BYTES: usize = 40;

/// What an import may do.
#[derive(Clone, Copy)]
pub struct ImportOptions {
    /// Write to a tenant that has data.
    pub force: bool,
    /// Send the extensions' native code, which the server loads if the operator sends it.
    pub trust_code: bool,
    /// Leave the extensions out.
    pub no_extensions: bool,
}

/// An export of which every byte has been checked.
pub struct CheckedExport {
    export: Export,
    contents: Contents,
    /// The least memory that its records will take. Those with a deadline may have expired.
    lasting_bytes: u64,
}

impl CheckedExport {
    /// Reads a file through, and refuses it if it is damaged.
    pub fn open(path: &Path, options: ImportOptions) -> Result<Self> {
        if path.metadata().is_ok_and(|it| !it.is_file()) || path.as_os_str() == "-" {
            Err(Usage(format!(
                "{path:?} is no regular file; name one that `tenant export` wrote"
            )))?;
        }
        let file =
            File::open(path).map_err(|error| Usage(format!("cannot read {path:?}: {error}")))?;
        let export = match Export::open(Box::new(file), &path.to_string_lossy()) {
            // The wrong file is far likelier than damage to the first few bytes of the right one.
            Err(Error::Damaged { .. }) => Err(Usage(format!(
                "{path:?} is not a file that `splinter tenant export` wrote, or its header is \
                 damaged; nothing was changed"
            )))?,
            opened => opened?,
        };
        let mut lasting_bytes = 0;
        let contents = check(&export, |part| {
            match part {
                Part::Extension(_) if options.no_extensions => {}
                Part::Extension(artifact) => {
                    let source = Artifact::parse(artifact.to_vec()).and_then(|it| it.source());
                    source
                        .context("an extension is unreadable; --no-extensions imports the rest")?;
                }
                Part::Ordered(table) => _ = name_of_ordered(table)?,
                Part::Records(_, rows) => {
                    for row in rows.iter().filter(|row| row.expiry_ms.is_none()) {
                        let bytes = row.key.len() + row.value.map_or(0, <[u8]>::len);
                        lasting_bytes += (bytes + RECORD_OVERHEAD_BYTES) as u64;
                    }
                }
            }
            Ok(())
        })?;
        Ok(Self { export, contents, lasting_bytes })
    }

    /// Writes its extensions, tables and records to the session's tenant.
    pub fn import(&self, client: &Client, options: ImportOptions) -> Result<Contents> {
        let mut target = Target::open(client)?;
        self.check_tenant(&target.before.tenant, options.force)?;
        let (total, mut progress) = (self.contents.records, None);
        let imported = self.export.read(|part, _| {
            match part {
                Part::Extension(_) if options.no_extensions => return Ok(()),
                Part::Extension(artifact) => install(client, artifact, options)?,
                Part::Ordered(table) => block_on(client.order_table(name_of_ordered(table)?))?,
                Part::Records(table, rows) => {
                    target.write(table, &rows, &mut |key, error| {
                        let (key, table) = (escaped(key), escaped(table));
                        Err(error).context(format!(
                            "cannot write \"{key:.200}\" in the table \"{table}\""
                        ))
                    })?;
                    let done = target.written_records;
                    progress
                        .get_or_insert_with(|| Progress::new("importing", Some(total)))
                        .advance(done, format!("{done} of {total} records"));
                }
            }
            target.has_changed = true;
            Ok(())
        });
        let extensions = if options.no_extensions { 0 } else { self.contents.extensions };
        imported
            .map(|()| Contents { extensions, ..self.contents })
            .map_err(|error| target.explain(error))
    }

    fn check_tenant(&self, tenant: &Tenant, force: bool) -> Result<()> {
        let Tenant { name, records, extensions, quota_bytes, .. } = tenant;
        if records + extensions > 0 && !force {
            let (records, extensions) =
                (counted(*records, "record"), counted(*extensions, "extension"));
            return Err(needs_force(format!("the tenant {name:?} has {records} and {extensions}")));
        }
        if let Some(quota) = quota_bytes.filter(|&quota| self.lasting_bytes > quota) {
            let message = format!(
                "the records need at least {} bytes, and the tenant {name:?} has a memory quota of \
                 {quota}; nothing was imported",
                self.lasting_bytes
            );
            Err(Failure::new(ErrorKind::Quota, message))?;
        }
        Ok(())
    }
}

fn name_of_ordered(table: &[u8]) -> Result<&str, Usage> {
    let not_text =
        |_| Usage(format!("the name of the ordered table \"{}\" is not UTF-8", escaped(table)));
    str::from_utf8(table).map_err(not_text)
}

/// Anyone can make a file whose native code is not what its source says. So the server is given the
/// source to compile, even by the operator, unless the code is this binary's own.
fn install(client: &Client, bytes: &[u8], options: ImportOptions) -> Result<()> {
    let artifact = Artifact::parse(bytes.to_vec())?;
    let name = escaped(&artifact.manifest().name);
    let replace = if options.force { Replace::Always } else { Replace::IfCompatible };
    let installed = if options.trust_code || bundled().any(|(_, own)| own == bytes) {
        block_on(client.install(bytes, replace)).map(drop).map_err(Into::into)
    } else {
        output::note(format_args!("compiling {name} on the server"));
        let command = Command::Install { source: Some(artifact.source()?), replace };
        while_compiling(|| ask(client, command)).map(drop)
    };
    installed.with_context(|| {
        format!("cannot install the extension \"{name}\" (--no-extensions imports the rest)")
    })
}
