//! What a quote means in CSV and TSV.

use crate::support::Scratch;

#[test]
fn a_quote_in_unquoted_tsv_swallows_no_rows() {
    for (rows, firsts) in [
        ("1\tok\n1\t\"Heroes\n2\tplain\n3\tvinyl 12\"\n", "1\tok\n2\tplain\n3\tvinyl 12\"\n"),
        ("1\t\"Heroes\n2\tplain\n2\tagain\n", "1\t\"Heroes\n2\tplain\n"),
        ("1\t\"Heroes\r\n\r\n2\t\"Low\"\r\n2\tagain\r\n", "1\t\"Heroes\r\n2\t\"Low\"\r\n"),
    ] {
        for delimiter in ["\t", "|"] {
            let [input, printed] = [rows, firsts].map(|rows| format!("id\ttitle\n{rows}").replace('\t', delimiter));
            assert_eq!(Scratch::new().feed("dedup seen -f id", input).ok(), printed);
        }
    }
    let shifted = "a\tb\tid\tz\n\"x\t12\"\t1\tz\n\"x\t12\"\t2\tz\n";
    assert_eq!(Scratch::new().feed("dedup seen -f id", shifted).ok(), shifted);
}

#[test]
fn a_row_has_the_same_key_wherever_a_stray_quote_is() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen --format tsv", "id\ttitle\n1\t\"Heroes\n2\t\"Low\"\n").ok();
    assert_eq!(scratch.feed("dedup seen --format tsv", "id\ttitle\n2\t\"Low\"\n1\t\"Heroes\n").ok(), "id\ttitle\n");
}

#[test]
fn a_quote_that_a_large_tsv_never_closes_is_text() {
    let rows: String = (2..150_000).map(|id| format!("{id}\tplain\n")).collect();
    let firsts = format!("id\ttitle\n1\t\"Heroes\n{rows}");
    assert!(Scratch::new().feed("dedup seen -f id -n", format!("{firsts}2\tagain\n")).ok() == firsts);
}

#[test]
fn quoted_tsv_keeps_its_cells_whole() {
    for note in ["\"Hi\nthanks\nBob\"", "\"a\tb\"", "\"Error\n\tat main\n\tat start\""] {
        let firsts = format!("id\tnote\n1\t{note}\n2\t{note}\n");
        assert_eq!(Scratch::new().feed("dedup seen -f id", format!("{firsts}1\t{note}\n")).ok(), firsts);
    }
    let in_two_cells = "id\ta\tb\n1\t\"a\tb\"\t\"Hi\nBob\"\n";
    assert_eq!(Scratch::new().feed("dedup seen -f id", in_two_cells).ok(), in_two_cells);
}

#[test]
fn ambiguous_tsv_is_refused_until_an_option_settles_it() {
    let (scratch, input) =
        (Scratch::new(), "id\ttitle\tyear\n1\tok\t1977\n1\t\"Heroes\n2\tplain\t1980\n3\tvinyl 12\"\n");
    scratch.write("a.tsv", input);
    assert_eq!(scratch.run("dedup seen a.tsv -f id").fails(2, "line 3: ").says("--quotes text").stdout, "");
    assert!(!scratch.path("seen").exists());
    assert_eq!(scratch.run("dedup text a.tsv -f id --quotes text").ok(), input.replace("1\t\"Heroes\n", ""));
    assert_eq!(scratch.run("dedup csv a.tsv -f id --quotes csv").ok(), "id\ttitle\tyear\n1\tok\t1977\n");
}

#[test]
fn a_quote_after_spaces_opens_a_cell() {
    let (scratch, input) = (Scratch::new(), "n, \"name\", id, z\n1, \"Doe, J\", 7\n2, \"Roe, J\", 8\n");
    assert_eq!(scratch.feed("dedup ids -f id", input).ok(), input);
    assert_eq!(scratch.feed("dedup ids -f id", "id\n7\n8\n").ok(), "id\n");
    assert_eq!(scratch.feed("dedup names -f name", input).ok(), input);
    assert_eq!(scratch.feed("dedup names -f name", "name\n\"Roe, J\"\n").ok(), "name\n");
}

#[test]
fn rows_of_several_lines_are_not_cut_up_as_lines() {
    for rows in ["id,note\n1,\"Hi\nthanks\nBob\"\n2,\"Yo\nthanks\nBob\"\n", "note;id\n\"Hi\nBob\";1\n\"Yo\nBob\";1\n"] {
        let scratch = Scratch::new();
        assert_eq!(scratch.feed("dedup seen", rows).fails(2, "line 2: ").says("--format csv").stdout, "");
        assert_eq!(scratch.feed("dedup seen --format csv", rows).ok(), rows);
        assert!(scratch.feed("dedup lines --format lines", rows).ok().len() < rows.len());
    }
    let lines = "5\" nail\n\"open\nsaid \"hi\" to\na,\"b\n";
    assert_eq!(Scratch::new().feed("dedup seen", format!("{lines}plain\nplain\n")).ok(), format!("{lines}plain\n"));
}
