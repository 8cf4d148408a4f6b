//! The one error type.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a call to a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the file and the cause where there is one.
///
/// ```
/// use firstseen::{ErrorKind, Key};
///
/// assert_eq!(Key::new("").unwrap_err().kind(), ErrorKind::InvalidKey);
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    path: Option<PathBuf>,
    message: String,
    io: Option<Arc<io::Error>>,
}

/// The kinds of [`Error`] that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The key is empty or the nil UUID: a producer left the field unset.
    InvalidKey,
    /// An option or an argument is malformed or out of range.
    InvalidInput,
    /// Something is past a stated limit. The message gives the size and the limit.
    TooLarge,
    /// The store is open for writing elsewhere.
    InUse,
    /// There is no store at the path.
    NotFound,
    /// The folder holds something other than a store. It was left untouched.
    NotAStore,
    /// A file was written by a later release.
    NewerFormat,
    /// A file is missing, cut short or fails its checksum.
    Damaged,
    /// The operating system refused a call.
    Io,
    /// An earlier write or sync failed, so the store refuses writes until it is reopened.
    Failed,
    /// The store or pool belongs to the process from which this one was forked.
    Forked,
    /// The store was opened read-only.
    ReadOnly,
    /// The disk budget is used up. New keys are refused until expiry makes room.
    OverBudget,
    /// The key is leased or reserved.
    InFlight,
    /// The lease timed out and another caller took the key over.
    LeaseLost,
    /// A state value no longer has the version that the commit read or expected.
    Conflict,
    /// A repair may have left old values in the state, and no one has accepted that yet.
    StaleState,
    /// The store is a [`Replica`](crate::Replica) that no consumer is using, so it may be out of date.
    StaleReplica,
}

impl Error {
    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file or folder at fault.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The operating system's error, for [`ErrorKind::Io`] and an [`ErrorKind::Failed`] it caused.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, None, message.into(), None)
    }

    #[cold]
    pub(crate) fn at(kind: ErrorKind, path: &Path, message: impl Into<String>) -> Self {
        Self::build(kind, Some(path), message.into(), None)
    }

    #[cold]
    pub(crate) fn damaged(path: &Path, what: impl fmt::Display) -> Self {
        Self::at(ErrorKind::Damaged, path, format!("damaged: {what}"))
    }

    #[cold]
    pub(crate) fn io(path: &Path, action: &str, cause: io::Error) -> Self {
        let message = format!("cannot {action}: {cause}");
        Self::build(ErrorKind::Io, Some(path), message, Some(Arc::new(cause)))
    }

    #[cold]
    pub(crate) fn forked(what: &str) -> Self {
        let message = format!("this {what} was made before the process forked, and only the parent can use it");
        Self::new(ErrorKind::Forked, message)
    }

    /// The refusal that follows this error once it has stopped the store.
    #[cold]
    pub(crate) fn to_refusal(&self) -> Self {
        let message = format!("{}; the store refuses writes until it is reopened", self.0.message);
        // Damage needs a repair, not just a reopening, so callers must still be able to tell.
        let kind = if self.kind() == ErrorKind::Damaged { ErrorKind::Damaged } else { ErrorKind::Failed };
        Self::build(kind, self.path(), message, self.0.io.clone())
    }

    /// Refuses a `size` above `limit`.
    #[inline]
    pub(crate) fn check_limit(what: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
        if size <= limit {
            return Ok(());
        }
        let message = format!("{what} has {size} {unit}; the limit is {limit}");
        Err(Self::new(ErrorKind::TooLarge, message))
    }

    /// Whether the process or the system had no file descriptor left. The call then changed nothing.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        #[cfg(unix)]
        const CODES: [i32; 2] = [libc::EMFILE, libc::ENFILE];
        #[cfg(not(unix))]
        const CODES: [i32; 0] = [];
        self.io_error().and_then(io::Error::raw_os_error).is_some_and(|code| CODES.contains(&code))
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.is_io(io::ErrorKind::StorageFull) || self.is_io(io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        self.io_error().is_some_and(|cause| cause.kind() == kind)
    }

    fn build(kind: ErrorKind, path: Option<&Path>, message: String, io: Option<Arc<io::Error>>) -> Self {
        let path = path.map(Path::to_owned);
        Self(Arc::new(Details { kind, path, message, io }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path() {
            write!(f, "{}: ", path.display())?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
