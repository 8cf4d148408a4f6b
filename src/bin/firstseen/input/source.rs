//! The files that a command reads.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::decode::{self, Reader};
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Sources {
    /// The files to read, in order; - is standard input. They may be compressed with gzip or zstd
    #[arg(value_name = "FILE", default_value = "-", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    charset: Charset,
}

#[derive(clap::Args)]
pub struct Charset {
    /// Convert the input to UTF-8 from this encoding, such as windows-1252 or shift_jis [default: UTF-8, or UTF-16
    /// with its byte-order mark]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding, help_heading = "Input")]
    encoding: Option<&'static Encoding>,
}

impl Sources {
    pub fn find(&self) -> Result<Vec<Source>> {
        self.charset.find(&self.files)
    }
}

impl Charset {
    /// Fails for a file that is missing, before any other is read.
    pub fn find(&self, files: &[PathBuf]) -> Result<Vec<Source>> {
        files.iter().map(|path| Source::find(path, self.encoding)).collect()
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("give a name that web browsers know, such as windows-1252, shift_jis, gbk or utf-16le")
}

#[derive(Clone)]
pub struct Source {
    /// `None` is standard input.
    pub path: Option<PathBuf>,
    /// The size of a regular file. Other sources, such as pipes, have none and cannot be read twice.
    pub bytes: Option<u64>,
    encoding: Option<&'static Encoding>,
}

impl Source {
    fn find(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { path: None, bytes: None, encoding });
        }
        let refuse = |cause: &dyn fmt::Display| Failure::bad_input(format_args!("{}: {cause}", path.display()));
        match path.metadata().map_err(|cause| refuse(&cause))? {
            found if found.is_dir() => Err(refuse(&"this is a folder, not a file")),
            found => Ok(Self { path: Some(path.to_owned()), bytes: found.is_file().then_some(found.len()), encoding }),
        }
    }

    /// The extension in lower case. That of `orders.CSV.gz` is `csv`.
    pub fn extension(&self) -> Option<String> {
        let name = self.path.as_ref()?.file_name()?.to_string_lossy().to_ascii_lowercase();
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
        name.rsplit_once('.').map(|(_, extension)| extension.to_owned())
    }

    /// The source's text. `progress` counts its bytes before they are decompressed.
    pub(super) fn open(&self, progress: &ProgressBar) -> Result<Reader> {
        let file: Reader = match &self.path {
            Some(path) => Box::new(File::open(path).map_err(|cause| Failure::io(self, "open", cause))?),
            None => Box::new(io::stdin()),
        };
        decode::text_of(Box::new(progress.wrap_read(file)), self.encoding)
            .map_err(|cause| Failure::of_read(self, cause))
    }

    /// A bar for the bytes of the sources. It is hidden until it is given a draw target.
    pub fn progress_bar(sources: &[Self]) -> ProgressBar {
        let bytes: Option<u64> = sources.iter().map(|source| source.bytes).sum();
        let bar = ProgressBar::with_draw_target(bytes, ProgressDrawTarget::hidden());
        let template = match bytes {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            None => "{spinner} {bytes} read, {bytes_per_sec}",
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
