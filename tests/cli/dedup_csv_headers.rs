//! How `dedup` finds and compares CSV headers.

use crate::support::Scratch;

#[test]
fn a_later_header_with_other_columns_is_refused() {
    for (options, header) in [
        ("-f order", "qty,order"),
        ("-f order", "sku,Order"),
        ("-f order", "order,qty,note"),
        ("--format csv", "qty,order"),
    ] {
        let scratch = Scratch::new();
        let run = scratch.feed(&format!("dedup seen {options}"), format!("order,qty\n1,5\n{header}\n1,3\n1,4\n"));
        assert_eq!(run.fails(2, &format!("line 3: `{header}` looks like a header")).stdout, "");
        assert_eq!(scratch.keys_in("seen"), 0);
    }
}

#[test]
fn a_record_that_holds_a_columns_name_is_no_header() {
    for (field, rows) in
        [("order", "type,order\nrefund,1\norder,2\n"), ("id", "id\nDE\nID\n"), ("id", "id,table,column\n1,table,id\n")]
    {
        assert_eq!(Scratch::new().feed(&format!("dedup seen -f {field}"), rows).ok(), rows);
    }
}

#[test]
fn headers_that_differ_in_quoting_or_case_are_one() {
    for options in ["-f id", ""] {
        let scratch = Scratch::new();
        scratch.write("a.csv", "id,amt\n1,5\n");
        scratch.write("b.csv", "\"ID\",\"Amt\"\n1,5\n2,6\n");
        scratch.write("both.csv", "id,amt\n1,5\n\u{feff}\"ID\",\"Amt\"\n1,5\n2,6\n");
        assert_eq!(scratch.run(&format!("dedup files a.csv b.csv {options}")).ok(), "id,amt\n1,5\n2,6\n");
        assert_eq!(scratch.run(&format!("dedup joined both.csv {options}")).ok(), "id,amt\n1,5\n2,6\n");
        scratch.run(&format!("dedup runs a.csv -o out {options}")).ok();
        scratch.run(&format!("dedup runs b.csv -o out {options}")).ok();
        assert_eq!(scratch.read("out"), "id,amt\n1,5\n2,6\n");
    }
}

#[test]
fn names_match_in_any_case_in_any_alphabet() {
    for (field, name) in [("número", "NÚMERO"), ("НОМЕР", "номер"), ("αριθμός", "ΑΡΙΘΜΌΣ")] {
        let run = Scratch::new().feed(&format!("dedup seen -f {field}"), format!("n;{name}\na;1\nb;1\n"));
        assert_eq!(run.ok(), format!("n;{name}\na;1\n"));
    }
}

#[test]
fn a_header_is_found_below_a_title_when_its_columns_are_named() {
    for title in [
        "Orders\n",
        "Order\n",
        "Order;;\n\n",
        "Orders, March\n\n",
        "Orders;;\n;;\n",
        "Who;;What\n",
        "By;Jo\nOn;Monday\n",
        "5\" \"nails\n",
    ] {
        let run = Scratch::new().feed("dedup seen -f order", format!("{title}shop;order;n\na;1;x\nb;1;y\n"));
        let header_line = title.lines().count() + 1;
        assert_eq!(run.says(&format!("line {header_line} is the header")).ok(), "shop;order;n\na;1;x\n");
    }
    let records_above = "type,n\nrefund,1\norder,2\nsale,3\n";
    assert_eq!(Scratch::new().feed("dedup seen -f order", records_above).fails(2, "no column \"order\"").stdout, "");
}

#[test]
fn without_a_header_the_first_row_is_judged_and_columns_have_numbers() {
    let scratch = Scratch::new();
    assert_eq!(scratch.feed("dedup seen --no-header -f 2", "a;1\nb;2\nc;1\n").ok(), "a;1\nb;2\n");
    assert_eq!(scratch.feed("dedup seen --no-header -f 2", "a;1\nd;3\n").ok(), "d;3\n");
    assert_eq!(scratch.feed("dedup rows --no-header", "a,b\nb,a\n\"a\",b\n").ok(), "a,b\nb,a\n");
    assert_eq!(scratch.feed("dedup rows --no-header", "b,a\nc,d\n").ok(), "c,d\n");
    for field in ["0", "3", "id"] {
        scratch.feed(&format!("dedup other --no-header -f {field}"), "a,1\n").fails(2, "a number from 1 to 2");
    }
}

#[test]
fn a_row_may_have_any_number_of_empty_cells_but_only_a_million_others() {
    let commas = ",".repeat(1_100_000);
    assert_eq!(Scratch::new().feed("dedup seen -f id", format!("id,n\n{commas}\n1,a\n")).ok(), "id,n\n1,a\n");
    Scratch::new().feed("dedup seen -f id", format!("id,n\n{commas}x\n")).fails(2, "limit of 1,000,000 cells");
}
