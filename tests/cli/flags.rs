//! Usage, messages and the shape of the result.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::json;

use crate::reference::*;
use crate::support::*;

#[test]
fn wrong_usage_exits_with_two_and_names_the_culprit() {
    let dir = Dir::with(&sample(5, 5));
    let cases = [
        ("--bogus", "--bogus"),
        ("--model poisson", "poisson"),
        ("--backend tpu", "tpu"),
        ("--level 1", "--level"),
        ("--level nan", "--level"),
        ("--quantiles 0.5,1", "--quantiles"),
        ("--quantiles 0", "--quantiles"),
        ("--columns n,bogus", "bogus"),
        ("--compression rar", "rar"),
        ("--memory-limit lots", "--memory-limit"),
        ("--threads many", "--threads"),
        ("--transform sqrt", "sqrt"),
        ("--prior mu=0,kappa=1,alpha=1", "beta"),
        ("--prior mu=0,kappa=1,alpha=-1,beta=1", "alpha"),
        ("--prior mu=0,kappa=1,alpha=1,beta=1,gamma=1", "gamma"),
        ("--model known-variance --sd 0", "sd"),
        ("--sd 1", "--sd"),
        ("--mean 1", "--mean"),
        ("--prior-by region", "region"),
        ("--stats n,mean", "--stats"),
        ("--discount 0.5", "--state"),
        ("--state state.parquet --discount 1.5", "--discount"),
        ("-o out.xlsx", "out.xlsx"),
    ];
    for (flags, culprit) in cases {
        dir.fails(2, &format!("fit in.parquet {flags}"), &[culprit]);
    }
    dir.fails(2, "fit", &[]);
    dir.fails(2, "score in.parquet", &["--fit"]);
    dir.fails(2, "fit - --state state.parquet", &["--state"]);
}

