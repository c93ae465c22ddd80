//! What the commands print.

use std::path::PathBuf;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use comfy_table::{CellAlignment, Table, presets};

use crate::key::to_text;
use crate::words::{count, counted, percent, short};
use crate::{
    Backend, Bench, Check, CheckOptions, FitSummary, Footer, Merged, Pooling, Prior, Result, RowCounts, ScoreSummary,
    Seconds,
};

const MOST_CELL_CHARACTERS: usize = 40;

/// The first `labels` columns go left, the others right.
fn aligned(rows: Vec<Vec<String>>, labels: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2)).set_cell_alignment(if place < labels {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

/// Control characters in the data must not steer the terminal.
fn printable(text: &str) -> String {
    let shown = text
        .chars()
        .take(MOST_CELL_CHARACTERS)
        .map(|letter| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() });
    shown.chain(text.chars().nth(MOST_CELL_CHARACTERS).map(|_| "…".into())).collect()
}

/// The first of `total` rows, from at least one batch.
pub fn preview(batches: &[RecordBatch], total: u64, noun: &str) -> Result<String> {
    let fields = batches[0].schema_ref().fields();
    let mut rows = vec![fields.iter().map(|field| printable(field.name())).collect::<Vec<_>>()];
    for batch in batches {
        let texts = batch
            .columns()
            .iter()
            .zip(fields)
            .map(|(column, field)| to_text(column, field))
            .collect::<Result<Vec<_>>>()?;
        let cell = |row: usize, column: usize| match batch.column(column).as_primitive_opt::<Float64Type>() {
            _ if texts[column].is_null(row) => "null".into(),
            Some(floats) => short(floats.value(row)),
            None => printable(texts[column].value(row)),
        };
        rows.extend((0..batch.num_rows()).map(|row| (0..fields.len()).map(|column| cell(row, column)).collect()));
    }
    let (more, labels) =
        (total + 1 - rows.len() as u64, fields.iter().take_while(|field| !field.data_type().is_numeric()).count());
    Ok(aligned(rows, labels)
        + &if more > 0 {
            format!("\n… and {}; -o writes them all", counted(more, &format!("more {noun}")))
        } else {
            String::new()
        })
}

fn rows_line(counts: &RowCounts) -> String {
    let [rows, skipped, null, not_finite] =
        [counts.rows, counts.rows_skipped, counts.rows_null, counts.rows_not_finite].map(count);
    let reasons =
        if counts.rows_skipped > 0 { format!(" ({null} null, {not_finite} NaN or infinite)") } else { String::new() };
    format!("rows     {rows} read, {skipped} skipped{reasons}")
}

fn time_line(backend: Backend, seconds: &Seconds) -> String {
    format!("time     {:.3} s, backend {}", seconds.total(), if backend == Backend::Gpu { "gpu" } else { "cpu" })
}

pub fn note_lines(notes: &[String]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| format!("note     {note}"))
}

fn prior_line(footer: &Footer) -> Option<String> {
    let (priors, prior) = (footer.priors.as_ref()?, footer.prior()?);
    let typical = prior.posterior(Default::default());
    let worth = |rows: f64| match short(format!("{rows:.2e}").parse().unwrap_or(rows)) {
        one if one == "1" => "worth 1 row".to_string(),
        rows => format!("worth {rows} rows"),
    };
    let (mean, sd) = (short(typical.mean), short(typical.sd));
    let belief = match prior {
        _ if priors.overall.pooling == Pooling::None => format!("no pull on the means; shared spread {sd}"),
        Prior::NormalGamma { .. } => {
            format!("mean {mean}, {}; spread {sd}, {}", worth(typical.kappa), worth(typical.df))
        }
        Prior::KnownVariance { .. } => format!("mean {mean}, {}; shared spread {sd}", worth(typical.kappa)),
        Prior::KnownMean { .. } => format!("shared mean {mean}; spread {sd}, {}", worth(typical.df)),
    };
    let scale = footer.transform.map(|transform| format!(", on the {} scale", transform.name())).unwrap_or_default();
    let segments = if priors.prior_by.is_empty() {
        String::new()
    } else {
        format!("; learned apart for {}", counted(priors.segments.len() as u64, "segment"))
    };
    Some(format!("prior    {belief}{scale}{segments}"))
}

pub fn fit_lines(summary: &FitSummary) -> Vec<String> {
    let unpooled = summary
        .groups_unpooled
        .filter(|&groups| groups > 0)
        .map(|groups| format!(", {} of them unpooled", count(groups)));
    let mut lines =
        vec![rows_line(&summary.counts), format!("groups   {}{}", count(summary.groups), unpooled.unwrap_or_default())];
    lines.extend(summary.files_added.map(|files| format!("state    new files counted: {}", count(files))));
    lines.extend(prior_line(&summary.footer));
    lines.extend(
        summary
            .footer
            .calibration
            .as_ref()
            .map(|calibration| format!("tails    calibrated on {}", counted(calibration.rows, "row"))),
    );
    lines.into_iter().chain(note_lines(&summary.notes)).chain([time_line(summary.backend, &summary.seconds)]).collect()
}

