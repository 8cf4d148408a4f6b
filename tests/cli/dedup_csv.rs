//! `dedup` on CSV.

use crate::support::Scratch;

#[test]
fn rows_pass_byte_for_byte_under_their_header() {
    let (scratch, firsts) =
        (Scratch::new(), "note,id\r\n\"two\r\n\r\nlines, \"\"quoted\"\"\",1\r\n 5\" nail ,\"2\"\r\n");
    let input = format!("{firsts}again,\"1\"\r\nagain, 2 \r\n");
    assert_eq!(scratch.feed("dedup seen -f id", &input).says("4 records: 2 new").ok(), firsts);
    assert_eq!(scratch.feed("dedup seen -f id", &input).ok(), "note,id\r\n");
}

#[test]
fn quoted_line_ends_survive_any_cut_between_reads() {
    let scratch = Scratch::new();
    let rows: String = (0..3000).map(|id| format!("\"{}\",{id}\n", "line\n".repeat(id % 200))).collect();
    let firsts = format!("note,id\n{rows}");
    assert!(scratch.feed("dedup seen -f id", format!("{firsts}{rows}")).ok() == firsts);
}

#[test]
fn files_as_people_save_them_give_the_clean_keys() {
    for (saved, printed) in [
        ("n;id\n1,5;a\n2,5;a\n", "n;id\n1,5;a\n"),
        ("x, y, z;id\n1;a\n", "x, y, z;id\n1;a\n"),
        ("N;ID\n1;a\n", "N;ID\n1;a\n"),
        ("ID,id\n1,a\n", "ID,id\n1,a\n"),
        ("n\tid\n1\ta\n2\ta\n", "n\tid\n1\ta\n"),
        ("sep=;\r\nn;id\r\n1;a\r\n", "n;id\r\n1;a\r\n"),
        ("\u{feff}\"id\",n\na,1\n", "\"id\",n\na,1\n"),
        ("\n,\nn,id\n\n\r\n1,a\n,\n\n", "n,id\n1,a\n"),
        ("n, id \r1, a \r2,a", "n, id \r1, a \r"),
        ("id,n\na\nid,n\na,2,,\n", "id,n\na\n"),
    ] {
        let scratch = Scratch::new();
        assert_eq!(scratch.feed("dedup seen -f id", saved).ok(), printed);
        assert_eq!(scratch.feed("dedup seen -f id", "{\"id\":\"a\"}\n").ok(), "", "{saved:?}");
    }
}

#[test]
fn the_delimiter_can_be_named() {
    assert_eq!(Scratch::new().feed("dedup seen -f id --delimiter :", "n:id\n1:a\n2:a\n").ok(), "n:id\n1:a\n");
}

#[test]
fn keys_are_several_columns_or_the_whole_row() {
    let scratch = Scratch::new();
    scratch.write("rows.csv", "a,b,c\n1,2,x\n1,2,y\n1,,2\n\"1\",2,x\n12,3,\n");
    assert_eq!(scratch.run("dedup two rows.csv -f a -f c").ok(), "a,b,c\n1,2,x\n1,2,y\n1,,2\n12,3,\n");
    assert_eq!(scratch.run("dedup all rows.csv").ok(), "a,b,c\n1,2,x\n1,2,y\n1,,2\n12,3,\n");
    assert_eq!(scratch.feed("dedup all --format csv", "a;b;c\n1;2;y\n1;2;\n").ok(), "a;b;c\n1;2;\n");
    scratch
        .feed("dedup all --format csv", "c,b,a\nx,2,1\n")
        .fails(2, "the whole row under the header \"a\", \"b\", \"c\"");
    assert_eq!(scratch.feed("dedup all --format csv", "").ok(), "");
}

#[test]
fn a_whole_number_with_a_point_is_taken_as_written_and_pointed_out() {
    let run = Scratch::new().feed("dedup seen -f id", "id\n7\n7.0\n7.0\n");
    assert_eq!(run.says("line 3: 7.0 is taken as written, and is no repeat of 7").ok(), "id\n7\n7.0\n");
}

#[test]
fn a_number_in_groups_is_taken_as_written_and_pointed_out() {
    for id in ["1,001", "12.345.678", "1 001"] {
        let run = Scratch::new().feed("dedup seen -f id", format!("id;n\n1234,567;a\n1,2.345;a\n{id};a\n"));
        run.says(&format!("line 4: {id} is taken as written, and is no repeat of {}", id.replace([',', '.', ' '], "")));
    }
}

