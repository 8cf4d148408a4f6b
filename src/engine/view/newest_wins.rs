//! The merging iterator: reading several sorted runs as one.

use crate::commit::Value;
use crate::error::Result;

/// Merges sorted sources, newest first, into one in which each key has its newest value.
pub(crate) struct NewestWins<'a, K, I> {
    /// Each source that has records left, its next record, and its index.
    heads: Vec<(K, Value<'a>, usize, I)>,
}

impl<'a, K: Ord + Copy, I: Iterator<Item = Result<(K, Value<'a>)>>> NewestWins<'a, K, I> {
    pub fn new(sources: Vec<I>) -> Result<Self> {
        let mut heads = Vec::new();
        for (index, mut source) in sources.into_iter().enumerate() {
            heads.extend(source.next().transpose()?.map(|(key, value)| (key, value, index, source)));
        }
        Ok(Self { heads })
    }

    /// The next key, its value and the index of its source.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(K, Value<'a>, usize)>> {
        loop {
            let Some(mut least_key) = self.heads.first().map(|head| head.0) else { return Ok(None) };
            let (mut least, mut tie) = (0, None);
            for (at, head) in self.heads.iter().enumerate().skip(1) {
                if head.0 == least_key {
                    tie = Some(at);
                }
                (least, least_key) =
                    std::hint::select_unpredictable(head.0 < least_key, (at, head.0), (least, least_key));
            }
            // Of two equal keys the later source's is older.
            let (key, value, index, _) = self.heads[least];
            self.advance(tie.unwrap_or(least))?;
            if tie.is_none() {
                return Ok(Some((key, value, index)));
            }
        }
    }

    #[inline]
    fn advance(&mut self, at: usize) -> Result<()> {
        let head = &mut self.heads[at];
        match head.3.next().transpose()? {
            Some(record) => (head.0, head.1) = record,
            None => drop(self.heads.remove(at)),
        }
        Ok(())
    }
}
