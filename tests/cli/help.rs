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

#[cfg(unix)]
#[test]
fn the_examples_run_one_after_another() {
    let scratch = Scratch::new();
    scratch.write("ids.txt", "order-42\n");
    scratch.write("events.jsonl", include_str!("../../examples/data/events.jsonl"));
    scratch.write("orders.csv", include_str!("../../examples/data/orders.csv"));
    scratch.run("dedup orders orders.csv -f shop -f order").ok();
    for command in [""].into_iter().chain(COMMANDS.split(' ')) {
        let help = scratch.run(&format!("{command} --help"));
        for example in help.ok().split_once("Examples:\n").unwrap().1.lines().take_while(|it| !it.is_empty()) {
            let run = scratch.shell(example);
            // Some name a key that the store does not have.
            assert!(run.code == 0 || run.code == 6, "{example}: {run:?}");
        }
    }
}

#[test]
fn completions_know_the_commands_and_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let run = Scratch::new().run(&format!("completions {shell}"));
        assert!(COMMANDS.split(' ').chain(["must-exist"]).all(|word| run.ok().contains(word)), "{shell}");
    }
}
