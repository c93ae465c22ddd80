//! The report's charts, as inline SVG.

use std::error::Error;
use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::Candidate;
use super::report::Group;
use crate::prior::Prior;
use crate::words::short;

const WIDTH: u32 = 800;
const FONT: (&str, u32) = ("sans-serif", 16);
/// The palette of Okabe and Ito, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(230, 159, 0),
    RGBColor(130, 130, 130),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];
const RAW: RGBColor = COLOURS[0];
const SHRUNK: RGBColor = COLOURS[2];

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), Box<dyn Error>>;

struct Axis<'a> {
    title: &'a str,
    range: Range<f64>,
    label: &'a dyn Fn(&f64) -> String,
}

impl<'a> Axis<'a> {
    /// Spans the finite `values`, with a margin.
    fn new(title: &'a str, values: impl IntoIterator<Item = f64>, label: &'a dyn Fn(&f64) -> String) -> Self {
        let finite = values.into_iter().filter(|value| value.abs() < 1e300);
        let (least, most) = finite
            .fold(None, |span, value| {
                Some(span.map_or((value, value), |(least, most): (f64, f64)| (least.min(value), most.max(value))))
            })
            .unwrap_or((0.0, 1.0));
        let margin =
            if most > least { ((most - least) * 0.04).max(most.abs() * 1e-12) } else { most.abs().max(1.0) / 2.0 };
        Self { title, range: least - margin..most + margin, label }
    }
}

fn plain(value: &f64) -> String {
    short(*value)
}

fn power_of_ten(exponent: &f64) -> String {
    short(format!("{:.1e}", 10f64.powf(*exponent)).parse().unwrap_or_default())
}

fn chart(
    height: u32,
    x: Axis,
    y: Axis,
    legend: Option<SeriesLabelPosition>,
    draw: impl FnOnce(&mut Chart) -> Drawn,
) -> String {
    let mut svg = String::new();
    let drawn = (|| -> Drawn {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        // Rows of intervals have labels in place of a title.
        let (labels, ticks) = if y.title.is_empty() { (220, y.range.end.round() as usize + 2) } else { (75, 8) };
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(45)
            .y_label_area_size(labels)
            .build_cartesian_2d(x.range, y.range)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.title)
            .y_desc(y.title)
            .x_label_formatter(x.label)
            .y_label_formatter(y.label)
            .x_labels(8)
            .y_labels(ticks);
        mesh.label_style(FONT).max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        draw(&mut chart)?;
        if let Some(position) = legend {
            chart
                .configure_series_labels()
                .position(position)
                .label_font(FONT)
                .background_style(WHITE.mix(0.85))
                .draw()?;
        }
        Ok(area.present()?)
    })();
    drawn.map_or_else(|_| String::new(), |()| svg)
}

fn swatch(colour: RGBColor) -> impl Fn((i32, i32)) -> Circle<(i32, i32), i32> {
    move |(x, y)| Circle::new((x + 10, y), 5, colour.filled())
}

pub fn coverage(candidates: &[Candidate]) -> String {
    let percent = |share: &f64| format!("{:.0}%", 100.0 * share);
    let axis = |title| Axis { title, range: 0.0..1.0, label: &percent };
    chart(
        420,
        axis("claimed mass of the interval"),
        axis("held-out rows inside it"),
        Some(SeriesLabelPosition::LowerRight),
        |chart| {
            chart.draw_series(DashedLineSeries::new([(0.0, 0.0), (1.0, 1.0)], 6, 6, BLACK.into()))?;
            for (candidate, colour) in candidates.iter().zip(COLOURS) {
                let line = LineSeries::new(candidate.coverage_by_level.iter().copied(), colour.stroke_width(2));
                chart.draw_series(line)?.label(&candidate.name).legend(swatch(colour));
            }
            Ok(())
        },
    )
}

