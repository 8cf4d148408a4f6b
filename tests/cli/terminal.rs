//! What a person at a terminal sees.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use firstseen::Store;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::support::{Scratch, key};

/// Runs the command with one stream on a terminal, and returns what that was sent.
fn screen(scratch: &Scratch, arguments: &str, stream: fn(&mut Command, Stdio) -> &mut Command) -> String {
    let near = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::grantpt(&near).and_then(|()| pty::unlockpt(&near)).unwrap();
    let name = pty::ptsname(&near, []).unwrap();
    let far = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let mut child = stream(scratch.command(arguments).env("TERM", "xterm"), far.into()).spawn().unwrap();
    let mut sent = Vec::new();
    // A terminal whose far end has closed gives an error in place of an end of file.
    let _ = File::from(near).read_to_end(&mut sent);
    assert!(child.wait().unwrap().success());
    String::from_utf8(sent).unwrap()
}

#[test]
fn a_progress_bar_is_drawn_unless_quiet() {
    let scratch = Scratch::new();
    scratch.write("ids", "a\nb\n");
    let sent = screen(&scratch, "dedup seen ids", Command::stderr);
    assert!(sent.contains("4 B of 4 B") && sent.ends_with("2 new, 0 duplicates\r\n"), "{sent:?}");
    assert_eq!(screen(&scratch, "dedup seen ids --quiet", Command::stderr), "");
}

#[test]
fn records_and_json_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("ids", "a\x1b[2J\tb\r\n");
    assert_eq!(screen(&scratch, "dedup seen ids", Command::stdout), "a\\u001b[2J\tb\r\n");

    let _ = Store::open(scratch.path("seen")).unwrap().process(key("done"), None, |_| Ok("\u{9b}2J\x7f")).unwrap();
    for arguments in ["get seen done --json", "export seen"] {
        assert!(screen(&scratch, arguments, Command::stdout).contains(r#""result":"\u009b2J\u007f""#));
    }
}
