//! The chart: firstseen and the best peer of each race, as a pair of bars.

use super::{Metric, Report};

const WIDTH: usize = 760;
const MARGIN: usize = 16;
const LONGEST_BAR: f64 = 520.0;
const ROW_HEIGHT: usize = 62;
const HEADER_HEIGHT: usize = 60;

impl Report {
    /// An SVG image, on a white ground so that it also reads on a dark page.
    pub fn chart(&self) -> String {
        let rates = self.standings.iter().filter(|row| matches!(row.metric, Metric::Rate));
        let mut svg = Vec::new();
        let mut top = HEADER_HEIGHT;
        for (row, (name, best, lead)) in rates.filter_map(|row| Some((row, row.best_peer()?))) {
            let scale = LONGEST_BAR / row.ours.value.max(best.value);
            let ours = format!("firstseen {} ({lead:.1}x)", row.ours.show(row.metric));
            let theirs = format!("{name} {}", best.show(row.metric));
            svg.push(format!(r#"<text x="{MARGIN}" y="{top}" font-weight="bold">{}</text>"#, row.title));
            svg.push(bar(top + 6, row.ours.value * scale, "#1f6feb", &ours));
            svg.push(bar(top + 23, best.value * scale, "#9aa4ae", &theirs));
            top += ROW_HEIGHT;
        }
        let rows = svg.join("\n");
        let note = if rows.contains('†') { " † Stopped early, which flatters the peer." } else { "" };
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="28">Messages a second, against the best peer. Each pair has its own scale.{note}</text>
{rows}
</svg>
"##
        )
    }
}

fn bar(top: usize, length: f64, colour: &str, label: &str) -> String {
    let (x, y) = (MARGIN as f64 + length + 6.0, top + 12);
    format!(
        r#"<rect x="{MARGIN}" y="{top}" width="{length:.1}" height="15" fill="{colour}"/><text x="{x:.1}" y="{y}">{label}</text>"#
    )
}