pub fn score_lines(summary: &ScoreSummary) -> Vec<String> {
    let scored = (summary.counts.rows - summary.counts.rows_skipped).max(1);
    let mut lines = vec![format!("{}, {} kept", rows_line(&summary.counts), count(summary.rows_kept))];
    if summary.rows_unseen > 0 {
        lines
            .push(format!("unseen   {} of new groups, judged by the prior alone", counted(summary.rows_unseen, "row")));
    }
    lines.extend(summary.rows_below.iter().map(|&(level, rows)| {
        format!(
            "p < {level:e} {}: {}, where {} is expected",
            counted(rows, "row"),
            percent(rows as f64 / scored as f64),
            percent(level)
        )
    }));
    lines.push(match summary.footer.calibration {
        Some(_) => "tails    the p-values are calibrated".into(),
        None => {
            "tails    the p-values are not calibrated; `fit --calibrate` corrects them for skew and heavy tails".into()
        }
    });
    lines.into_iter().chain(note_lines(&summary.notes)).chain([time_line(summary.backend, &summary.seconds)]).collect()
}

pub fn merge_lines(merged: &Merged) -> Vec<String> {
    vec![format!("state    {}, from {}", counted(merged.groups, "group"), counted(merged.files, "file"))]
}

pub fn check_page(check: &Check, inputs: &[PathBuf], options: &CheckOptions) -> String {
    // A path that begins with a hyphen would pass for a flag.
    let paths = inputs
        .iter()
        .map(|path| path.display().to_string())
        .map(|path| if path.starts_with('-') && path != "-" { format!("./{path}") } else { path });
    let flag = |name: &str, value: String| {
        if value.starts_with('-') { vec![format!("{name}={value}")] } else { vec![name.into(), value] }
    };
    let decimal =
        options.input.decimal.map(|mark| flag("--decimal", format!("{mark:?}").to_lowercase())).unwrap_or_default();
    let words: Vec<String> = paths
        .chain(flag("--by", check.by.join(",")))
        .chain(flag("--value", check.value.clone()))
        .chain(decimal)
        .chain(check.flags.clone())
        .collect();
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let (scores, sizes) = (aligned(check.comparison(), 1), aligned(check.coverage_by_size(), 1));
    let (legend, advice) = (Check::LEGEND.replace(". ", ".\n"), check.advice.join("\n"));
    format!(
        "{scores}\n\n{legend}\n\nRows inside the 90% interval, by the size of their group:\n{sizes}\n\n{advice}\n\ngroupbayes fit {command}"
    )
}

pub fn check_lines(check: &Check) -> Vec<String> {
    let lines = [
        format!("{}, {} held out", rows_line(&check.counts), count(check.rows_held_out)),
        format!("groups   {}", count(check.groups)),
    ];
    lines.into_iter().chain(note_lines(&check.notes)).chain([time_line(check.backend, &check.seconds)]).collect()
}

pub fn bench_page(bench: &Bench) -> String {
    let header = ["task", "backend", "device", "million a second", "off by at most"].map(String::from).to_vec();
    let rows = bench.kernels.iter().map(|kernel| {
        vec![
            kernel.task.into(),
            kernel.backend.into(),
            kernel.device.clone(),
            format!("{:.1}", kernel.per_second / 1e6),
            format!("{:.0e}", kernel.disagreement),
        ]
    });
    let stages = bench.seconds.0.iter().map(|(stage, seconds)| vec![stage.to_string(), format!("{seconds:.3} s")]);
    let (kernels, stages) = (aligned(std::iter::once(header).chain(rows).collect(), 3), aligned(stages.collect(), 1));
    let (threads, rows, groups) =
        (counted(bench.threads as u64, "thread"), counted(bench.rows, "row"), counted(bench.groups, "group"));
    format!(
        "Kernels on {threads}, in groups or scored rows:\n{kernels}\n\nA whole run of {rows} in {groups}:\n{stages}"
    )
}

pub fn devices_page() -> String {
    let (instructions, gpus) = crate::devices();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut rows = vec![vec!["cpu".to_string(), format!("{instructions}, {}", counted(cores as u64, "thread"))]];
    rows.extend(gpus.iter().map(|gpu| match (gpu.has_f64, gpu.is_software) {
        (false, _) => vec!["unusable".into(), format!("{}: no 64-bit floats", gpu.name)],
        (true, true) => vec!["gpu".into(), format!("{}: software, used only with --backend gpu", gpu.name)],
        (true, false) => vec!["gpu".into(), gpu.name.clone()],
    }));
    let choice = match gpus.iter().find(|gpu| gpu.has_f64 && !gpu.is_software) {
        Some(gpu) => format!("cpu; for jobs with much arithmetic, {} if a trial shows it faster", gpu.name),
        None => "cpu, since no hardware GPU has 64-bit floats".into(),
    };
    rows.push(vec!["auto".into(), choice]);
    aligned(rows, 2)
}
