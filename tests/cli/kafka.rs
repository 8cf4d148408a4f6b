//! What the `kafka` commands do before they contact a cluster.

use crate::support::Scratch;

#[cfg(not(feature = "kafka"))]
#[test]
fn a_build_without_kafka_says_how_to_get_it() {
    Scratch::new().run("kafka get -t orders order-42").fails(2, "--features cli,kafka");
}

#[cfg(feature = "kafka")]
#[test]
fn no_error_about_a_setting_has_its_value() {
    let scratch = Scratch::new();
    scratch.write("client.properties", "client.id=one\nhunter2\n");
    for (options, cause) in [
        ("-F client.properties", "client.properties: line 2: "),
        ("-X hunter2", "NAME=VALUE"),
        ("-X sasl.pasword=hunter2", "sasl.pasword"),
        ("-X security.protocol=hunter2", "security.protocol: the value is not valid"),
        ("-X sasl.jaas.config=hunter2", "a username and a password"),
        ("-X sasl.password=hunter2", "pass --bootstrap-server"),
    ] {
        let run = scratch.run(&format!("kafka export -t orders {options}"));
        assert!(!run.fails(2, cause).stderr.contains("hunter2"), "{run:?}");
    }
}

#[cfg(feature = "kafka")]
#[test]
fn a_doubtful_row_of_a_dump_is_refused_at_its_line() {
    let scratch = Scratch::new();
    let load = "kafka load -t orders --retention 7d --dry-run --state dump --name-field account --value-field balance \
                --value-as i64-le";
    scratch.write("dump", "Balances\n\nAccount;Balance\r\nann;5\r\nbob;-7\r\n");
    let run = scratch.run(load);
    let bob = r#"every partition: {"type":"state","name":"bob","version":1,"value":{"base64":"+f////////8="}}"#;
    assert_eq!(run.says("would load 0 keys and 2 state values").ok().lines().last(), Some(bob));
    for framed in [
        " account | balance \n---------+---------\n ann     |       5\n bob     |      -7\n(2 rows)\n\n",
        "+-----+----+\n| account | balance |\n+-----+----+\n| ann |  5 |\n| bob | -7 |\n+-----+----+\n",
    ] {
        scratch.write("dump", framed);
        assert_eq!(scratch.run(load).ok(), run.stdout);
    }
    for (dump, cause) in [
        ("account,balance\nann,5\nbob,1,200\n", "line 3: the row has more cells"),
        ("account,balance\nann,5\nann,6\n", "line 3: ann has had another value"),
        ("account\tbalance\nann\t\\N\n", "line 2: the value is empty or null"),
        ("account,balance\nann,12.50\n", "line 2: 12.50 is not a whole number"),
        ("account,balance\n1.23457E+18,1\n", "line 2: the name 1.23457E+18"),
        ("{\"account\": \"ann\", \"balance\": 5}\n{\"account\": \"bob\"}\n", "line 2: no field \"balance\""),
        ("account,balance\n", "the files have no records"),
    ] {
        scratch.write("dump", dump);
        scratch.run(load).fails(2, cause);
    }
}

#[test]
fn the_partitions_of_an_export_are_not_merged_into_one_store() {
    let export =
        "{\"type\":\"store\",\"format\":2}\n{\"type\":\"partition\",\"partition\":0,\"of\":2}\n{\"type\":\"end\"}\n";
    Scratch::new().feed("import copy", export).fails(2, "export one with --partition");
}
