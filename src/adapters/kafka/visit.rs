//! Making the group rebalance, by joining it for a moment.
//!
//! With the classic protocol, a static member that comes back gets its old partitions, and no rebalance takes place. If
//! the topic has grown meanwhile, no one would be given the new ones.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};

use super::client::{Clients, Context};
use super::setup::Setup;
use super::threads::{self, TICK};
use crate::adapters::BrokerError;
use crate::adapters::consumer::Shutdown;

const INSTANCE_ID: &str = "group.instance.id";

#[derive(Default)]
struct Visitor {
    has_joined: AtomicBool,
}

impl ConsumerContext for Context<Visitor> {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.listener.has_joined.store(true, Ordering::Relaxed);
    }
}

/// Starts a visit, if the consumer is a static member and the topic has more partitions than the changelog.
pub(super) fn visit_if_grown(setup: &Setup, shutdown: &Shutdown) -> Result<(), BrokerError> {
    let mut config = setup.options.config.clone();
    let is_static = config.get(INSTANCE_ID).is_some() && config.get("group.protocol") != Some("consumer");
    if !is_static || setup.facts.source_partitions <= setup.facts.changelog_partitions {
        return Ok(());
    }
    config.remove(INSTANCE_ID);
    let visitor = Clients::new(config, setup.options.tokens.clone()).member(Visitor::default())?;
    visitor.subscribe(&[&setup.topics.source]).map_err(|cause| BrokerError::new("start a rebalance", cause))?;
    let shutdown = shutdown.clone();
    // The real member reports any error that the visitor could meet.
    let wait = move || {
        while !shutdown.is_requested() && !visitor.context().listener.has_joined.load(Ordering::Relaxed) {
            let _ = visitor.poll(TICK);
        }
    };
    threads::spawn("visit", wait).map(drop)
}