pub fn shrinkage(groups: &[Group]) -> String {
    // The farthest half percent on each side would squeeze the rest into a line.
    let mut means: Vec<f64> = groups.iter().map(|group| group.sample_mean).collect();
    means.sort_by(f64::total_cmp);
    let shown = means[means.len() / 200..means.len() - means.len() / 200].iter().copied();
    let (x, y) = (
        Axis::new("rows in the group", groups.iter().map(|group| group.n.log10()), &power_of_ten),
        Axis::new("mean", shown, &plain),
    );
    let range = y.range.clone();
    chart(420, x, y, Some(SeriesLabelPosition::UpperRight), |chart| {
        for (name, colour, is_raw) in [("raw mean", RAW, true), ("estimate", SHRUNK, false)] {
            let points =
                groups.iter().map(|group| (group.n.log10(), if is_raw { group.sample_mean } else { group.mean }));
            let dots = points
                .filter(|(_, mean)| range.contains(mean))
                .map(|point| Circle::new(point, 3, colour.mix(0.45).filled()));
            chart.draw_series(dots)?.label(name).legend(swatch(colour));
        }
        Ok(())
    })
}

pub fn spreads(groups: &[Group], prior: &Prior) -> String {
    const BINS: usize = 40;
    let Prior::NormalGamma { alpha, beta, .. } = *prior else { return String::new() };
    let logs: Vec<f64> =
        groups.iter().filter_map(|group| group.sample_sd).filter(|&sd| sd > 0.0).map(f64::log10).collect();
    let typical = (beta / alpha).log10() / 2.0;
    let x = Axis::new(
        "standard deviation within the group",
        logs.iter().copied().chain([typical - 0.3, typical + 0.3]),
        &power_of_ten,
    );
    let (start, step, mut shares) = (x.range.start, (x.range.end - x.range.start) / BINS as f64, [0.0; BINS]);
    logs.iter().for_each(|log| shares[(((log - start) / step) as usize).min(BINS - 1)] += 100.0 / logs.len() as f64);
    // The precision is Gamma(α, β); this is the density of log₁₀ sd, in percent for each bin.
    let density = |log_sd: f64| {
        let log_scaled = beta.ln() - 2.0 * std::f64::consts::LN_10 * log_sd;
        (alpha * log_scaled - log_scaled.exp() - libm::lgamma(alpha)).exp() * 200.0 * std::f64::consts::LN_10 * step
    };
    let line: Vec<(f64, f64)> = (0..=10 * BINS)
        .map(|place| start + step * place as f64 / 10.0)
        .map(|log_sd| (log_sd, density(log_sd)))
        .collect();
    let top = line.iter().map(|point| point.1).chain(shares).fold(1.0, f64::max);
    chart(
        320,
        x,
        Axis { title: "% of groups", range: 0.0..1.05 * top, label: &plain },
        Some(SeriesLabelPosition::UpperLeft),
        |chart| {
            let bar = |(bin, share): (usize, f64)| {
                Rectangle::new(
                    [(start + step * bin as f64, 0.0), (start + step * (bin + 1) as f64, share)],
                    RAW.mix(0.6).filled(),
                )
            };
            chart.draw_series(shares.into_iter().enumerate().map(bar))?.label("groups' own").legend(swatch(RAW));
            chart.draw_series(LineSeries::new(line, SHRUNK.stroke_width(2)))?.label("prior").legend(swatch(SHRUNK));
            Ok(())
        },
    )
}

pub fn intervals(groups: &[Group]) -> String {
    let x = Axis::new(
        "mean, with its 95% interval",
        groups.iter().flat_map(|group| [group.interval.0, group.interval.1]),
        &plain,
    );
    let label = |height: &f64| match groups
        .iter()
        .rev()
        .nth(height.round() as usize)
        .filter(|_| (height - height.round()).abs() < 0.01)
    {
        Some(group) if group.label.chars().count() > 26 => group.label.chars().take(25).chain(['…']).collect(),
        other => other.map(|group| group.label.clone()).unwrap_or_default(),
    };
    let y = Axis { title: "", range: -0.6..groups.len() as f64 - 0.4, label: &label };
    chart(70 + 24 * groups.len() as u32, x, y, None, |chart| {
        let bar = |(height, group): (usize, &Group)| {
            ErrorBar::new_horizontal(height as f64, group.interval.0, group.mean, group.interval.1, SHRUNK.filled(), 8)
        };
        chart.draw_series(groups.iter().rev().enumerate().map(bar))?;
        Ok(())
    })
}
