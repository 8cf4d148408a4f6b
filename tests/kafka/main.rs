//! The Kafka consumer against Apache Kafka itself. `.ci/kafka` starts the clusters and runs these.

// What the tests share.
mod cluster;
mod ledger;
mod process;
mod records;

// On one node.
mod changelog;
#[cfg(feature = "cli")]
mod commands;
mod concurrency;
mod growth;
mod handling;
mod hosted;
mod imports;
#[cfg(feature = "metrics")]
mod monitoring;
mod operator;
#[cfg(feature = "http")]
mod orders;
mod relay;
mod rerouting;
mod routing;
mod sending;
mod source;
mod stopping;
mod takeover;
mod topics;
mod upgrade;

// These kill nodes, so each needs its cluster to itself.
mod outage;
mod three_nodes;
