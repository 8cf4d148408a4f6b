//! Help and completions.

use crate::support::Scratch;

const COMMANDS: &str = "dedup get stats list forget retry export import verify repair backup completions";

#[test]
fn every_command_has_help_with_an_example() {
    let scratch = Scratch::new();
    let overview = scratch.run("--help");
    assert!(overview.ok().contains("Exit codes:"));
    for command in COMMANDS.split(' ') {
        assert!(overview.stdout.contains(&format!("\n  {command} ")), "{command}");
        let help = scratch.run(&format!("{command} --help"));
        assert!(help.ok().split_once("Examples:").unwrap().1.contains(&format!("firstseen {command} ")));
    }
    scratch.run("dedup").fails(2, "Usage:");
}

#[test]
fn completions_know_the_commands_and_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let run = Scratch::new().run(&format!("completions {shell}"));
        assert!(COMMANDS.split(' ').chain(["must-exist"]).all(|word| run.ok().contains(word)), "{shell}");
    }
}
