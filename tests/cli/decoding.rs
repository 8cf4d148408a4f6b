//! Compressed files, and text that is not UTF-8.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::Scratch;

/// `printf 'id,n\n1,a\n' | zstd` and `printf '1,b\n2,c\n' | zstd`.
const ZSTD_FRAMES: [&[u8]; 2] = [
    b"\x28\xb5\x2f\xfd\x04\x58\x49\x00\x00\x69\x64\x2c\x6e\x0a\x31\x2c\x61\x0a\x9c\x92\x37\x2c",
    b"\x28\xb5\x2f\xfd\x04\x58\x41\x00\x00\x31\x2c\x62\x0a\x32\x2c\x63\x0a\xa3\x60\x2c\xdc",
];

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn every_member_of_a_compressed_file_is_read() {
    for (name, bytes) in
        [("a.CSV.gz", [gzip("id,n\n1,a\n"), gzip("1,b\n2,c\n")].concat()), ("a.csv.zst", ZSTD_FRAMES.concat())]
    {
        let scratch = Scratch::new();
        scratch.write(name, &bytes);
        assert_eq!(scratch.feed("dedup piped -f id", &bytes).ok(), "id,n\n1,a\n2,c\n");
        scratch.run(&format!("dedup rows {name}")).says("3 records").ok();
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_or_damaged_is_refused() {
    for mut bytes in [gzip("id,n\n1,a\n"), ZSTD_FRAMES[0].to_vec()] {
        let last = bytes.len() - 1;
        Scratch::new().feed("dedup seen -f id", &bytes[..last]).fails(2, "cannot read");
        bytes[last] ^= 1;
        Scratch::new().feed("dedup seen -f id", &bytes).fails(2, "cannot read");
    }
}

#[test]
fn other_encodings_give_the_keys_and_the_output_of_utf8() {
    let text = "nº,n\r\ncafé,1\r\ncafé,2\r\n";
    let marked = format!("\u{feff}{text}");
    for (options, bytes) in [
        ("", utf16(&marked, u16::to_le_bytes)),
        ("", gzip(utf16(&marked, u16::to_be_bytes))),
        ("--encoding utf-16le", utf16(text, u16::to_le_bytes)),
        ("--encoding latin1", text.chars().map(|letter| letter as u8).collect()),
        ("--encoding latin1", marked.clone().into_bytes()),
    ] {
        let scratch = Scratch::new();
        assert_eq!(scratch.feed(&format!("dedup seen -f nº {options}"), bytes).ok(), "nº,n\r\ncafé,1\r\n");
        assert_eq!(scratch.feed("dedup seen -f nº", "nº\ncafé\n").ok(), "nº\n");
    }
    let lines: String = (0..30_000).map(|id| format!("{id}🙂\n")).collect();
    assert!(Scratch::new().feed("dedup seen -n", utf16(&format!("\u{feff}{lines}"), u16::to_le_bytes)).ok() == lines);
}

#[test]
fn text_that_its_encoding_does_not_fit_is_pointed_out() {
    let scratch = Scratch::new();
    scratch
        .feed("dedup seen --encoding shift_jis", b"a\nb\x81\nb\x82\n")
        .fails(2, "line 2: cannot read: the text is not valid Shift_JIS");
    scratch.feed("dedup seen", b"\xff\xfea\0\n\0b").fails(2, "not valid UTF-16LE");
    scratch.feed("dedup seen --encoding klingon", "").fails(2, "windows-1252");
    scratch.feed("dedup csv -f número", b"n\xfamero\n1\n").fails(2, "pass --encoding");
    scratch.feed("dedup csv -f id", b"id\ncaf\xe9\n").says("line 2: caf\\xe9 is not UTF-8").ok();
}

#[test]
fn import_reads_them_too() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen", "a\n").ok();
    let export = format!("\u{feff}{}", scratch.run("export seen").ok());
    scratch.feed("import copy", gzip(utf16(&export, u16::to_le_bytes))).ok();
    scratch.feed("import copy --ids --encoding windows-1252", b"caf\xe9\n").ok();
    assert_eq!(scratch.feed("dedup copy", "a\ncafé\nb\n").ok(), "b\n");
}
