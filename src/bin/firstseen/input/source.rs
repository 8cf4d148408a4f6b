//! The files that a command reads.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Sources {
    /// The files to read, in order; - is standard input
    #[arg(value_name = "FILE", default_value = "-", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl Sources {
    /// Fails for a file that is missing, before any other is read.
    pub fn find(&self) -> Result<Vec<Source>> {
        self.files.iter().map(|path| Source::find(path)).collect()
    }
}

#[derive(Clone)]
pub struct Source {
    /// `None` is standard input.
    pub path: Option<PathBuf>,
    /// The size of a regular file, which alone can be read twice.
    pub bytes: Option<u64>,
}

impl Source {
    fn find(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { path: None, bytes: None });
        }
        let refuse = |cause: &dyn fmt::Display| Failure::bad_input(format_args!("{}: {cause}", path.display()));
        match path.metadata().map_err(|cause| refuse(&cause))? {
            found if found.is_dir() => Err(refuse(&"this is a folder, not a file")),
            found => Ok(Self { path: Some(path.to_owned()), bytes: found.is_file().then_some(found.len()) }),
        }
    }

    pub(super) fn open(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match &self.path {
            Some(path) => Box::new(File::open(path).map_err(|cause| Failure::io(self, "open", cause))?),
            None => Box::new(io::stdin()),
        })
    }

    /// A bar for the bytes of the sources, which is drawn only if standard error is a terminal.
    pub fn progress_bar(sources: &[Self]) -> ProgressBar {
        let (bar, template) = match sources.iter().map(|source| source.bytes).sum() {
            Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {bytes} read, {bytes_per_sec}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        bar.with_style(style).with_finish(ProgressFinish::AndClear)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard input"),
        }
    }
}
