//! The manual's sessions, run as they are written.

use crate::support::{Run, Scratch};

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), scratch.path("examples")).unwrap();

    let sessions =
        include_str!("../../docs/cli.md").split("```console").skip(1).map(|it| it.split_once("\n```").unwrap().0);
    let steps: Vec<_> = sessions.flat_map(|session| session.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 10);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let Run { code, stdout: printed, .. } = scratch.shell(&format!("exec 2>&1; {command}"));
        let matches = match shown.split_once("...") {
            Some((start, end)) => printed.starts_with(start) && printed.trim_end().ends_with(end),
            None => printed.trim_end() == shown,
        };
        assert!(code == 0 && matches, "$ {command}\n{printed}");
    }
}
