//! `--prior-by`: one prior for each segment.

use crate::reference::*;
use crate::support::*;

fn write_segments(dir: &Dir, name: &str, segments: &[(&str, Vec<Row>)]) {
    let regions = texts(segments.iter().flat_map(|(region, rows)| vec![region; rows.len()]));
    let rows = row_batch(&segments.iter().flat_map(|segment| segment.1.clone()).collect::<Vec<_>>());
    dir.parquet(
        name,
        &batch([("region", regions), ("group", rows["group"].clone()), ("value", rows["value"].clone())]),
    );
}

const BY: &str = "--by region,group";

#[test]
fn a_segment_gets_the_results_of_fitting_it_alone() {
    let dir = Dir::new();
    let segments = [("east", sample(60, 5)), ("west", mapped(&simulate(11, 60, 4).0, |value| 30.0 * value))];
    write_segments(&dir, "in.parquet", &segments);
    write_segments(
        &dir,
        "new.parquet",
        &[("east", vec![(1, 52.0), (99, 48.0)]), ("west", vec![(1, 1400.0), (99, 1600.0)])],
    );
    for model in MODELS {
        let flags = format!("{BY} --model {}", model.name());
        let (fit, scores) = (dir.fit(&format!("in.parquet {flags} --prior-by region")), dir.score("new.parquet"));
        dir.write("segmented.parquet", dir.read("out.parquet"));
        for (index, segment) in segments.chunks(1).enumerate() {
            write_segments(&dir, "alone.parquet", segment);
            let alone = dir.fit(&format!("alone.parquet {flags}"));
            fit.slice(60 * index, 60).assert_matches(&alone, LEARNED_ACCURACY);
            scores.slice(2 * index, 2).assert_matches(&dir.score("new.parquet").slice(2 * index, 2), LEARNED_ACCURACY);
            dir.fit(&format!("alone.parquet {flags} --prior segmented.parquet"))
                .assert_matches(&alone, LEARNED_ACCURACY);
        }
    }
}

#[test]
fn small_and_unseen_segments_use_the_overall_prior() {
    let dir = Dir::new();
    write_segments(&dir, "in.parquet", &[("big", sample(60, 5)), ("small", vec![(0, 51.0), (0, 54.0)])]);
    write_segments(&dir, "new.parquet", &[("unseen", vec![(0, 53.0)])]);
    let (overall, overall_scores) = (dir.fit(&format!("in.parquet {BY}")), dir.score("new.parquet"));
    let segmented = dir.fit(&format!("in.parquet {BY} --prior-by region"));
    assert!(dir.summary()["notes"].to_string().contains("overall"), "{}", dir.summary());
    segmented.slice(60, 1).assert_matches(&overall.slice(60, 1), LEARNED_ACCURACY);
    dir.score("new.parquet").assert_matches(&overall_scores, LEARNED_ACCURACY);
}
