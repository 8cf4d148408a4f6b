//! Consumers whose handlers wait, beside the same client running the same waits with no deduplication.
//! `docs/concurrency.md` has the commands and the method.
//!
//! It measures Kafka if `KAFKA_BOOTSTRAP` is set, and NATS if `NATS_URL` is. `RUNS` sets the number of runs. Under
//! `cargo test` it is tiny. Words after `--`, such as `2000` or `failing`, choose the rows that have them all.

#[path = "../../tests/kafka/cluster.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod cluster;
mod kafka;
mod nats;
mod workload;

use std::env;

use workload::{Case, Wait};

/// A way to consume the input, which gives messages a second.
type Contender<'a> = (&'static str, &'a dyn Fn(Case) -> f64);

fn main() {
    let is_measuring = env::args().any(|argument| argument == "--bench");
    let runs = env::var("RUNS").map_or(if is_measuring { 3 } else { 1 }, |runs| runs.parse().expect("RUNS"));
    let case = |wait, concurrency, messages| Case { wait, concurrency, messages, has_failing_key: false };
    let mut cases = match is_measuring {
        true => vec![
            case(Wait::Fixed(50), 200, 20_000),
            case(Wait::Fixed(50), 2000, 200_000),
            case(Wait::Mixed, 200, 40_000),
            case(Wait::Mixed, 2000, 400_000),
            case(Wait::Fixed(1), 200, 400_000),
        ],
        false => vec![case(Wait::Fixed(1), 200, 1000)],
    };
    let words: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |name: &str| words.iter().all(|word| name.contains(word));
    cases.retain(|case| is_chosen(&format!("{} {}", case.wait, case.concurrency)));
    // It lasts for over a minute.
    let long = case(Wait::Mixed, 200, if is_measuring { 500_000 } else { 1000 });
    let input = long.messages + long.messages / 10;

    if env::var_os("KAFKA_BOOTSTRAP").is_some() {
        let kafka = kafka::Bench::load(input);
        let ours: Contender<'_> = ("firstseen", &|case| kafka.firstseen(case));
        let plain: Contender<'_> = ("rdkafka alone", &|case| kafka.plain(case));
        report("Kafka", &cases, runs, &[ours, plain, ("Parallel Consumer", &|case| kafka.parallel_consumer(case))]);
        is_chosen("failing").then(|| report_failing_key(long, ours));
    }
    if env::var_os("NATS_URL").is_some() {
        let nats = nats::Bench::load(input);
        let ours: Contender<'_> = ("firstseen", &|case| nats.firstseen(case));
        report("NATS", &cases, runs, &[ours, ("async-nats alone", &|case| nats.plain(case))]);
        is_chosen("failing").then(|| report_failing_key(long, ours));
    }
}

fn report(broker: &str, cases: &[Case], runs: usize, contenders: &[Contender<'_>]) {
    let names: Vec<_> = contenders.iter().map(|(name, _)| *name).collect();
    println!("\n| {broker}: wait | Concurrency | {} | Ratio to the client alone |", names.join(" | "));
    for &case in cases {
        let mut rates = vec![Vec::new(); contenders.len()];
        for _ in 0..runs {
            rates.iter_mut().zip(contenders).for_each(|(rates, (_, run))| rates.push(run(case)));
        }
        rates.iter_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
        let medians: Vec<_> = rates.iter().map(|rates| format!("{:.0}", rates[runs / 2])).collect();
        let ratio = 100.0 * rates[0][runs / 2] / rates[1][runs / 2];
        println!("| {} | {} | {} | {ratio:.0}% |", case.wait, case.concurrency, medians.join(" | "));
    }
}

fn report_failing_key(case: Case, (_, run): Contender<'_>) {
    let [healthy, failing] = [false, true].map(|has_failing_key| run(Case { has_failing_key, ..case }));
    println!("\nWith one key failing throughout: {failing:.0} a second, against {healthy:.0}");
}
