//! A check as one self-contained web page, whose size does not grow with the groups.

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Check, charts};
use crate::error::Result;
use crate::kernel::Backends;
use crate::parallel;
use crate::prior::{Population, Prior};
use crate::read::numbers;
use crate::reduce::{BLOCK_GROUPS, Groups};
use crate::result::{Footer, Table, select};
use crate::words::{count, counted, percent, short};

/// Groups drawn as points, and groups listed at each extreme.
const PLOTTED: usize = 1500;
const LISTED: usize = 10;

/// One group under the default model.
#[derive(Clone, Debug)]
pub struct Group {
    pub label: String,
    pub n: f64,
    pub sample_mean: f64,
    pub sample_sd: Option<f64>,
    pub mean: f64,
    pub interval: (f64, f64),
}

/// The few groups that the page shows.
#[derive(Clone, Debug)]
pub struct Portrait {
    prior: Prior,
    sample: Vec<Group>,
    highest: Vec<Group>,
    lowest: Vec<Group>,
    unpooled: Vec<Group>,
    unpooled_count: usize,
}

impl Portrait {
    pub fn new(groups: &Groups, population: &Population, value: &str, backends: &Backends) -> Result<Self> {
        let (keys, by) = (&groups.keys, groups.keys.fields.iter().map(|field| field.name().clone()).collect());
        let footer = Footer {
            priors: Some((*population).into()),
            ..Footer::new(population.prior.model(), by, value.into(), 0.95)
        };
        let names = ["n", "sample_mean", "sample_sd", "mean", "mean_lower", "mean_upper", "pooled"];
        let table = Table::new(&footer, select(&footer, &[], &names)?, keys, backends, 0)?;
        let cells =
            |batch: &RecordBatch| batch.columns()[keys.fields.len()..].iter().map(numbers).collect::<Result<Vec<_>>>();
        // The rows of the highest, the lowest and the farthest unpooled groups.
        let extremes = |batch: &RecordBatch| -> Result<[Vec<u32>; 3]> {
            let (cells, centre) = (cells(batch)?, population.prior.posterior(Default::default()).mean);
            let [n, means, pooled] = [0, 3, 6].map(|column| cells[column].values());
            let top = |is_pooled: f64, rank: &dyn Fn(f64) -> f64| {
                let mut rows: Vec<u32> = (0..n.len() as u32)
                    .filter(|&row| n[row as usize] > 0.0 && pooled[row as usize] == is_pooled)
                    .collect();
                let order =
                    |a: &u32, b: &u32| rank(means[*b as usize]).total_cmp(&rank(means[*a as usize])).then(a.cmp(b));
                if rows.len() > LISTED {
                    rows.select_nth_unstable_by(LISTED, order);
                    rows.truncate(LISTED);
                }
                rows.sort_unstable_by(order);
                rows
            };
            Ok([top(1.0, &|mean| mean), top(1.0, &|mean| -mean), top(0.0, &|mean| (mean - centre).abs())])
        };
        let describe = |batch: &RecordBatch, rows: &[u32]| -> Result<Vec<Group>> {
            let cells = cells(batch)?;
            let group = |row: usize| {
                let [n, sample_mean, sample_sd, mean, lower, upper] =
                    [0, 1, 2, 3, 4, 5].map(|column| cells[column].value(row));
                let sample_sd = cells[2].is_valid(row).then_some(sample_sd);
                Group {
                    label: keys.describe(batch.columns(), row),
                    n,
                    sample_mean,
                    sample_sd,
                    mean,
                    interval: (lower, upper),
                }
            };
            Ok(rows.iter().map(|&row| group(row as usize)).filter(|group| group.n > 0.0).collect())
        };

        let step = groups.len().div_ceil(PLOTTED).max(1);
        let blocks = parallel::each(groups.blocks(BLOCK_GROUPS).into_iter().map(Ok), |pages| {
            let (batch, unpooled) = table.rows(groups.block(&pages)?)?;
            let mut rows = extremes(&batch)?.concat();
            rows.sort_unstable();
            rows.dedup();
            let sample = describe(&batch, &(0..batch.num_rows() as u32).step_by(step).collect::<Vec<_>>())?;
            Ok((take_record_batch(&batch, &UInt32Array::from(rows))?, sample, unpooled))
        })?;
        let finalists = concat_batches(&table.schema, blocks.iter().map(|(batch, ..)| batch))?;
        let [highest, lowest, unpooled] = extremes(&finalists)?.map(|rows| describe(&finalists, &rows));
        let unpooled_count = blocks.iter().map(|(.., unpooled)| unpooled).sum();
        let sample = blocks.into_iter().flat_map(|(_, sample, _)| sample).take(PLOTTED).collect();
        Ok(Self {
            prior: population.prior,
            sample,
            highest: highest?,
            lowest: lowest?,
            unpooled: unpooled?,
            unpooled_count,
        })
    }
}

const STYLE: &str = "body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem;color:#222}\
svg{max-width:100%;height:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums;font-size:14px}\
td,th{padding:.2rem .6rem;text-align:right;border-bottom:1px solid #ddd}td:first-child,th:first-child{text-align:left}\
td:first-child{overflow-wrap:anywhere}code{background:#f2f2f2;padding:.1rem .3rem}";

