//! Tests that look at a whole process, or change it, and so cannot share one.

use std::process::Command;
use std::{env, fs};

const CHILD: &str = "SPLINTER_SUITE_CHILD";

/// Names the program that runs the suite, if it was built for another processor.
const EMULATOR: &str = "SPLINTER_TEST_EMULATOR";

/// Runs `body` in a new process, in which the calling test, of this full `name`, is the only one.
#[track_caller]
pub fn in_own_process(name: &str, body: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return body();
    }
    let mut words = env::var_os(EMULATOR).into_iter().chain([env::current_exe().unwrap().into()]);
    let mut child = Command::new(words.next().unwrap());
    child.args(words);
    let output = child.args([name, "--exact", "--include-ignored"]).env(CHILD, "1").output();
    let output = output.unwrap();
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(output.status.success() && said.contains(" 1 passed"), "{}: {said}", output.status);
}

/// A number that the kernel keeps about this process, such as `Threads`, or `VmRSS` in KiB.
pub fn process_status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// How many extensions' libraries this process has mapped as code.
pub fn mapped_libraries() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:splinter") && line.contains(" r-x")).count()
}
