//! The store that a command names, and the ways to open it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use firstseen::{Builder, FOREVER, Replica, Store};

use crate::failure::{Exit, Failure, Result};
use crate::show;

#[derive(clap::Args)]
pub struct Location {
    /// The store's folder
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Location {
    pub fn path(&self) -> Result<&Path> {
        if self.dir.is_file() {
            let message = format_args!("{} is a file; the store's folder comes first", self.dir.display());
            return Err(Failure::new(Exit::NoStore, message));
        }
        Ok(&self.dir)
    }

    /// Opens a snapshot, beside any writer.
    pub fn read(&self) -> Result<Store> {
        Ok(Store::builder().read_only(true).open(self.path()?)?)
    }

    /// Opens a snapshot to report on, and warns if it is a stale copy of a Kafka partition.
    pub fn read_for_report(&self) -> Result<Store> {
        let store = self.read()?;
        if let Ok(Some(replica)) = Replica::of(&store)
            && let Err(stale) = replica.check_current()
        {
            show::note(format_args!("{stale}"));
        }
        Ok(store)
    }

    /// The path, for a command that will write there. A store's files are private, so those made by
    /// another user, such as root, would lock its owner out.
    pub fn writable_path(&self) -> Result<&Path> {
        #[cfg(unix)]
        if let Ok(entries) = self.dir.read_dir() {
            use std::os::unix::fs::MetadataExt;

            let files = entries.flatten().filter(|it| it.file_name().as_encoded_bytes().starts_with(b"firstseen."));
            let mut owners = files.filter_map(|it| it.metadata().ok()).map(|it| it.uid());
            let user = rustix::process::geteuid();
            if let Some(owner) = owners.find(|&owner| user.is_root() && owner != user.as_raw()) {
                return Err(Failure::bad_input(format_args!(
                    "{}: the store belongs to user {owner}, who could not read what root writes; use `sudo -u '#{owner}'`",
                    self.dir.display()
                )));
            }
        }
        self.path()
    }
}

/// The options of the commands that can create a store.
#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct Creation {
    /// How long keys are remembered, such as 36h, 7d or forever. It is stored, and applies to the keys
    /// that are there already [default for a new store: forever]
    #[arg(long, value_name = "TIME", value_parser = parse_retention)]
    pub retention: Option<Duration>,
    /// Fail if there is no store, instead of creating one
    #[arg(long)]
    pub must_exist: bool,
}

impl Creation {
    pub fn builder(&self) -> Builder {
        let builder = Store::builder().initial_retention(FOREVER).create(!self.must_exist);
        match self.retention {
            Some(retention) => builder.retention(retention),
            None => builder,
        }
    }
}

pub fn parse_retention(text: &str) -> Result<Duration, humantime::DurationError> {
    if text.eq_ignore_ascii_case("forever") { Ok(FOREVER) } else { humantime::parse_duration(text) }
}

/// The counterpart of [`parse_retention`], in days at most: months and years have no round length.
pub fn format_retention(retention: Option<Duration>) -> String {
    let Some(retention) = retention else { return "forever".to_owned() };
    let days = retention.as_secs() / 86_400;
    match humantime::format_duration(retention - Duration::from_secs(days * 86_400)) {
        rest if days == 0 => rest.to_string(),
        rest if rest.get_ref().is_zero() => format!("{days}d"),
        rest => format!("{days}d {rest}"),
    }
}
