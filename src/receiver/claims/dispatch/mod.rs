//! Running many handlers at once, in order within each group of messages.
//!
//! Messages are claimed in bulk when they arrive. Each starts as soon as a slot is free and its group's earlier messages
//! have ended. Its commit goes to the log when its handler returns, and the caller collects the finished messages now
//! and then, so that they share a sync.
//!
//! # Finding the message that kills the process
//!
//! | A message that is | Runs | A crash leaves it |
//! |---|---|---|
//! | new | with others | in doubt |
//! | in doubt | with others | a *suspect*, with an attempt counted unless that would poison it |
//! | a suspect | alone | a suspect, with an attempt counted |
//!
//! So a crash poisons only a message that ran alone, and neither one crash nor any number of failures costs concurrency.

// Each group of modules imports only from those above it.
mod copies;
mod job;
mod slots;

mod finished;
mod queue;
mod runner;

mod tasks;

mod running;
mod waiting;

mod dispatcher;

mod process;

pub(crate) use self::dispatcher::{COMMIT_INTERVAL, Dispatcher, Load};
#[cfg(feature = "kafka")]
pub(crate) use self::finished::Commit;
pub(crate) use self::finished::Finished;
pub(crate) use self::job::{BoxedJob, Group, Job};
pub(crate) use self::process::process_concurrently;
pub(crate) use self::runner::Handler;
pub(crate) use self::slots::{MAX_CONCURRENCY, Slots};
pub(crate) use self::tasks::{Tasks, tasks};
