//! The id in one field of a JSON payload.

use std::borrow::Cow;
use std::slice;

use super::key_from::Miss;
use crate::ids::json::{self, Field, Found, NoId};
use crate::ids::without_mark;

#[derive(Clone)]
pub(super) struct JsonField(Field);

impl JsonField {
    pub fn new(name: &str) -> Self {
        Self(Field::new(name))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A string's contents, or a whole number's digits.
    pub fn text<'m>(&self, payload: &'m [u8]) -> Result<Cow<'m, [u8]>, Miss> {
        let (document, mut found) = (without_mark(payload), Found::Nothing);
        json::pick(document, slice::from_ref(&self.0), slice::from_mut(&mut found))
            .map_err(|error| Miss::Unusable(format!("the payload is not JSON: {error}")))?;
        found.id(document).map_err(|cause| match cause {
            NoId::Missing | NoId::Null => Miss::Absent,
            NoId::Twice => Miss::Ambiguous(format!("it {cause}")),
            NoId::Nested | NoId::Rounded | NoId::FractionOrBoolean => Miss::Unusable(format!("it {cause}")),
        })
    }
}
