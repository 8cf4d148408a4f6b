//! Jobs that have ended, and the commit that they share.

use std::sync::Arc;
use std::time::Duration;

use super::job::BoxedJob;
use crate::engine::{Lsn, Wait};
use crate::error::Result;
use crate::receiver::claims::attempt::Claims;
use crate::receiver::claims::stage::Stage;

pub(crate) struct Finished<M> {
    /// In the order in which they ended. No one may act on an outcome before [`Commit::finish`] has returned.
    pub jobs: Vec<BoxedJob<M>>,
    /// How long the dispatcher worked on them.
    pub took: Duration,
    pub commit: Commit,
}

/// What is still to be done to make some of a dispatcher's work durable.
#[must_use]
pub(crate) struct Commit {
    pub(super) claims: Arc<Claims>,
    pub(super) lsn: Lsn,
    pub(super) stage: Option<Stage>,
}

impl Commit {
    /// What a staged dispatcher's commit will apply.
    #[cfg(feature = "kafka")]
    pub fn records(&self) -> Result<Vec<crate::Record>> {
        self.stage.as_ref().map_or(Ok(Vec::new()), Stage::records)
    }

    pub async fn finish(self) -> Result<()> {
        let Self { claims, mut lsn, mut stage } = self;
        if let Some(stage) = &mut stage {
            lsn = lsn.max(claims.engine.waiter.run(Wait::Yield, || stage.try_apply()).await?);
        }
        claims.engine.waiter.wait_durable(Wait::Yield, lsn).await
    }
}