#[test]
fn every_whole_row_can_be_named_to_get() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen --format csv", "a,b,c\n1,2,3\n4,,5\n6,7,\n8,,\n").ok();
    for row in ["1 --and=2 --and=3", "4 --and= --and=5", "6 --and=7 --and=", "8 --and= --and=", "8"] {
        assert_eq!(scratch.run(&format!("get seen {row} --json")).json()["state"], "seen", "{row}");
    }
    let unknown = scratch.run("get seen 1,2,3");
    assert!(unknown.stdout.contains("key recipe   the whole row under"), "{unknown:?}");
}

#[test]
fn rows_whose_id_proves_nothing_always_pass() {
    for (row, cause) in [
        ("x,", "the key is empty"),
        ("x,NULL", "NULL stands for no value"),
        ("x,\\N", "\\N stands for no value"),
        ("x,1.23457E+18", "1.23457E+18 is a number that has lost digits"),
        ("x,-1.2345678901234568E18", "-1.2345678901234568E18 is a number that has lost digits"),
        ("x,1.23457E+018", "1.23457E+018 is a number that has lost digits"),
        ("x,NA", "NA stands for no value"),
        ("x,#REF!", "#REF! stands for no value"),
        ("Doe, Jo,7", "the row has more cells than the header"),
        ("Doe, Jo,", "the row has more cells than the header"),
    ] {
        let input = format!("name,id\n{row}\n{row}\n");
        assert_eq!(Scratch::new().feed("dedup seen -f id", &input).says(&format!("line 2: {cause}")).ok(), input);
    }
}

#[test]
fn a_column_that_is_missing_or_there_twice_is_an_error() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen -f id", "key,n\n1,2\n").fails(2, "no column \"id\"").says("\"key\", \"n\"");
    scratch.feed("dedup seen -f id", "id,id\n1,2\n").fails(2, "two columns named \"id\"");
    assert_eq!(scratch.keys_in("seen"), 0);
}

#[test]
fn a_quote_that_never_closes_is_an_error_at_its_line() {
    let run = Scratch::new().feed("dedup seen -f id", "id,n\n1,a\n\n2,\"b\n3,c\n");
    assert_eq!(run.fails(2, "line 4: a quote in this row is never closed").stdout, "id,n\n1,a\n");
}

#[test]
fn files_share_one_header_or_are_refused() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "id,n\n1,a\n");
    scratch.write("b.csv", "id,n\r\n2,b\r\n");
    scratch.write("c.csv", "n,id\nc,3\n");
    assert_eq!(scratch.run("dedup seen a.csv c.csv -f id").fails(2, "c.csv: it has the header `n,id`").stdout, "");
    assert_eq!(scratch.run("dedup seen a.csv b.csv -f id").ok(), "id,n\n1,a\n2,b\r\n");
}

#[test]
fn a_hex_id_is_no_rounded_number() {
    assert_eq!(Scratch::new().feed("dedup seen -f id", "id\n12345e67\n12345e67\n").ok(), "id\n12345e67\n");
}

#[test]
fn rows_that_a_stray_quote_joins_to_a_repeat_are_not_dropped_with_it() {
    let input = "id,note\n1,a\n1,\"big\n2,b\n3,\"c\"\n";
    assert_eq!(Scratch::new().feed("dedup seen -f id", input).says("line 3: a stray quote").ok(), input);
}

#[test]
fn a_title_is_not_taken_for_the_header_of_whole_rows() {
    for saved in [
        "Orders\n\na,b,c\n1,2,3\n",
        "Orders,,\n,,\na,b,c\n1,2,3\n",
        "Who,What,,\nshop,order,item,amount\n1,2,3,4\n",
        "Who,,What,\nshop,order,item,amount\n1,2,3,4\n",
        "Orders, March\na,b,c\n1,2,3\n",
        "Orders\r\nExported today\r\n\r\na;b;c\r\n1;2;3\r\n",
    ] {
        let scratch = Scratch::new();
        scratch.write("rows.csv", saved);
        assert_eq!(scratch.run("dedup seen rows.csv").fails(2, "remove the rows above the header").stdout, "");
        assert!(!scratch.path("seen").exists());
    }
    for rows in ["name\n\"Doe, Jo\"\nRoe\n", ",a,b\n0,1,2\n", ",,a,b\n0,1,2,3\n", "a,b,\n1,2,3\n", "a,b\n1,2\n1,2,3\n"]
    {
        assert_eq!(Scratch::new().feed("dedup seen --format csv", rows).ok(), rows);
    }
}

#[test]
fn rows_that_end_in_cr_are_not_taken_for_one_long_header() {
    let run = Scratch::new().feed("dedup seen -f id", "id,n\r1,\"two\nlines\"\r1,b\r");
    assert_eq!(run.fails(2, "a mix of CR and LF").stdout, "");
}
