//! Mapping and prefetching.
//!
//! A mapping is sound as long as nothing else changes the file under it. Segments are mapped after
//! their last write. A log is mapped by the one process that holds the store's lock, and other openers
//! copy it with `read`. Unlinking a file leaves its mappings whole, and a lock keeps a mapped file
//! from being shrunk afterwards. Files are private to their owner. An owner who rewrites or truncates
//! the files of an open store by other means is outside this argument, as with any mapped database.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::{Mmap, MmapRaw};

use super::Window;

/// The bytes of a file that never changes.
pub(crate) enum Mapped {
    File(Mmap),
    #[cfg(any(test, fuzzing))]
    Simulated(Arc<[u8]>),
}

/// How part of a mapping is going to be read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reads {
    /// A page here and there, so a miss should fetch no more than its page.
    Scattered,
    /// All of it, so the disk should start now.
    Soon,
}

impl Mapped {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        super::linux::keep_whole(file)?;
        // SAFETY: the file is immutable; see the module's argument.
        Ok(Self::File(unsafe { Mmap::map(file) }?))
    }

    /// Only advice: where it is refused or unknown, that costs only speed.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn expect(&self, reads: Reads, span: Range<usize>) {
        match self {
            #[cfg(unix)]
            Self::File(map) => {
                let advice = if reads == Reads::Soon { memmap2::Advice::WillNeed } else { memmap2::Advice::Random };
                let _ = map.advise_range(advice, span.start, span.len());
            }
            #[allow(unreachable_patterns)]
            _ => {}
        }
    }
}

impl Deref for Mapped {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::File(map) => map,
            #[cfg(any(test, fuzzing))]
            Self::Simulated(bytes) => bytes,
        }
    }
}

/// The one writer of a mapping. The [`Flusher`] shares the mapping and never touches its bytes.
pub(super) struct MappedWindow(Arc<MmapRaw>);

pub(super) struct Flusher(Arc<MmapRaw>);

pub(super) fn map_for_writing(file: &File) -> io::Result<(MappedWindow, Flusher)> {
    #[cfg(target_os = "linux")]
    super::linux::keep_whole(file)?;
    let map = Arc::new(MmapRaw::map_raw(file)?);
    // Takes the page faults here, off the callers' path. Older kernels refuse, and fault later.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::PopulateWrite);
    Ok((MappedWindow(Arc::clone(&map)), Flusher(map)))
}

impl Flusher {
    pub fn flush(&self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Window for MappedWindow {
    fn store(&mut self, offset: usize, head: [u8; 8], body: &[u8]) {
        // SAFETY: the pointer and length are those of a live mapping, and `&mut self` on its only
        // window makes this the only reference into it.
        let file = unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) };
        let (to_head, to_body) = file[offset..].split_at_mut(head.len());
        to_body[..body.len()].copy_from_slice(body);
        to_head.copy_from_slice(&head);
        to_body.get(body.len() + 256).inspect(|byte| prefetch(*byte));
    }
}

/// Starts loading the cache line of `item`.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    let address = std::ptr::from_ref(item).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch has no effect that a program can observe.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
