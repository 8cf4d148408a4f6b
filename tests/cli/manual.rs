//! The manual's sessions, run as they are written.

use std::path::Path;
use std::process::Command;
use std::{env, iter};

use crate::support::Scratch;

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), scratch.path("examples")).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_firstseen")).parent().unwrap().to_owned();
    let path = env::join_paths(iter::once(binaries).chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();

    let sessions =
        include_str!("../../docs/cli.md").split("```console").skip(1).map(|it| it.split_once("\n```").unwrap().0);
    let steps: Vec<_> = sessions.flat_map(|session| session.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 10);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-c", &format!("exec 2>&1; {command}")]).env("PATH", &path).current_dir(scratch.path("."));
        let output = output.output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let matches = match shown.split_once("...") {
            Some((start, end)) => printed.starts_with(start) && printed.trim_end().ends_with(end),
            None => printed.trim_end() == shown,
        };
        assert!(output.status.success() && matches, "$ {command}\n{printed}");
    }
}
