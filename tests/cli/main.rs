//! The command line, run as its users run it.

mod support;

mod amend;
mod decoding;
mod dedup_csv;
mod dedup_csv_headers;
mod dedup_csv_quotes;
mod dedup_json;
mod dedup_json_documents;
mod dedup_keys;
mod dedup_lines;
mod dedup_outputs;
mod dedup_released;
mod dedup_store;
mod help;
mod kafka;
mod maintenance;
#[cfg(unix)]
mod manual;
mod reading;
#[cfg(target_os = "linux")]
mod terminal;
mod transfer;
