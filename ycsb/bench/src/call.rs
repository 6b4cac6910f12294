//! `splinter bench call`: the user's own functions, from the command line or a workload file.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use splinter_console::upload::{bundled, module_for, upload_for};
use splinter_console::{Common, Usage, input};
use splinter_workloads::{Calls, Code, Script};

use crate::measure::sweep;
use crate::options::{CallArgs, LoadArgs, Swept};
use crate::{checks, testbed};

const TITLE_CHARS_MAX: usize = 100;

pub(crate) fn measure(common: &Common, load: &LoadArgs, args: &CallArgs) -> Result<ExitCode> {
    let (title, script) = match (&args.workload, &args.function) {
        (Some(file), _) => {
            (file.file_name().unwrap_or_default().to_string_lossy().into(), read(file)?)
        }
        (None, function) => {
            let function = function.as_deref().expect("the command line has one or the other");
            let words = [&[function.to_owned()], &args.arguments[..]].concat().join(" ");
            (words, Script::of_one(function, &args.arguments).map_err(Usage)?)
        }
    };
    let title: String = title.chars().take(TITLE_CHARS_MAX).collect();
    let (variants, code) =
        (variants(&args.sweeps, &script, load)?, code(&script, args, load.wasm)?);
    let make = || Ok(Calls::new(&title, script.clone(), code.clone(), variants[0].1.clone()));
    let variants: Vec<_> =
        variants.iter().map(|(name, values)| (name.clone(), &values[..])).collect();
    sweep(common, load, testbed::copies(common, load, make)?, &variants, |calls, values, _| {
        calls.sweep_to(values)
    })
}

/// Paths in the file are relative to its folder.
fn read(file: &Path) -> Result<Script, Usage> {
    let in_file = |fault: &dyn std::fmt::Display| Usage(format!("{}: {fault}", file.display()));
    let text = input::text_of(file).map_err(|error| in_file(&error))?;
    let mut script = Script::parse(&text).map_err(|error| in_file(&error))?;
    for path in &mut script.extensions {
        let beside = file.with_file_name(&path);
        if beside.exists() || bundled().all(|(name, _)| path.as_os_str() != name) {
            *path = beside;
        }
    }
    Ok(script)
}

/// What the user has named, and any other bundled extension that is called.
fn code(script: &Script, args: &CallArgs, is_wasm: bool) -> Result<Vec<Code>> {
    let paths = script.extensions.iter().chain(&args.extensions);
    let own = paths
        .map(|path| if is_wasm { module_for(path) } else { upload_for(path)?.compiled() })
        .collect::<Result<Vec<_>>>()?;
    let is_wanted = |name: &str| {
        script.extension_names().any(|it| it == name)
            && own.iter().all(|it| it.manifest().name != name)
    };
    let mut code: Vec<_> =
        bundled().filter(|it| is_wanted(it.0)).map(|it| Code::Bundled(it.0, it.1)).collect();
    code.extend(own.into_iter().map(|artifact| Code::Own(artifact.into())));
    Ok(code)
}

/// A name for a combination of swept values, and those values by their names.
type Variant = (Option<String>, Vec<(String, String)>);

fn variants(sweeps: &[Swept], script: &Script, load: &LoadArgs) -> Result<Vec<Variant>> {
    let mut all = vec![Vec::new()];
    for (at, Swept { name, values }) in sweeps.iter().enumerate() {
        if Calls::PARAMS.contains(&name.as_str()) || sweeps[..at].iter().any(|it| it.name == *name)
        {
            bail!(Usage(format!("the name {name} is taken; give this --sweep another")));
        }
        if !script.uses(name) {
            bail!(Usage(format!(
                "no argument of a measured call has {{{name}}}, which --sweep would set"
            )));
        }
        checks::check_list(&format!("sweep {name}"), values)?;
        checks::check_series(load, all.len() * values.len())?;
        let with = |earlier: &Vec<_>, value: &String| {
            [earlier.clone(), vec![(name.clone(), value.clone())]].concat()
        };
        all = all
            .iter()
            .flat_map(|earlier| values.iter().map(|value| with(earlier, value)))
            .collect();
    }
    let is_swept = all.len() > 1;
    let name = |values: &[(String, String)]| {
        Vec::from_iter(values.iter().map(|(name, it)| format!("{name} {it}"))).join(", ")
    };
    Ok(all.into_iter().map(|values| (is_swept.then(|| name(&values)), values)).collect())
}
