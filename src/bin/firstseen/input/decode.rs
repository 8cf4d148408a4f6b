//! Turns a file's bytes into text: decompresses them, and converts other encodings to UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;
use structured_zstd::decoding::{ContentChecksum, StreamingDecoder};

use super::HEAD_BYTES;

pub type Reader = Box<dyn Read + Send>;

/// A byte-order mark outranks `encoding`. With neither, the bytes are left as they are.
pub fn text_of(file: Reader, encoding: Option<&'static Encoding>) -> io::Result<Reader> {
    let mut bytes = BufReader::with_capacity(HEAD_BYTES, decompressed(file)?);
    let marked = Encoding::for_bom(bytes.fill_buf()?).map(|(encoding, _)| encoding);
    Ok(match marked.or(encoding).filter(|&encoding| encoding != UTF_8) {
        Some(encoding) => Box::new(ToUtf8::new(bytes, encoding)),
        None => Box::new(bytes),
    })
}

fn decompressed(file: Reader) -> io::Result<Reader> {
    let mut file = BufReader::with_capacity(HEAD_BYTES, file);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        // The second is a skippable frame, which `pzstd` writes first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            let mut zstd = StreamingDecoder::new(file);
            zstd.decoder_mut().set_content_checksum(ContentChecksum::Verify);
            Box::new(zstd)
        }
        _ => Box::new(file),
    })
}

/// Fails at a malformed character. A replacement character in its place could make two ids one.
struct ToUtf8<R> {
    bytes: R,
    decoder: Decoder,
    /// Decoded text that has not been read yet.
    text: io::Cursor<Vec<u8>>,
    has_ended: bool,
    is_malformed: bool,
}

impl<R> ToUtf8<R> {
    fn new(bytes: R, encoding: &'static Encoding) -> Self {
        let decoder = encoding.new_decoder_with_bom_removal();
        Self { bytes, decoder, text: io::Cursor::default(), has_ended: false, is_malformed: false }
    }
}

impl<R: BufRead> Read for ToUtf8<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            if self.is_malformed {
                return Err(io::Error::other(format!("the text is not valid {}", self.decoder.encoding().name())));
            } else if self.has_ended {
                break;
            }
            let (bytes, mut text) = (self.bytes.fill_buf()?, vec![0; 2 * HEAD_BYTES]);
            self.has_ended = bytes.is_empty();
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, &mut text, self.has_ended);
            self.bytes.consume(read);
            text.truncate(written);
            (self.text, self.is_malformed) = (io::Cursor::new(text), matches!(result, DecoderResult::Malformed(..)));
        }
        self.text.read(buffer)
    }
}

/// Why a file that starts like this cannot be read. It would be cut into lines at random, and come out broken.
pub fn unreadable_format(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'K', 3, 4, ..] => "the file is a zip archive or a spreadsheet; unpack it, or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "the file is a spreadsheet or another Office document; save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "the file is Parquet; export it as CSV or JSON Lines",
        [b'O', b'b', b'j', 1, ..] => "the file is Avro; export it as CSV or JSON Lines",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "the file is compressed with xz; pipe it through `xz -dc`",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => {
            "the file is compressed with bzip2; pipe it through `bzip2 -dc`"
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => "the file is compressed with LZ4; pipe it through `lz4 -dc`",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "the text is still compressed; unpack it into a pipe",
        _ if head.starts_with(b"SQLite format 3\0") => "the file is an SQLite database; pipe in a query's result",
        _ if head.get(257..263) == Some(b"ustar\0") || head.get(257..265) == Some(b"ustar  \0") => {
            "the file is a tar archive; unpack it"
        }
        _ => return None,
    })
}
