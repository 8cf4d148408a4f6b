//! The tables.

use super::{Finding, Report, Standing, show_count};
use crate::engines::PEERS;

const FOOTNOTE: &str = "† Stopped early, which flatters the peer. \
    ‡ Too far behind the best peer to be given every run; it may have been stopped early too.\n";

impl Report {
    pub fn markdown(&self) -> String {
        let mut sections = Vec::new();
        if !self.standings.is_empty() {
            let has_run = |name: &&str| self.standings.iter().any(|row| row.peers.iter().any(|peer| peer.0 == *name));
            let peers: Vec<_> = PEERS.iter().map(|peer| peer.name).filter(has_run).collect();
            let head = [&["Work", "Messages", "firstseen"], &peers[..], &["Lead", "Target", "Result"]];
            let rows = table(&head.concat(), self.standings.iter().map(|row| standing(row, &peers)));
            let footnote = rows.contains(['†', '‡']).then(|| FOOTNOTE.to_owned());
            sections.extend([rows].into_iter().chain(footnote));
        }
        if !self.findings.is_empty() {
            sections.push(table(&["Measurement", "Figure", "Target", "Result"], self.findings.iter().map(finding)));
        }
        sections.join("\n")
    }
}

fn standing(row: &Standing, peers: &[&str]) -> Vec<String> {
    let mut cells =
        vec![row.title.clone(), show_count(row.messages as f64), format!("**{}**", row.ours.show(row.metric))];
    for name in peers {
        let figure = row.peers.iter().find(|peer| peer.0 == *name);
        cells.push(figure.map(|peer| peer.1.show(row.metric)).unwrap_or_default());
    }
    let (mut leads, mut targets, mut results) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((name, _, lead)) = row.best_peer() {
        leads.push(format!("{lead:.2}x {name}"));
        if let Some(target) = row.target {
            targets.push(format!("{target}x"));
            results.push(result(lead >= target));
        }
    }
    if let Some((baseline, target)) = row.baseline {
        let share = row.ours.value / baseline.value;
        leads.push(format!("{:.0}% of the baseline's {}", (share * 100.0).floor(), baseline.show(row.metric)));
        targets.push(format!("{:.0}%", target * 100.0));
        results.push(result(share >= target));
    }
    cells.extend([leads, targets, results].map(|parts| parts.join("; ")));
    cells
}

fn finding(row: &Finding) -> Vec<String> {
    let judged = row.target.clone().map(|(target, is_met)| (target, result(is_met)));
    let (target, result) = judged.unwrap_or_default();
    vec![row.what.clone(), row.measured.clone(), target, result]
}

fn result(is_met: bool) -> String {
    if is_met { "met" } else { "missed" }.to_owned()
}

fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let lines = [head.join(" | "), vec!["---"; head.len()].join(" | ")].into_iter();
    lines.chain(rows.map(|cells| cells.join(" | "))).map(|line| format!("| {line} |\n")).collect()
}