fn table(rows: &[Vec<String>]) -> Markup {
    html! { table {
        thead { tr { @for name in &rows[0] { th { (name) } } } }
        tbody { @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } } }
    } }
}

fn listing(title: &str, reading: &str, groups: &[Group]) -> Markup {
    let row = |group: &Group| {
        let interval = format!("{} to {}", short(group.interval.0), short(group.interval.1));
        vec![group.label.clone(), count(group.n as u64), short(group.sample_mean), short(group.mean), interval]
    };
    let header = ["group", "rows", "raw mean", "estimate", "95% interval"].map(String::from).to_vec();
    html! {
        h2 { (title) }
        p { (reading) }
        @if groups.is_empty() { p { "There are none." } } @else {
            (PreEscaped(charts::intervals(groups)))
            (table(&std::iter::once(header).chain(groups.iter().map(row)).collect::<Vec<_>>()))
        }
    }
}

impl Check {
    /// How to read [`Check::comparison`].
    pub const LEGEND: &str = "Lower error (RMSE) and a higher log score are better. A 90% interval should hold 90% of rows, and a p-value should be below 1e-2 for 1% of them.";

    /// The candidates' scores as text, under a header row.
    pub fn comparison(&self) -> Vec<Vec<String>> {
        let levels = self.candidates[0].share_below.iter().map(|(level, _)| format!("p < {level:e}"));
        let header = ["candidate", "error", "log score", "in 90% interval"]
            .map(String::from)
            .into_iter()
            .chain(levels)
            .collect();
        let row = |candidate: &super::Candidate| {
            let cells = [
                candidate.name.clone(),
                short(candidate.rmse),
                short(candidate.log_score),
                percent(candidate.coverage),
            ];
            cells.into_iter().chain(candidate.share_below.iter().map(|&(_, share)| percent(share))).collect()
        };
        std::iter::once(header).chain(self.candidates.iter().map(row)).collect()
    }

    /// The coverage of the 90% interval by the group's training rows as text, under a header row.
    pub fn coverage_by_size(&self) -> Vec<Vec<String>> {
        let row = |name: &str, candidate: &super::Candidate, cell: fn(&super::Coverage) -> String| {
            std::iter::once(name.to_string()).chain(candidate.coverage_by_size.iter().map(cell)).collect()
        };
        let first = &self.candidates[0];
        let heads = [
            row("rows in group", first, |class| class.size.clone()),
            row("held-out rows", first, |class| count(class.rows)),
        ];
        heads
            .into_iter()
            .chain(
                self.candidates
                    .iter()
                    .map(|candidate| row(&candidate.name, candidate, |class| percent(class.coverage))),
            )
            .collect()
    }

    /// The report: one HTML page that needs no other file.
    pub fn report(&self) -> String {
        let (portrait, title) = (&self.portrait, format!("{} by {}", self.value, self.by.join(", ")));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head { meta charset="utf-8"; meta name="viewport" content="width=device-width"; title { "groupbayes check: " (title) } style { (PreEscaped(STYLE)) } }
                body {
                    h1 { (title) }
                    p { "Fitted to " (counted(self.groups, "group")) ", and judged on " (counted(self.rows_held_out, "held-out row")) "." }
                    ul { @for line in self.advice.iter().chain(&self.notes) { li { (line) } } }
                    @if !self.flags.is_empty() { p { "Fit with " code { (self.flags.join(" ")) } "." } }
                    h2 { "The candidates" }
                    p { (Self::LEGEND) }
                    (table(&self.comparison()))
                    h2 { "Claimed against observed coverage" }
                    p { "A line on the diagonal has honest intervals; above it they are wider than they need be, below it too narrow. The table splits the 90% interval by the size of the group." }
                    (PreEscaped(charts::coverage(&self.candidates)))
                    (table(&self.coverage_by_size()))
                    h2 { "Raw against shrunk means" }
                    p { "From here on, the page shows the default model. Each sampled group has two points: the fewer its rows, the more its raw mean scatters by chance, and the further its estimate moves towards the centre." }
                    (PreEscaped(charts::shrinkage(&portrait.sample)))
                    h2 { "The prior over the groups' spread" }
                    p { "The bars are the groups' own standard deviations, and the line is what the prior believes of the true ones. Small groups make the bars wider than the line; two humps suggest " code { "--prior-by" } "." }
                    (PreEscaped(charts::spreads(&portrait.sample, &portrait.prior)))
                    (listing("Highest groups", "Ranked by estimate, so that a few lucky rows do not reach the top. Groups whose intervals overlap may be alike.", &portrait.highest))
                    (listing("Lowest groups", "Ranked likewise, lowest first.", &portrait.lowest))
                    (listing(&format!("Unpooled groups ({})", count(portrait.unpooled_count as u64)), "These lie so far from the others that they stand alone. Look for sentinel values or another unit.", &portrait.unpooled))
                }
            }
        };
        page.into_string()
    }
}
