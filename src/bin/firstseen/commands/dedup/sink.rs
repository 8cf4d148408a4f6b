//! One place that records are written to.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::failure::{Failure, Result};
use crate::input::without_bom;
use crate::records::Header;
use crate::{show, stdout};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Sink {
    /// `None` is standard output.
    path: Option<PathBuf>,
    out: BufWriter<Box<dyn Write>>,
    /// Set for a named regular file. Other outputs cannot be synced or read back.
    file: Option<File>,
    is_terminal: bool,
    header: Option<Header>,
    /// The byte that ends a record.
    newline: u8,
    is_flushed: bool,
    /// Whether the end of the file has been checked for a record that an earlier run left unfinished.
    has_checked_end: bool,
}

impl Sink {
    pub fn stdout(ends_in_nul: bool) -> Self {
        Self::new(None, stdout::writer(), None, io::stdout().is_terminal(), ends_in_nul)
    }

    pub fn append_to(path: &Path, ends_in_nul: bool) -> Result<Self> {
        let open = || {
            let is_regular = path.metadata().map_or(true, |it| it.is_file());
            let out = File::options().read(is_regular).append(true).create(true).open(path)?;
            let file = is_regular.then(|| sync_name(path).and_then(|()| out.try_clone())).transpose()?;
            let is_terminal = out.is_terminal();
            Ok(Self::new(Some(path.to_owned()), Box::new(out), file, is_terminal, ends_in_nul))
        };
        open().map_err(|cause| Failure::io(path.display(), "open", cause))
    }

    fn new(
        path: Option<PathBuf>,
        out: Box<dyn Write>,
        file: Option<File>,
        is_terminal: bool,
        ends_in_nul: bool,
    ) -> Self {
        let (out, newline) = (BufWriter::with_capacity(BUFFER_BYTES, out), if ends_in_nul { 0 } else { b'\n' });
        Self { path, out, file, is_terminal, header: None, newline, is_flushed: true, has_checked_end: false }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub fn regular_file(&self) -> Option<Handle> {
        match &self.path {
            Some(_) => Handle::from_file(self.file.as_ref()?.try_clone().ok()?).ok(),
            None => Handle::stdout().ok().filter(|it| it.as_file().metadata().is_ok_and(|it| it.is_file())),
        }
    }

    /// Writes the header once, unless the file has it from an earlier run.
    pub fn write_header(&mut self, header: &Header) -> Result<()> {
        if self.header.replace(header.clone()).is_some() {
            return Ok(());
        }
        // This leaves room for the same names with quotes and spaces around each.
        let start =
            self.read_back(SeekFrom::Start(0), 4 * header.line.len() + 64).map_err(|cause| self.failure(cause))?;
        if let Some(unwritten) = header.line.strip_prefix(without_bom(&start)) {
            self.has_checked_end = true;
            self.write(unwritten)
        } else if header.starts(without_bom(&start)) {
            Ok(())
        } else {
            Err(Failure::bad_input(format_args!(
                "{self}: the file does not start with the input's header, `{}`, so the rows would not fit its columns",
                show::excerpt(header.text())
            )))
        }
    }

    pub fn write(&mut self, records: &[u8]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.is_flushed = false;
        self.try_write(records).map_err(|cause| self.failure(cause))
    }

    fn try_write(&mut self, records: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_checked_end, true) && self.ends_inside_line()? {
            show::note(format_args!("{self}: its last line has no end, and may have been cut short by a failed run"));
            let closing_quote = if self.ends_inside_quotes()? { &b"\""[..] } else { b"" };
            self.out.write_all(&[closing_quote, &[self.newline]].concat())?;
        }
        if !self.is_terminal {
            return self.out.write_all(records);
        }
        records.split_inclusive(|&byte| byte == self.newline).try_for_each(|line| {
            let line = line.strip_suffix(&[self.newline]).unwrap_or(line);
            let cells: Vec<_> = line.trim_ascii_end().split(|&byte| byte == b'\t').map(show::escaped).collect();
            writeln!(self.out, "{}", cells.join("\t"))
        })
    }

    /// Flushes what has been written, and syncs it if it can be.
    pub fn flush_and_sync(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_flushed, true) {
            return Ok(());
        }
        let synced = self.out.flush().and_then(|()| self.file.as_ref().map_or(Ok(()), File::sync_data));
        synced.map_err(|cause| self.failure(cause))
    }

    fn ends_inside_line(&self) -> io::Result<bool> {
        let bytes = self.file.as_ref().map_or(Ok(0), |file| file.metadata().map(|it| it.len()))?;
        let line_ends = if self.newline == 0 { &b"\0"[..] } else { b"\r\n" };
        Ok(bytes > 0 && !self.read_back(SeekFrom::End(-1), 1)?.iter().any(|last| line_ends.contains(last)))
    }

    /// A quote that is left open would swallow the rows behind it.
    fn ends_inside_quotes(&self) -> io::Result<bool> {
        let Some((header, mut file)) = self.header.as_ref().zip(self.file.as_ref()) else { return Ok(false) };
        file.rewind()?;
        header.ends_inside_quotes(BufReader::new(file))
    }

    fn read_back(&self, from: SeekFrom, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(mut file) = self.file.as_ref() {
            file.seek(from)?;
            file.take(limit as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    fn failure(&self, cause: io::Error) -> Failure {
        if self.path.is_some() { Failure::io(self, "write", cause) } else { Failure::of_stdout(cause) }
    }
}

/// A new file survives power loss only once its folder is synced.
fn sync_name(path: &Path) -> io::Result<()> {
    match path.canonicalize()?.parent().filter(|_| cfg!(unix)) {
        Some(folder) => File::open(folder)?.sync_all(),
        None => Ok(()),
    }
}

impl fmt::Display for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard output"),
        }
    }
}
