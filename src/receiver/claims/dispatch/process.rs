//! Handling one batch with several handlers at once.

use std::future::poll_fn;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Poll;

use super::dispatcher::Dispatcher;
use super::job::{BoxedJob, Group, Job};
use super::runner::Handler;
use super::slots::Slots;
use super::tasks::tasks;
use crate::error::Result;
use crate::receiver::claims::attempt::Claims;
use crate::receiver::claims::bulk::Progress;
use crate::receiver::claims::outcome::{Failure, Outcome};
use crate::receiver::claims::request::Request;
use crate::receiver::claims::work::Work;

pub(crate) fn process_concurrently<R: AsRef<[u8]>>(
    claims: &Arc<Claims>,
    requests: impl Iterator<Item = (Request, impl Hash)>,
    concurrency: usize,
    handler: impl AsyncFn(usize, &mut Work) -> Result<R, Failure>,
) -> impl Future<Output = Result<Vec<Outcome>>> {
    let job = |(index, (request, group))| Job::new(index, Some(request), Some(Group::of(group)), 0);
    run(claims, requests.enumerate().map(job).collect(), Slots::new(concurrency), ByIndex(handler))
}

struct ByIndex<F>(F);

impl<R: AsRef<[u8]>, F: AsyncFn(usize, &mut Work) -> Result<R, Failure>> Handler<usize> for ByIndex<F> {
    type Output = R;

    async fn call(&self, index: &mut usize, work: &mut Work) -> Result<R, Failure> {
        self.0(*index, work).await
    }
}

async fn run(
    claims: &Arc<Claims>,
    jobs: Vec<BoxedJob<usize>>,
    slots: Slots,
    handler: impl Handler<usize>,
) -> Result<Vec<Outcome>> {
    let mut outcomes: Vec<_> = jobs.iter().map(|_| Outcome::InFlight).collect();
    let mut dispatcher = Dispatcher::new(claims, slots, tasks(&handler));
    jobs.into_iter().for_each(|job| dispatcher.add(job));
    dispatcher.claim().await?.finish().await?;
    poll_fn(|context| {
        dispatcher.poll(context, |_| true);
        if dispatcher.is_idle() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    let finished = dispatcher.take_finished()?;
    drop(dispatcher);
    finished.commit.finish().await?;
    for job in finished.jobs {
        if let Some(Progress::Done(outcome)) = job.progress {
            outcomes[job.message] = outcome;
        }
    }
    Ok(outcomes)
}
