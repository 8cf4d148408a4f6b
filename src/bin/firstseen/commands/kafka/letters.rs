//! `kafka dead-letters` and `kafka redrive`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use firstseen::Key;
use firstseen::adapters::kafka::{KafkaMessage, KafkaOperator};
use firstseen::adapters::{KeyFrom, Message, REASON_HEADER};
use firstseen::display::count;
use serde::Serialize;

use super::cluster::Cluster;
use crate::failure::{Exit, Failure, Result};
use crate::interchange::Bytes;
use crate::keys::Scope;
use crate::show::{self, Printer};

/// List the dead letters, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen kafka dead-letters -b localhost:9092 -g billing -t orders --since 2h")]
pub struct DeadLetters {
    /// Print one JSON object for each letter, with its headers and payload
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    cluster: Cluster,
}

/// Send dead letters to the consumer's topic again
///
/// Each runs in doubt, with its attempts back. One whose key is remembered as completed is skipped. The letters stay
/// in their topic.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firstseen kafka redrive -b localhost:9092 -g billing -t orders --reason poisoned --since 2h --dry-run
  firstseen kafka redrive -b localhost:9092 -g billing -t orders --key order-42")]
pub struct Redrive {
    /// Send every dead letter
    #[arg(long, conflicts_with = "filter", required_unless_present = "filter")]
    all: bool,
    /// Send letters that are older than the retention too, although they may have completed since
    #[arg(long)]
    include_old: bool,
    /// List the letters that would be sent, and send none
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    cluster: Cluster,
}

/// A letter must pass every option that is given, with any one of its values.
#[derive(clap::Args)]
#[command(next_help_heading = "Which letters", group = clap::ArgGroup::new("filter").multiple(true))]
struct Choice {
    /// Those with this reason. It can be repeated
    #[arg(long, group = "filter", value_parser = ["poisoned", "expired", "mismatch", "misrouted", "keyless"])]
    reason: Vec<String>,
    /// Those whose reason has this text, such as part of the handler's error
    #[arg(long, group = "filter", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    containing: Option<String>,
    /// Those with this idempotency key. It can be repeated
    #[arg(long, group = "filter", value_name = "ID", allow_negative_numbers = true)]
    key: Vec<OsString>,
    /// Those with this record key. It can be repeated
    #[arg(long, group = "filter", value_name = "TEXT", allow_negative_numbers = true)]
    record_key: Vec<OsString>,
    /// Those set aside at or after this time: a UTC date or time such as 2026-03-01T09:30:00Z, or an age such as 2h
    #[arg(long, group = "filter", value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Those set aside before this time
    #[arg(long, group = "filter", value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
struct Report {
    partition: i32,
    offset: i64,
    time: Option<String>,
    reason: String,
    key: Option<String>,
    record_key: Option<Bytes>,
    headers: Vec<(String, Bytes)>,
    payload: Option<Bytes>,
}

impl DeadLetters {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let is_chosen = self.choice.filter()?;
        let listed = self.cluster.operate(|operator| list(operator, is_chosen, self.json, out))?;
        show::note(count(listed, "dead letter"));
        Ok(())
    }
}

impl Redrive {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let (is_chosen, mut too_old) = (self.choice.filter()?, 0);
        let letters = self.cluster.operate(|operator| {
            let retention = if self.include_old { None } else { operator.retention()? };
            let oldest = retention.and_then(|retention| SystemTime::now().checked_sub(retention));
            let is_sent = |letter: &KafkaMessage| {
                let (is_chosen, is_old) = (is_chosen(letter), time(letter) < oldest);
                too_old += u64::from(is_chosen && is_old);
                is_chosen && !is_old
            };
            if self.dry_run { list(operator, is_sent, false, out) } else { Ok(operator.redrive(is_sent)?) }
        })?;
        if too_old > 0 {
            show::note(format_args!(
                "left out {} from before the retention: one that has completed since may be forgotten, and would \
                 run twice; --include-old sends them",
                count(too_old, "dead letter")
            ));
        }
        if letters == 0 {
            return Err(Failure::new(Exit::NoSuchKey, "no dead letter matches"));
        }
        let verb = if self.dry_run { "would send" } else { "sent" };
        show::note(format_args!("{verb} {} again", count(letters, "dead letter")));
        Ok(())
    }
}

