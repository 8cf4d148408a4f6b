//! `get`: why a message was skipped, or why it will not be.

use firstseen::{CompletionKind, Fingerprint, Key, KeyInfo, Replica, Status, Unfinished};
use serde::Serialize;

use crate::failure::{Exit, Failure, Result};
use crate::interchange::Bytes;
use crate::keys::NamedKeys;
use crate::location::Location;
use crate::recipe::Recipe;
use crate::show::{self, Printer};

/// Show what a store knows of a key
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firstseen get seen order-42
  firstseen get seen order-42 --scope tenant-7 --json
  firstseen get orders north --and 1001")]
pub struct Get {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    keys: NamedKeys,
    /// Print one JSON object for each key
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    key: String,
    state: &'static str,
    key_time: Option<String>,
    recorded_from: Option<String>,
    recorded_to: Option<String>,
    expires: Option<String>,
    attempts: Option<u32>,
    in_doubt: bool,
    label: Option<String>,
    fingerprint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http_status: Option<u16>,
    result: Option<Bytes>,
}

impl Get {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let store = self.location.read()?;
        let keys = self.keys.resolve(&store)?;
        let mut all_known = true;
        for (index, (id, key)) in keys.into_iter().enumerate() {
            let info = store.inspect(key)?;
            all_known &= info.status.is_some() || info.expired;
            if self.json {
                out.json(&Report::new(key, &info))?;
                continue;
            } else if index > 0 {
                out.line("")?;
            }
            print_table(&id, key, &info, out)?;
            if info.status.is_none() {
                Recipe::if_readable(&store)?.map_or(Ok(()), |recipe| out.fact("key recipe", recipe))?;
            }
        }
        // What a stale copy says is still of use after a crash, so it is shown before the refusal.
        Replica::of(&store)?.map_or(Ok(()), |replica| replica.check_current())?;
        if all_known { Ok(()) } else { Err(Failure::silent(Exit::NoSuchKey)) }
    }
}

impl Report {
    pub(super) fn new(key: Key, info: &KeyInfo) -> Self {
        let hex = |fingerprint: Option<Fingerprint>| fingerprint.map(|it| it.to_string());
        let details = match info.status.clone() {
            Some(Status::Unfinished(claim)) => Self {
                attempts: Some(claim.attempts),
                in_doubt: claim.in_doubt,
                label: Some(claim.label).filter(|label| !label.is_empty()),
                fingerprint: hex(claim.fingerprint),
                ..Self::default()
            },
            Some(Status::Completed { fingerprint, attempts, completion }) => Self {
                attempts: Some(attempts),
                fingerprint: hex(fingerprint),
                http_status: completion.http_status(),
                result: (completion.kind() != CompletionKind::NoResult).then(|| completion.into_result().into()),
                ..Self::default()
            },
            _ => Self::default(),
        };
        Self {
            key: key.to_string(),
            state: state(info).0,
            key_time: key.time().map(show::time),
            recorded_from: info.recorded.as_ref().map(|it| show::time(*it.start())),
            recorded_to: info.recorded.as_ref().map(|it| show::time(*it.end())),
            expires: info.expires.map(show::time),
            ..details
        }
    }
}

/// The state's name, and what it means for the message.
fn state(info: &KeyInfo) -> (&'static str, &'static str) {
    match &info.status {
        None if info.expired => {
            ("expired", "as old as keys that are gone, so the store cannot tell; `retry` admits it")
        }
        None => ("unknown", "the message would be new; if it was seen, check --scope and --and"),
        Some(Status::Seen) => ("seen", "repeats are skipped; `forget` lets one through"),
        Some(Status::Forgotten) => ("forgotten", "the message will be new once more"),
        Some(Status::Unfinished(claim)) => claim_state(claim),
        Some(Status::Completed { completion, .. }) => match completion.kind() {
            CompletionKind::Rejection => ("rejected", "the handler refused it for good, and repeats are told so"),
            _ => ("completed", "repeats are skipped; `forget` lets one through"),
        },
    }
}

pub(super) fn claim_state(claim: &Unfinished) -> (&'static str, &'static str) {
    match claim {
        Unfinished { poisoned: true, .. } => ("poisoned", "its attempts are used up; `retry` gives them back"),
        Unfinished { in_doubt: true, .. } => ("in-doubt", "being handled now, or an attempt may have had an effect"),
        _ => ("pending", "being handled now, or waiting for the next delivery"),
    }
}

pub(super) fn print_table(id: &str, key: Key, info: &KeyInfo, out: &mut Printer) -> Result<()> {
    let (report, (state, meaning)) = (Report::new(key, info), state(info));
    let result = match &info.status {
        Some(Status::Completed { completion, .. }) => report.result.map(|_| show::escaped(completion.result())),
        _ => None,
    };
    let never = info.recorded.as_ref().map(|_| "never".to_owned());
    let facts = [
        ("id", Some(id.to_owned()).filter(|id| *id != report.key)),
        ("key", Some(report.key)),
        ("state", Some(format!("{state}: {meaning}"))),
        ("key's time", report.key_time),
        ("recorded", info.recorded.as_ref().map(show::period)),
        ("expires", report.expires.map(|time| format!("about {time}")).or(never)),
        ("attempts", report.attempts.map(|it| it.to_string())),
        ("in doubt", report.in_doubt.then(|| "yes".to_owned())),
        ("label", report.label),
        ("fingerprint", report.fingerprint),
        ("HTTP status", report.http_status.map(|it| it.to_string())),
        ("result", result),
    ];
    facts.into_iter().try_for_each(|(name, value)| value.map_or(Ok(()), |value| out.fact(name, value)))
}
