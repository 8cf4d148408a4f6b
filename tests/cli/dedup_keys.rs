//! The options that shape keys, and the ids that are no keys.

use firstseen::{Fingerprint, Status, Store};

use crate::support::{Scratch, key};

#[test]
fn ids_that_stand_for_no_value_are_no_keys_in_csv_or_json() {
    let ids = "null undefined None 1.23457E+18 1.23457e+06 9007199254740992.00 #SPILL! #NV #¡VALOR! ######## <nil> (null) NaT -";
    let (csv, json): (String, String) =
        ids.split(' ').map(|id| (format!("{id}\n"), format!("{{\"id\":\"{id}\"}}\n"))).unzip();
    for input in [format!("id\n{csv}{csv}"), json.repeat(2)] {
        assert_eq!(Scratch::new().feed("dedup seen -f id", &input).says("28 without a usable key").ok(), input);
    }
    let real = "#1001\n#rust\n#wow!\nnullable\n-1\n12345e67\n1.001000e+03\n";
    assert_eq!(Scratch::new().feed("dedup seen -f id", format!("id\n{real}{real}")).ok(), format!("id\n{real}"));
}

#[test]
fn a_placeholder_or_an_empty_part_can_be_allowed_as_a_value() {
    let scratch = Scratch::new();
    let arguments = "dedup seen -f country -f region --allow-value NA --allow-value=";
    let run = scratch.feed(arguments, "country,region\nNA,\nNA,\n,NA\nNULL,x\nNULL,x\n,\"\",\n");
    assert_eq!(run.ok(), "country,region\nNA,\n,NA\nNULL,x\nNULL,x\n");
    assert_eq!(scratch.feed(arguments, "{\"country\":\"NA\",\"region\":\"\"}\n{\"country\":\"NA\"}\n").ok(), "");
    assert_eq!(scratch.feed(arguments, "{\"country\":\"\",\"region\":\"\"}\n{}\n").says("2 without").code, 0);
    assert_eq!(scratch.run("get seen NA --and= --json").json()["state"], "seen");

    let record = "{\"a\":1,\"b\":null}\n";
    assert_eq!(scratch.feed("dedup nulls -f a -f b --allow-value null", record.repeat(2)).ok(), record);
}

#[test]
fn numbers_that_may_be_one_id_are_pointed_out_in_every_format() {
    for id in ["1001.00", "1\u{a0}001", "1\u{202f}001", "1.001E+03", "1001,00", "1,001.00"] {
        for (options, input) in [
            ("-f id", format!("id;n\n{id};a\n")),
            ("-f id", format!("\n{{\"id\":\"{id}\"}}\n")),
            ("", format!("1001\n{id}\n")),
        ] {
            let run = Scratch::new().feed(&format!("dedup seen -n {options}"), input);
            run.says(&format!("line 2: {id} is taken as written, and is no repeat of 1001"));
        }
    }
    Scratch::new().feed("dedup seen", "1.23457E+18\n").says("has lost digits");
    Scratch::new().feed("dedup seen --format csv", "id;n\n1.001;a\n").says("is no repeat of 1001");
}

#[test]
fn text_that_looks_like_other_text_is_pointed_out() {
    for (text, note) in [("cafe\u{301}", "an accent as a separate character"), ("dark\u{a0}roast", "a no-break space")]
    {
        for arguments in ["dedup seen", "dedup seen -f id", "dedup seen --format csv"] {
            Scratch::new().feed(arguments, format!("id\n{text}\n")).says(&format!("line 2: {text} has {note}")).ok();
        }
        Scratch::new().feed("import seen", format!("{{\"id\":\"{text}\"}}")).says(note).ok();
    }
}