impl Choice {
    fn filter(&self) -> Result<impl Fn(&KafkaMessage) -> bool> {
        let maker = self.scope.key_maker();
        // A letter's reason has its key in its scope, and its header has the bare id.
        let both = |id: &OsString| Ok([maker.of_untrimmed(id.as_encoded_bytes())?, Key::new(id.as_encoded_bytes())?]);
        let keys: HashSet<_> = self.key.iter().map(both).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        let record_keys: HashSet<_> = self.record_key.iter().map(|key| key.as_encoded_bytes()).collect();
        Ok(move |letter: &KafkaMessage| {
            let (reason, time) = (reason(letter), time(letter));
            (self.reason.is_empty() || self.reason.iter().any(|kind| reason.starts_with(kind)))
                && self.containing.as_ref().is_none_or(|text| reason.contains(text))
                && (keys.is_empty() || key(letter).is_some_and(|key| keys.contains(&key)))
                && (record_keys.is_empty() || letter.id().is_some_and(|key| record_keys.contains(key)))
                && self.since.is_none_or(|since| time.is_some_and(|time| time >= since))
                && self.until.is_none_or(|until| time.is_some_and(|time| time < until))
        })
    }
}

/// Returns how many it has printed.
fn list(
    operator: &KafkaOperator,
    mut is_chosen: impl FnMut(&KafkaMessage) -> bool,
    as_json: bool,
    out: &mut Printer,
) -> Result<u64> {
    let (mut listed, mut printed) = (0, Ok(()));
    operator.dead_letters(|letter| {
        if printed.is_ok() && is_chosen(letter) {
            printed = if as_json { out.json(&report(letter)) } else { out.line(row(letter)) };
            listed += 1;
        }
    })?;
    printed.and_then(|()| out.flush()).map(|()| listed)
}

fn row(letter: &KafkaMessage) -> String {
    let [record_key, id] = [letter.id(), letter.header("Idempotency-Key").as_deref()]
        .map(|text| text.map_or("-".to_owned(), show::excerpt));
    format!("{}  {record_key}  {id}  {}", time(letter).map_or("-".to_owned(), show::time), reason(letter))
}

fn report(letter: &KafkaMessage) -> Report {
    let mut headers = Vec::new();
    letter.visit_headers(&mut |name, value: Cow<'_, [u8]>| headers.push((name.to_owned(), value.into_owned().into())));
    Report {
        partition: letter.partition(),
        offset: letter.offset(),
        time: time(letter).map(show::time),
        reason: reason(letter),
        key: key(letter).map(|key| key.to_string()),
        record_key: letter.id().map(|key| key.to_vec().into()),
        headers,
        payload: letter.value().map(|value| value.to_vec().into()),
    }
}

fn reason(letter: &KafkaMessage) -> String {
    String::from_utf8_lossy(&letter.header(REASON_HEADER).unwrap_or_default()).into_owned()
}

/// The key that the consumer named in the reason, wherever it found it. Failing that, the usual header's.
fn key(letter: &KafkaMessage) -> Option<Key> {
    let reason = reason(letter);
    let named = reason.split_once(": ").and_then(|(_, text)| {
        let rest = text.strip_prefix("the handler set ").unwrap_or(text).strip_prefix("key ")?;
        Key::new(uuid::Uuid::try_parse(rest.split(' ').next()?).ok()?).ok()
    });
    named.or_else(|| KeyFrom::idempotency_header().key(letter).ok())
}

fn time(letter: &KafkaMessage) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(letter.timestamp().to_millis()?.try_into().ok()?))
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = humantime::parse_rfc3339_weak(text).or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
    let by_age = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    time.ok().or_else(by_age).ok_or("give a UTC date or time such as 2026-03-01T09:30:00Z, or an age such as 2h")
}
