//! How firstseen behaves at ten and a hundred times `--count` keys.

mod fill;

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use firstseen::Durability;
use tempfile::TempDir;

use self::fill::{Fill, Leg};
pub use self::fill::{send, serve_fill};
use crate::options::Options;
use crate::race::{Calls, Race};
use crate::report::{Finding, Metric, median, show_count, show_seconds};
use crate::ticker::{Ticker, advance_to};
use crate::workload::{Shape, wait_for_background_work};

const MEMORY_BUDGET_MIB: u64 = 256;

/// A store whose retention window holds `windowed` times `--count` keys. At the default count
/// that is the reference pace.
fn plan(shape: Shape, windowed: u64, marks: &[u64], options: &Options) -> Result<(Fill, TempDir)> {
    let dir = options.scratch()?;
    let fill = Fill {
        dir: dir.path().into(),
        is_v7: shape == Shape::V7,
        seed: options.seed,
        start: SystemTime::now(),
        ids_per_second: options.count as u64 / 10,
        retention: Duration::from_secs(10 * windowed),
        issued: 0,
        marks: marks.to_vec(),
    };
    Ok((fill, dir))
}

fn disk_finding(shape: Shape, leg: Leg) -> Finding {
    let (bytes, target) = (leg.disk_bytes as f64 / leg.issued as f64, if shape == Shape::V7 { 12.0 } else { 20.0 });
    Finding::new(
        format!("bytes on disk per key at {}, logs included", show_count(leg.issued as f64)),
        format!("{bytes:.1}"),
    )
    .aiming_for(format!("at most {target}"), bytes <= target)
}

fn memory_finding(leg: Leg) -> Finding {
    let mib = leg.peak_anonymous_bytes.div_ceil(1 << 20);
    Finding::new(format!("peak anonymous memory over {} keys", show_count(leg.issued as f64)), format!("{mib} MiB"))
        .aiming_for(format!("under {MEMORY_BUDGET_MIB} MiB"), mib < MEMORY_BUDGET_MIB)
}

/// Disk space when one retention window has just filled.
pub fn bytes_per_key(shape: Shape, options: &Options) -> Result<Vec<Finding>> {
    let (fill, _dir) = plan(shape, 10, &[options.count as u64 * 10], options)?;
    Ok(vec![disk_finding(shape, fill.run()?[0])])
}

/// Fills a retention window, then times half a window more while the oldest buckets drop.
pub fn full_window(shape: Shape, options: &Options) -> Result<Vec<Finding>> {
    let count = options.count as u64;
    let small = (0..options.runs).map(|_| {
        let (fill, _dir) = plan(shape, 10, &[count], options)?;
        Ok(fill.run()?[0].rate)
    });
    let small = median(small.collect::<Result<_>>()?);
    let (fill, _dir) = plan(shape, 10, &[count * 10, count * 15], options)?;
    let legs = fill.run()?;
    ensure!(legs[1].remembered < count * 13, "expiry did not keep up: {} keys are left", legs[1].remembered);
    let (share, target) = (legs[1].rate / small, if shape == Shape::V7 { 0.9 } else { 0.6 });
    let rate = Finding::new(
        format!("rate at {} keys against the first {}", show_count(count as f64 * 10.0), show_count(count as f64)),
        format!(
            "{} against {}: {:.0}%",
            Metric::Rate.show(legs[1].rate),
            Metric::Rate.show(small),
            (share * 100.0).floor()
        ),
    );
    let rate = rate.aiming_for(format!("{:.0}%", target * 100.0), share >= target);
    Ok(vec![rate, disk_finding(shape, legs[0]), memory_finding(legs[1])])
}

/// A hundred times `--count` keys in one retention window.
pub fn hundredfold(options: &Options) -> Result<Vec<Finding>> {
    let count = options.count as u64;
    let (fill, _dir) = plan(Shape::V7, 100, &[count * 90, count * 100], options)?;
    let last = fill.run()?[1];
    let rate = Finding::new("rate over the last tenth", Metric::Rate.show(last.rate));
    Ok(vec![rate, disk_finding(Shape::V7, last), memory_finding(last)])
}

