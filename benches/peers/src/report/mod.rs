//! Results, and how they are shown.

mod chart;
mod markdown;

/// Everything measured in one invocation.
#[derive(Default)]
pub struct Report {
    pub standings: Vec<Standing>,
    pub findings: Vec<Finding>,
}

/// The result of a race.
pub struct Standing {
    pub title: String,
    pub messages: usize,
    pub metric: Metric,
    pub ours: Figure,
    pub peers: Vec<(&'static str, Figure)>,
    /// How many times better than the best peer firstseen should be.
    pub target: Option<f64>,
    /// The baseline's rate, and the share of it that firstseen should reach.
    pub baseline: Option<(Figure, f64)>,
}

impl Standing {
    /// The best peer's name and figure, and how many times better firstseen is.
    fn best_peer(&self) -> Option<(&'static str, Figure, f64)> {
        let merit = |figure: Figure| self.metric.merit(figure.value);
        let &(name, best) = self.peers.iter().max_by(|a, b| merit(a.1).total_cmp(&merit(b.1)))?;
        Some((name, best, merit(self.ours) / merit(best)))
    }
}

#[derive(Clone, Copy)]
pub enum Metric {
    /// Messages a second.
    Rate,
    /// Seconds that 99.9% of batches stay within.
    TailLatency,
}

impl Metric {
    /// A value on a scale where twice as much is twice as good.
    pub fn merit(self, value: f64) -> f64 {
        match self {
            Self::Rate => value,
            Self::TailLatency => value.recip(),
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Rate => format!("{}/s", show_count(value)),
            Self::TailLatency => show_seconds(value),
        }
    }
}

/// One engine's result.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    pub is_stopped_early: bool,
    /// It had fewer runs than the others, being well behind.
    pub is_out_of_contention: bool,
}

impl Figure {
    pub fn median_of(values: Vec<f64>, is_stopped_early: bool) -> Self {
        Self { value: median(values), is_stopped_early, is_out_of_contention: false }
    }

    fn show(self, metric: Metric) -> String {
        let mark = if self.is_out_of_contention {
            "‡"
        } else if self.is_stopped_early {
            "†"
        } else {
            ""
        };
        metric.show(self.value) + mark
    }
}

/// A measurement outside the races.
pub struct Finding {
    pub what: String,
    pub measured: String,
    /// The target, and whether it was met.
    pub target: Option<(String, bool)>,
}

impl Finding {
    pub fn new(what: impl Into<String>, measured: String) -> Self {
        Self { what: what.into(), measured, target: None }
    }

    pub fn aiming_for(self, target: impl Into<String>, is_met: bool) -> Self {
        Self { target: Some((target.into(), is_met)), ..self }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Three significant digits, with a suffix for thousands, millions or billions.
pub fn show_count(count: f64) -> String {
    let units = [(1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|unit| count >= unit.0 * 0.9995).unwrap_or((1.0, ""));
    three_digits(count / unit) + suffix
}

pub fn show_seconds(seconds: f64) -> String {
    if seconds < 1.0 { three_digits(seconds * 1e3) + " ms" } else { three_digits(seconds) + " s" }
}

fn three_digits(value: f64) -> String {
    let scale = 10_f64.powi(2 - value.max(1e-3).log10().floor() as i32).max(1.0);
    ((value * scale).round() / scale).to_string()
}
