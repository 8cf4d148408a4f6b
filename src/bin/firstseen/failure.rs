//! Why a command stopped, and the exit code that says so.

use std::fmt::Display;
use std::io;

use firstseen::ErrorKind;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const EXIT_CODES: &str = "\
Exit codes:
  0  Done, or standard output was closed by its reader
  1  A read or write failed, or Kafka or the changelog refused it
  2  The arguments or the input are wrong
  3  There is no store at the path, or only a stale copy of a Kafka partition
  4  The store or the key is in use; try again
  5  The store is damaged
  6  The key is unknown, or there was nothing to do to it";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Io = 1,
    BadInput = 2,
    NoStore = 3,
    Busy = 4,
    Damaged = 5,
    NoSuchKey = 6,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    /// One line. It is empty if the command has already printed the cause.
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn silent(exit: Exit) -> Self {
        Self::new(exit, "")
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn io(name: impl Display, action: &str, cause: io::Error) -> Self {
        Self::new(Exit::Io, format_args!("{name}: cannot {action}: {cause}"))
    }

    /// An error that does not come from the operating system comes from a decoder, which has met bad input.
    pub fn of_read(place: impl Display, cause: io::Error) -> Self {
        let exit = if cause.raw_os_error().is_some() { Exit::Io } else { Exit::BadInput };
        Self::new(exit, format_args!("{place}: cannot read: {cause}"))
    }

    /// A closed pipe is no failure: its reader has all that it wants.
    pub fn of_stdout(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::silent(Exit::Done),
            _ => Self::io("standard output", "write", cause),
        }
    }
}

impl From<firstseen::Error> for Failure {
    fn from(error: firstseen::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidKey | ErrorKind::InvalidInput | ErrorKind::TooLarge | ErrorKind::Conflict => {
                Self::bad_input(error)
            }
            ErrorKind::NotFound | ErrorKind::NotAStore | ErrorKind::StaleReplica => Self::new(Exit::NoStore, error),
            ErrorKind::InUse | ErrorKind::InFlight => Self::new(Exit::Busy, error),
            ErrorKind::Damaged => Self::new(Exit::Damaged, format_args!("{error} (see `firstseen help repair`)")),
            ErrorKind::StaleState => {
                Self::new(Exit::Damaged, format_args!("{error} (see `firstseen repair --accept-stale-state`)"))
            }
            _ => Self::new(Exit::Io, error),
        }
    }
}