/// The time to open a killed store and answer one batch, at two sizes.
pub fn reopen(options: &Options) -> Result<Vec<Finding>> {
    let count = options.count as u64;
    let time_at = |keys: u64| {
        let (mut fill, _dir) = plan(Shape::V7, 100, &[keys], options)?;
        let times = (0..options.runs).map(|_| {
            fill.issued = fill.run()?[0].issued;
            // Each kill finds a different amount in the log.
            fill.marks = vec![fill.issued + fastrand::Rng::with_seed(fill.issued).u64(1..count / 5)];
            let started = Instant::now();
            let (store, _) = fill.open()?;
            send(&store, &mut fill.stream().repeating(100, 50), 1000)?;
            Ok(started.elapsed().as_secs_f64())
        });
        times.collect::<Result<_>>().map(median)
    };
    let (small, large) = (time_at(count)?, time_at(count * 10)?);
    let finding = Finding::new(
        format!("{} keys against {}", show_count(count as f64 * 10.0), show_count(count as f64)),
        format!("{} against {}: {:.2}x as long", show_seconds(large), show_seconds(small), large / small),
    );
    Ok(vec![finding.aiming_for("at most 2x", large <= 2.0 * small)])
}

/// What a caller feels while a small bucket, or a large one, leaves the disk.
pub fn bucket_drop(options: &Options) -> Result<Vec<Finding>> {
    const AFTERMATH: Duration = Duration::from_millis(500);
    const TIMEOUT: Duration = Duration::from_secs(60);
    let count = options.count as u64;
    let measure = |keys: u64| {
        let (mut fill, _dir) = plan(Shape::V7, 1000, &[keys], options)?;
        fill.issued = fill.run()?[0].issued;
        let (store, clock) = fill.open()?;
        wait_for_background_work();
        let first = fill.stream().resumed_after(0).take(1).keys(0..1)[0];

        // Traffic is under way, in a later bucket, when the first falls due.
        fill.start += fill.retention * 15 / 16;
        let mut stream = fill.stream().repeating(0, 0);
        advance_to(&clock, stream.now());
        (0..count / 10_000).try_for_each(|_| send(&store, &mut stream, 1000))?;
        wait_for_background_work();
        ensure!(store.contains(first)?, "the bucket was dropped too soon");
        let (mut times, started, mut dropped) = (Vec::new(), Instant::now(), None);
        let ticker = Ticker::new(clock, fill.retention);
        ticker.set(stream.now() + fill.retention / 8);
        while dropped.is_none_or(|at: Instant| at.elapsed() < AFTERMATH) {
            let call = Instant::now();
            send(&store, &mut stream, 100)?;
            times.push(call.elapsed().as_secs_f64());
            if dropped.is_none() && !store.contains(first)? {
                dropped = Some(Instant::now());
            }
            ensure!(started.elapsed() < TIMEOUT, "the bucket was never dropped");
        }
        let worst = times.iter().copied().fold(0.0, f64::max);
        Ok(Finding::new(
            format!("{} keys", show_count(keys as f64)),
            format!("median {}, worst {}", show_seconds(median(times)), show_seconds(worst)),
        ))
    };
    [count / 100, count * 4].into_iter().map(measure).collect()
}

/// Whether a second calling thread adds speed.
pub fn two_threads(options: &Options) -> Result<Vec<Finding>> {
    let compare = |(name, shape)| {
        let rate = |threads| {
            Race { calls: Calls::Threads(threads), durability: Durability::ProcessCrash, ..Race::of(shape) }
                .run_alone(options)
        };
        let (one, two) = (rate(1)?, rate(2)?);
        let measured = format!("{} against {}: {:.2}x", Metric::Rate.show(two), Metric::Rate.show(one), two / one);
        Ok(Finding::new(format!("two threads against one, {name}"), measured).aiming_for("over 1x", two > one))
    };
    [("UUIDv7", Shape::V7), ("UUIDv4", Shape::V4)].into_iter().map(compare).collect()
}
