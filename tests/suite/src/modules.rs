//! Modules that are written by hand, to do what no Rust function would.

use std::sync::{Arc, LazyLock};

use splinter_artifact::{Artifact, MODULE_TARGET, Manifest, Shape, Signature, Source};
use splinter_client::{ErrorKind, Placement};
use splinter_sandbox::Library;

use crate::{ClientId, FIRST_EDITION, IS_WASM, PROBE, ROGUE, Rig, SECOND_EDITION, SORTED, WAITER};

/// Each import, with a letter for the type of each parameter, and of its result if it has one.
pub const IMPORTS: [(&str, &str, &str); 18] = [
    ("take", "ii", "i"),
    ("get", "iiii", "i"),
    ("redeem", "i", "i"),
    ("range", "iiii", "i"),
    ("put", "iiiiiil", ""),
    ("update", "iiiiii", "i"),
    ("delete", "iiii", ""),
    ("ttl_ms", "iiii", "l"),
    ("checkpoint", "", "i"),
    ("now_us", "", "l"),
    ("seed", "", "l"),
    ("wait", "l", ""),
    ("wake_at", "l", ""),
    ("is_traced", "", "i"),
    ("log", "ii", ""),
    ("blame", "iiiiiii", ""),
    ("succeed", "ii", ""),
    ("fail", "iiii", ""),
];

/// Has the suite's own modules compiled, so that no test's call finds its client still at that.
pub(crate) fn compile_once() {
    static LIBRARIES: LazyLock<Vec<Arc<Library>>> = LazyLock::new(|| {
        let artifacts = [PROBE, ROGUE, SORTED, WAITER, FIRST_EDITION, SECOND_EDITION].into_iter();
        let artifacts = artifacts.filter(|_| IS_WASM).map(|it| Artifact::parse(it.into()).unwrap());
        let with_copies = artifacts.flat_map(|it| [it.for_clients().unwrap(), it]);
        with_copies.map(|it| Library::admit(it).unwrap()).collect()
    });
    LazyLock::force(&LIBRARIES);
}

/// The type that a letter of [`IMPORTS`] stands for.
pub fn type_of(letter: char) -> &'static str {
    if letter == 'i' { "i32" } else { "i64" }
}

/// The manifest of the extension `hand`, whose one function is `run`.
pub fn manifest() -> Manifest {
    let (doc, parameters, result_type, server_only, read_only) = Default::default();
    let (name, result) = ("run".into(), Shape::Opaque);
    let run = Signature { name, doc, parameters, result_type, result, server_only, read_only };
    Manifest {
        name: "hand".into(),
        abi: 1,
        target: MODULE_TARGET.into(),
        rustc: String::new(),
        functions: vec![run],
    }
}

/// An artifact with these parts.
pub fn pack(manifest: Manifest, module: &[u8]) -> Artifact {
    Artifact::new(manifest, module, &Source { name: "hand".into(), files: Default::default() })
}

/// The module that has these fields and nothing else.
pub fn bare(fields: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {fields})")).unwrap_or_else(|error| panic!("{error}"))
}

/// The extension `hand`, with every import, 1 MiB of memory that begins with `t`, and more `fields`.
///
/// Its entry runs `code`, and then returns the low byte of `$out` as a number.
pub fn hand(fields: &str, code: &str) -> Artifact {
    let types = |letters: &str| Vec::from_iter(letters.chars().map(type_of)).join(" ");
    let imports = String::from_iter(IMPORTS.map(|(name, parameters, result)| {
        let (parameters, result) = (types(parameters), types(result));
        format!(
            r#"(import "splinter" "{name}" (func ${name} (param {parameters}) (result {result})))"#
        )
    }));
    let fields = format!(
        r#"{imports} {fields} (memory (export "memory") 16) (data (i32.const 0) "t\18")
        (func $entry (export "splinter_resume") (param i32) (param $task i32) (param $len i32) (result i32)
            (local $out i32) (local $at i32)
            {code}
            (i32.store8 (i32.const 2) (local.get $out))
            (call $succeed (i32.const 1) (i32.const 2))
            (i32.const 0))"#
    );
    pack(manifest(), &bare(&fields))
}

/// A module whose argument is a program: a list of imports to call, and what to give each.
///
/// A step has 16 bytes. The first chooses an import, or else to suspend. The second's top bit marks the
/// table as ordered. Then come seven arguments of 16 bits, whose signs are extended.
pub fn interpreter() -> Artifact {
    let call = |(number, (name, parameters, result)): (usize, (&str, &str, &str))| {
        let argument = |(place, letter): (usize, char)| {
            let load =
                format!("({}.load16_s offset={} (local.get $at))", type_of(letter), 2 + 2 * place);
            let mark = "(i32.shl (i32.shr_u (i32.load8_u offset=1 (local.get $at)) (i32.const 7)) (i32.const 31))";
            if place == 1 { format!("(i32.or {load} {mark})") } else { load }
        };
        let arguments = String::from_iter(parameters.chars().enumerate().map(argument));
        let end = if result.is_empty() { "" } else { "drop" };
        format!(
            "(if (i32.eq (local.get $out) (i32.const {number})) (then (call ${name} {arguments}) {end}))"
        )
    };
    let (calls, count) =
        (String::from_iter(IMPORTS.into_iter().enumerate().map(call)), IMPORTS.len());
    // The program's head, of four bytes, ends at 16.
    let code = format!(
        "(if (i32.eqz (local.get $task)) (then (drop (call $take (i32.const 12) (local.get $len)))))
        (local.set $at (local.get $task))
        (block $end (loop $next
            (local.set $at (i32.add (local.get $at) (i32.const 16)))
            (br_if $end (i32.ge_u (local.get $at) (local.get $len)))
            (local.set $out (i32.rem_u (i32.load8_u (local.get $at)) (i32.const {})))
            (if (i32.ge_u (local.get $out) (i32.const {count})) (then (return (local.get $at))))
            {calls}
            (br $next)))",
        count + 4
    );
    hand("", &code)
}

/// Runs a program on a rig that has the [`interpreter`], and tells whether it succeeded. Whatever it does,
/// its call must end as some function's could, and the server must go on.
pub fn interpret(rig: &mut Rig, client: ClientId, placement: Placement, program: &[u8]) -> bool {
    // It is long enough for a head of that size. These steps only ask whether to yield.
    let program = [program, &[8; 256]].concat();
    let call = rig.invoke(client, placement, "hand.run", (program,));
    rig.settle();
    if !rig.has_ended(call) {
        rig.pass(std::time::Duration::from_millis(50));
    }
    if !rig.has_ended(call) {
        rig.cancel(client, call);
    }
    let status = rig.finish(call).status();
    assert!(
        !status
            .as_ref()
            .is_err_and(|it| matches!(it.kind(), ErrorKind::Disconnected | ErrorKind::Timeout)),
        "{status:?}"
    );
    rig.store(client, "alive", Some(1));
    status.is_ok()
}
