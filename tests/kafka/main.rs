//! The Kafka consumer against Apache Kafka itself. `.ci/kafka` starts a node and runs these.

mod changelog;
mod cluster;
mod handling;
mod ledger;
mod outage;
mod process;
mod takeover;
