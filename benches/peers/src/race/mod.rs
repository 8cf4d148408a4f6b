//! One row of the table: the same messages through every engine.

mod drive;
mod feed;
mod lane;
#[cfg(test)]
mod tests;

use anyhow::Result;
use firstseen::Durability;

pub use self::drive::Calls;
use self::feed::Course;
pub use self::feed::Feed;
use self::lane::Lane;
use crate::engines::ours;
use crate::options::Options;
use crate::report::{Figure, Metric, Standing};
use crate::workload::Shape;

/// The work, and what firstseen should achieve at it.
#[derive(Clone, Copy)]
pub struct Race {
    pub shape: Shape,
    pub feed: Feed,
    pub calls: Calls,
    pub durability: Durability,
    pub metric: Metric,
    /// A run has this many times fewer messages than `--count`.
    pub divisor: usize,
    /// Also measure `reserve_batch` with its commit, which is the same work for a peer.
    pub also_reserves: bool,
    /// How many times better than the best peer.
    pub target: Option<f64>,
    /// What share of the baseline's rate.
    pub baseline_target: Option<f64>,
}

impl Race {
    /// The reference stream, in durable batches of 1,000.
    pub fn of(shape: Shape) -> Self {
        Self {
            shape,
            feed: Feed::Reference,
            calls: Calls::Batches(1000),
            durability: Durability::PowerLoss,
            metric: Metric::Rate,
            divisor: 1,
            also_reserves: false,
            target: None,
            baseline_target: None,
        }
    }

    pub fn run(&self, title: &str, options: &Options) -> Result<Vec<Standing>> {
        let course = Course::new(self, options);
        let (ours, baseline) = self.run_ours(&course, options)?;
        let peers = self.run_peers(&course, options)?;
        let titles = [title.to_owned(), format!("{title}, reserved and committed")];
        let standings = titles.into_iter().zip(ours).map(|(title, ours)| Standing {
            title,
            messages: course.messages.len(),
            metric: self.metric,
            ours,
            peers: peers.clone(),
            target: self.target,
            baseline: baseline.zip(self.baseline_target),
        });
        Ok(standings.collect())
    }

    /// firstseen's figure alone.
    pub fn run_alone(&self, options: &Options) -> Result<f64> {
        Ok(self.run_ours(&Course::new(self, options), options)?.0[0].value)
    }

    /// Takes turns with the baseline, so that both meet the disk in the same mood.
    fn run_ours(&self, course: &Course, options: &Options) -> Result<(Vec<Figure>, Option<Figure>)> {
        let contestants = [Some(ours::INSERTING), self.also_reserves.then_some(ours::RESERVING)];
        let lanes = contestants.into_iter().flatten().map(|ours| Lane::warm_up(ours, self, course, options));
        let mut lanes = lanes.collect::<Result<Vec<_>>>()?;
        let mut baseline = Vec::new();
        for _ in 0..options.runs {
            if self.baseline_target.is_some() {
                let rate = drive::baseline_rate(options.scratch()?.path(), self.calls, &course.messages)?;
                eprintln!("  {:18} {}", "baseline", Metric::Rate.show(rate));
                baseline.push(rate);
            }
            for lane in &mut lanes {
                lane.run(None)?;
            }
        }
        let baseline = (!baseline.is_empty()).then(|| Figure::median_of(baseline, false));
        Ok((lanes.iter().map(Lane::figure).collect(), baseline))
    }

    /// Runs the most promising peers first, and drops each as soon as it is out of contention.
    fn run_peers(&self, course: &Course, options: &Options) -> Result<Vec<(&'static str, Figure)>> {
        let mut peers = options.peers()?;
        peers.retain(|peer| peer.has_process_crash_mode || self.durability == Durability::PowerLoss);
        let lanes = peers.into_iter().map(|peer| Lane::warm_up(peer, self, course, options));
        let mut lanes = lanes.collect::<Result<Vec<_>>>()?;
        let merit = |lane: &Lane| self.metric.merit(lane.figure().value);
        lanes.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        let mut best = 0.0_f64;
        for lane in &mut lanes {
            for _ in 0..options.runs {
                if merit(lane) >= options.near * best {
                    lane.run(options.cap)?;
                }
            }
            best = best.max(merit(lane));
        }
        Ok(lanes.iter().map(|lane| (lane.name(), lane.figure())).collect())
    }
}