#[test]
fn ignored_fields_are_left_out_of_whole_records() {
    let scratch = Scratch::new();
    let firsts = "{\"at\":1,\"id\":1,\"m\":{\"a\\\"t\":1}}\n{\"id\":2,\"m\":{\"at\":1}}\n";
    let repeats = "{\"id\":1, \"m\":{ \"a\\\"t\" : [2] } , \"at\" : \"x\"}\n{\"id\":1,\"m\":{}}\n{\"m\":{\"at\":1},\"at\":3,\"id\":2}\n";
    assert_eq!(
        scratch.feed("dedup json --ignore-field at --ignore-field m.a\"t", format!("{firsts}{repeats}")).ok(),
        firsts
    );
    assert_eq!(scratch.feed("dedup json --ignore-field m.a\"t --ignore-field at", firsts).ok(), "");
    scratch.feed("dedup json", firsts).fails(2, "key recipe is the whole JSON record, without");

    assert_eq!(
        scratch.feed("dedup csv --ignore-field at", "id,AT,n\n1,x,a\n1,y,a\n1,x,b\n").ok(),
        "id,AT,n\n1,x,a\n1,x,b\n"
    );
    assert_eq!(scratch.feed("dedup csv --ignore-field at", "id,n,at\n1,a,z\n").ok(), "id,n,at\n");

    scratch.feed("dedup typo --ignore-field ts", firsts).fails(2, "no field \"ts\"");
    scratch.feed("dedup typo --ignore-field ts", "id,at\n1,x\n").fails(2, "no column \"ts\"");
    scratch.feed("dedup typo -f id --ignore-field at", firsts).fails(2, "add --conflicts");
}

#[test]
fn case_can_be_ignored_and_every_command_then_ignores_it() {
    let scratch = Scratch::new();
    assert_eq!(scratch.feed("dedup seen -i", "Émile@X.org\némile@x.org\n").ok(), "Émile@X.org\n");
    scratch.feed("dedup seen", "a\n").fails(2, "the whole line, ignoring case");
    scratch.feed("import seen --ids", "BOB\n").ok();
    scratch.run("forget seen ÉMILE@x.org").ok();
    assert_eq!(scratch.feed("dedup seen -i", "Bob\némile@x.org\n").ok(), "émile@x.org\n");

    assert_eq!(scratch.feed("dedup csv -i -f a -f b", "a,b\nx,Y\nX,y\n").ok(), "a,b\nx,Y\n");
    let json = "{\"a\":[\"\\u00c9\"]}\n{\"A\":[\"é\"]}\n";
    assert_eq!(scratch.feed("dedup json -i", format!("{json}{{\"a\":[\"é\"]}}\n")).ok(), json);
}

#[test]
fn the_same_id_with_other_content_is_set_aside() {
    for [header, first, same, other, fresh] in [
        [
            "",
            "{\"id\":1,\"n\":5,\"at\":1}\n",
            "{\"at\":2,\"n\":5,\"id\":1}\n",
            "{\"id\":1,\"n\":6}\n",
            "{\"id\":2,\"at\":1}\n",
        ],
        ["id,n,at\n", "1,5,x\n", "\"1\",5,y\n", "1,6,x\n", "2,5,x\n"],
    ] {
        let (scratch, arguments) = (Scratch::new(), "dedup seen -f id --ignore-field at --conflicts odd");
        for options in ["--dry-run", ""] {
            let run = scratch.feed(&format!("{arguments} {options}"), [header, first, other, same].concat());
            assert_eq!(
                run.says("3 records: 1 new, 1 duplicate, 1 conflict (set aside)").ok(),
                [header, first].concat()
            );
        }
        assert_eq!(scratch.feed(arguments, [header, same, fresh, other].concat()).ok(), [header, fresh].concat());
        assert_eq!(scratch.read("odd"), [header, other, other].concat());
        assert_eq!(scratch.keys_in("seen"), 2);
    }
}

#[test]
fn conflicts_use_the_librarys_fingerprints_and_say_when_there_is_none() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen -f id", "{\"id\":1}\n").ok();
    let run = scratch.feed("dedup seen -f id --conflicts odd", "{\"id\":1,\"n\":1}\n{\"n\":1, \"id\":2}\n");
    run.says("1 duplicate could not be compared").ok();
    let status = Store::open(scratch.path("seen")).unwrap().inspect(key("2")).unwrap().status;
    let Some(Status::Completed { fingerprint, .. }) = status else { panic!("{status:?}") };
    assert_eq!(fingerprint, Fingerprint::of_json(r#"{"id":2,"n":1}"#).ok());
}