#[test]
fn help_lists_commands_and_shows_examples() {
    let dir = Dir::new();
    let help = dir.ok("--help").stdout;
    assert!(["fit", "score", "check", "merge", "bench", "devices"].iter().all(|name| help.contains(name)), "{help}");
    assert!(dir.ok("fit --help").stdout.to_lowercase().contains("example"));
    assert!(dir.ok("--version").stdout.contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_missing_column_lists_the_ones_that_exist() {
    let dir = Dir::new();
    dir.parquet("in.parquet", &batch([("store", ints([1])), ("revenue", floats([1.0])), ("city", texts(["x"]))]));
    dir.fails(1, "fit in.parquet --by store --value revenu_", &["in.parquet", "revenu_", "revenue", "city"]);
    dir.fails(1, "fit in.parquet --by stoer --value revenue", &["in.parquet", "stoer", "store", "city"]);
    dir.fails(1, "fit in.parquet --by store --value city", &["in.parquet", "city"]);
}

#[test]
fn the_result_has_the_documented_columns_footer_and_summary() {
    let dir = Dir::with(&sample(5, 5));
    let fit = dir.fit("in.parquet --prior mu=0.30000000000000004,kappa=1e-3,alpha=2.5,beta=7");
    let columns = "group n sample_mean sample_sd mean mean_lower mean_upper sd p5 p50 p95 log_evidence elbo pooled";
    assert_eq!(fit.names().join(" "), columns);
    for name in fit.names() {
        let expected = match name {
            "group" | "n" => DataType::Int64,
            "pooled" => DataType::Boolean,
            _ => DataType::Float64,
        };
        assert_eq!(fit.column(name).data_type(), &expected, "{name}");
    }
    let footer = json!({"format": 1, "model": "normal-gamma", "by": ["group"], "value": "value", "level": 0.95});
    let summary = dir.summary();
    for (key, expected) in footer.as_object().unwrap() {
        assert_eq!((&fit.footer[key], &summary[key]), (expected, expected), "{key}");
    }
    assert_eq!(["mu", "kappa", "alpha", "beta"].map(|name| fit.prior(name)), [0.1 + 0.2, 1e-3, 2.5, 7.0]);
    assert_eq!(summary["prior"], fit.footer["prior"]);
    assert!(["read", "prior", "write", "total"].iter().all(|stage| summary["seconds"][stage].is_number()));
    assert_eq!(dir.fit("in.parquet --columns shrinkage,n,p95").names(), ["group", "shrinkage", "n", "p95"]);
    assert_eq!(dir.fit("in.parquet --model known-variance --sd 2.5").prior("sd"), 2.5);
    assert_eq!(dir.fit("in.parquet --model known-mean --mean -3").prior("mean"), -3.0);
}

#[test]
fn an_input_column_keeps_its_name_in_a_clash() {
    let dir = Dir::new();
    dir.parquet("in.parquet", &batch([("n", texts(["a", "a"])), ("expected", floats([1.0, 2.0]))]));
    let fit = dir.fit_given("in.parquet --by n --value expected");
    assert_eq!([fit.texts("n"), fit.texts("n_value")], [["a"], ["2"]]);
    let scores = dir.score("in.parquet");
    assert_eq!(scores.names(), ["n", "expected", "expected_value", "p_value", "log_density", "n_value"]);
    scores.assert_column("n_value", &[2.0, 2.0], 0.0);
}

#[test]
fn the_preview_shows_the_first_groups_and_messages_stay_off_standard_output() {
    let dir = Dir::new();
    dir.pairs("in.parquet", texts((0..900).rev().map(|i| format!("k{i:03}"))), floats([1.0; 900]));
    let run = dir.ok(&format!("fit in.parquet {PRIOR}")).says(&["900", "worth", "cpu"]);
    let position = |key| run.stdout.find(key);
    assert!(position("k000").is_some() && position("k000") < position("k001") && position("k899").is_none());
    assert!(!run.stderr.contains(['\r', '\x1b']), "progress bars need a terminal");
    let quiet = dir.ok(&format!("fit in.parquet {PRIOR} --quiet -o out.parquet"));
    assert_eq!(quiet.stdout + &quiet.stderr, "");
}

#[test]
fn compression_changes_the_codec_and_nothing_else() {
    let dir = Dir::with(&sample(50, 3));
    let expected = dir.fit("in.parquet --compression auto");
    for name in ["none", "snappy", "zstd", "gzip", "lz4", "brotli"] {
        dir.fit(&format!("in.parquet --compression {name}")).assert_matches(&expected, 0.0);
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(dir.path("out.parquet")).unwrap());
        for column in metadata.unwrap().row_group(0).columns() {
            let codec = format!("{:?}", column.compression()).to_lowercase();
            assert!(codec.starts_with(&name.replace("none", "uncompressed")), "{codec} for {name}");
        }
    }
}

#[test]
fn text_is_compressed_by_default_unless_it_is_random() {
    let scrambled = |row: u64| format!("{:016x}", (row * row + row).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let labels = |nulls: u64| -> ArrayRef {
        Arc::new((0..20_000).map(|row| (row >= nulls).then(|| format!("warehouse-{row:06}"))).collect::<StringArray>())
    };
    let dir = Dir::new();
    let columns = [("group", texts((0..20_000).map(scrambled))), ("label", labels(0)), ("late", labels(600))];
    dir.parquet("in.parquet", &batch(columns.into_iter().chain([("value", floats([1.0; 20_000]))])));
    dir.fit_given("in.parquet");
    assert_eq!(dir.score("in.parquet").rows.num_rows(), 20_000);
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(dir.path("scored.parquet")).unwrap());
    let codec = |column| format!("{:?}", metadata.as_ref().unwrap().row_group(0).column(column).compression());
    assert_eq!([0, 1, 2].map(codec), ["UNCOMPRESSED", "SNAPPY", "SNAPPY"]);
}

#[test]
fn a_hyphen_is_standard_output_and_never_a_file() {
    let dir = Dir::with(&numbered(&[&[1.0, 2.0, 4.0]]));
    let summary: serde_json::Value = serde_json::from_str(&dir.ok("fit in.parquet --summary -").stdout).unwrap();
    assert!(summary["rows"] == 3 && !dir.path("-").exists());
    for args in ["fit in.parquet --summary - -o -", "fit in.parquet --state -", "check in.parquet --report -"] {
        dir.fails(2, args, &["standard output"]);
    }
}
