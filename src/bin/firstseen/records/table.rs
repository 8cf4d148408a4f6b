//! The named fields of each record of a CSV or JSON source, for commands that want more than a key.

use std::borrow::Cow;

use firstseen::ids::{self, Found, JsonField, NoId};
use indicatif::ProgressBar;

use super::csv::Csv;
use super::{Arrays, Format, Notes, Reading, Splitter};
use crate::failure::{Failure, Result};
use crate::input::{Input, Source};
use crate::show;

/// How SQL and Redis clients print a missing value.
const NULLS: [&[u8]; 4] = [b"", b"NULL", b"\\N", b"(nil)"];

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Cell(&'a [u8]),
    Json(&'a [u8]),
}

impl<'a> Field<'a> {
    /// The field as an id, which is what `dedup` would make a key of.
    pub fn id(self) -> Result<Cow<'a, [u8]>, NoId> {
        match self {
            Self::Cell(cell) => Ok(ids::trim(cell).into()),
            Self::Json(value) => ids::from_json(value),
        }
    }

    /// A cell's or a string's text, and any other JSON as it is written. `None` for a null.
    pub fn value(self) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Cell(cell) => Ok((!NULLS.contains(&cell)).then(|| cell.to_vec())),
            Self::Json(b"null") => Ok(None),
            Self::Json(string @ [b'"', ..]) => match serde_json::from_slice::<String>(string) {
                Ok(text) => Ok(Some(text.into_bytes())),
                Err(cause) => Err(Failure::bad_input(show::json_error(&cause))),
            },
            Self::Json(value) => Ok(Some(value.to_vec())),
        }
    }
}

pub struct Table {
    input: Input,
    syntax: Syntax,
    has_parsed_pending: bool,
}

enum Syntax {
    Csv(Box<Csv>),
    Json { splitter: Splitter, fields: Vec<JsonField> },
}

impl Table {
    pub fn open(source: &Source, reading: &Reading, progress: &ProgressBar) -> Result<Self> {
        let (mut input, format) = super::open_input(source, reading, progress)?;
        let syntax = if format == Format::Csv {
            Syntax::Csv(Box::new(Csv::new(&mut input, reading)?))
        } else {
            let fields = reading.fields.iter().map(|name| JsonField::new(name)).collect();
            Syntax::Json { splitter: Splitter::new(&mut input, Arrays::OfObjects), fields }
        };
        Ok(Self { input, syntax, has_parsed_pending: false })
    }

    /// Passes the records of the next read to `visit`, whose error is given the record's place. False at the end.
    pub fn read(&mut self, notes: &mut Notes, mut visit: impl FnMut(&[Field<'_>]) -> Result<()>) -> Result<bool> {
        if std::mem::replace(&mut self.has_parsed_pending, true) {
            if self.input.has_ended() {
                return self.finish().map(|()| false);
            }
            self.input.fill()?;
        }
        let (input, mut end) = (&self.input, 0);
        match &mut self.syntax {
            Syntax::Csv(csv) => {
                end = csv.visit_cells(input, notes, |cells| visit(&cells.map(Field::Cell).collect::<Vec<_>>()))?;
            }
            Syntax::Json { splitter, fields } => {
                let mut found = vec![Found::Nothing; fields.len()];
                while let Some((span, scanned)) =
                    splitter.next(input, &mut end, |record| JsonField::find_all(fields, record, &mut found))?
                {
                    let record = input.pending()[span.clone()].trim_ascii();
                    let value = |(field, found): (&JsonField, &Found)| match found {
                        Found::Once(value) => Ok(Field::Json(&record[value.clone()])),
                        Found::Nothing => Err(Failure::bad_input(format_args!("no field \"{}\"", field.name()))),
                        _ => Err(Failure::bad_input(format_args!("the field \"{}\" is there twice", field.name()))),
                    };
                    scanned
                        .map_err(|cause| Failure::bad_input(show::json_error(&cause)))
                        .and_then(|()| visit(&fields.iter().zip(&found).map(value).collect::<Result<Vec<_>>>()?))
                        .map_err(|cause| input.refuse_at(span.start, cause.message))?;
                }
            }
        }
        self.input.consume(end);
        Ok(true)
    }

    fn finish(&self) -> Result<()> {
        match &self.syntax {
            Syntax::Csv(csv) => super::Parser::finish(&**csv, &self.input),
            Syntax::Json { splitter, .. } => splitter.finish(),
        }
    }
}
