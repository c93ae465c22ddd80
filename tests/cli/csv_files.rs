//! CSV in and out.

use std::fs::File;
use std::io::Write;

use flate2::write::GzEncoder;

use crate::reference::*;
use crate::support::*;

const CLEAN: &str = "group,value\na,1.5\nb,-2.25\na,30\nb,4\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn records(text: &[u8]) -> Vec<csv::StringRecord> {
    csv::ReaderBuilder::new().has_headers(false).from_reader(text).records().map(Result::unwrap).collect()
}

#[test]
fn untidy_files_give_the_clean_result() {
    let dir = Dir::new();
    dir.pairs("in.parquet", texts(["a", "b", "a", "b"]), floats([1.5, -2.25, 30.0, 4.0]));
    let expected = dir.fit_given("in.parquet");
    let semicolons = CLEAN.replace(',', ";");
    let files: [(&str, Vec<u8>); 13] = [
        ("clean.csv", CLEAN.into()),
        ("unended.csv", CLEAN.trim_end().into()),
        ("marked.csv", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into()),
        ("blank.csv", CLEAN.replace('\n', "\n\n").into()),
        ("titled.csv", format!("Sales in March\n\n{CLEAN}").into()),
        ("capitals.csv", CLEAN.replace("value", "VALUE").into()),
        ("quoted.csv", CLEAN.replace("a,30", "\"a\",\"3e1\"").into()),
        ("commas.csv", semicolons.replace('.', ",").into()),
        ("semicolons.csv", semicolons.into()),
        ("tabs.tsv", CLEAN.replace(',', "\t").into()),
        ("one.csv.gz", gzip(CLEAN)),
        ("two-members.csv.gz", [gzip(&CLEAN[..20]), gzip(&CLEAN[20..])].concat()),
        ("one.csv.zst", zstd::encode_all(CLEAN.as_bytes(), 0).unwrap()),
    ];
    for (name, bytes) in files {
        eprintln!("{name}");
        dir.write(name, bytes);
        dir.fit_given(name).assert_matches(&expected, ACCURACY);
    }
    let mut piped = dir.command(&format!("fit - {PRIOR} --sort -o piped.parquet"));
    Run::of(piped.stdin(File::open(dir.path("clean.csv")).unwrap())).exits(0);
    Table::read(&dir.path("piped.parquet")).assert_matches(&expected, ACCURACY);
}

#[test]
fn keys_are_text_and_only_values_go_missing() {
    let dir = Dir::new();
    dir.write("in.csv", "group,value\n07,1\n7,2\nNA,3\nNULL,4\n,5\n7,\n7,NA\n7,NULL\n7,inf\n");
    let fit = dir.fit_given("in.csv");
    assert_eq!(fit.texts("group"), ["07", "7", "NA", "NULL", "<null>"]);
    assert_eq!(fit.numbers("sample_mean"), [1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(["rows_null", "rows_not_finite"].map(|name| dir.summary()[name].as_u64()), [Some(3), Some(1)]);
}

#[test]
fn quoted_line_breaks_survive_any_thread_count() {
    // The text inside the quotes looks like rows, to mislead a reader that starts in the middle.
    let rows = "007,0.1\r\n\"x\n007,9\n\"\"y\"\",9\n\",0.7\r\n007,0.3\r\n".repeat(250_000);
    let dir = Dir::new();
    dir.write("in.csv", format!("\u{feff}group,value\r\n{rows}"));
    let outputs = [1, 2, 7].map(|threads| {
        let fit = dir.fit_given(&format!("in.csv --threads {threads}"));
        assert_eq!(fit.texts("group"), ["007", "x\n007,9\n\"y\",9\n"]);
        assert_eq!(fit.numbers("n"), [500_000.0, 250_000.0]);
        dir.read("out.parquet")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[test]
fn a_bad_row_is_reported_by_its_line() {
    let dir = Dir::new();
    // The header and the quoted line break put the bad row on line 1 + 2 + 900,000 + 1.
    let rows = "alpha,1.25\n".repeat(900_000);
    dir.write("deep.csv", format!("group,value\n\"a\nb\",1\n{rows}a,twelve\n{rows}a,later\n"));
    dir.fails(1, "fit deep.csv -o out.parquet", &["deep.csv", "900004", "twelve"]);
    dir.write("ragged.csv", format!("group,value\n{}a,1,5\n", "a,1\n".repeat(40)));
    dir.fails(1, "fit ragged.csv", &["ragged.csv", "42"]);
    // Columns are read one after the other, but the first bad row is the one to report.
    dir.write("several.csv", b"group,value\na,1\na,twelve\n\xff,1\na\n");
    dir.fails(1, "fit several.csv", &["line 3", "twelve"]);
    dir.write("cut.csv.gz", &gzip(CLEAN)[..35]);
    dir.fails(1, "fit cut.csv.gz", &["cut.csv.gz"]);
}

#[test]
fn an_ambiguous_number_needs_the_decimal_flag() {
    let dir = Dir::new();
    dir.write("in.csv", format!("group,value\n{}b,\"1,234\"\n", "a,1\n".repeat(40)));
    dir.fails(1, &format!("fit in.csv {PRIOR}"), &["in.csv", "42", "1,234", "--decimal"]);
    assert_eq!(dir.fit_given("in.csv --decimal comma").numbers("sample_mean"), [1.0, 1.234]);
    assert_eq!(dir.fit_given("in.csv --decimal point").numbers("sample_mean"), [1.0, 1234.0]);
}

#[test]
fn written_numbers_round_trip() {
    let dir = Dir::with(&[&sample(30, 3)[..], &[(30, 1e-120), (31, 1e120)]].concat());
    let fit = dir.fit_given("in.parquet");
    dir.ok(&format!("fit in.parquet {PRIOR} --sort -o out.csv"));
    assert_eq!(dir.ok(&format!("fit in.parquet {PRIOR} --sort -o -")).stdout.as_bytes(), dir.read("out.csv"));
    let records = records(&dir.read("out.csv"));
    assert_eq!(records[0], fit.names());
    for (index, name) in fit.names().into_iter().enumerate() {
        let number = |cell| match cell {
            "" => f64::NAN,
            "true" => 1.0,
            _ => str::parse(cell).ok().filter(|cell: &f64| cell.is_finite()).unwrap(),
        };
        fit.assert_column(name, &records[1..].iter().map(|record| number(&record[index])).collect::<Vec<_>>(), 0.0);
    }
}

#[test]
fn formulas_stay_text_and_read_back_unchanged() {
    let cells = [
        ("\tx", "'\tx"),
        ("\rx", "'\rx"),
        ("'=A1", "''=A1"),
        ("'plain", "'plain"),
        ("+A1", "'+A1"),
        ("-1.5", "-1.5"),
        ("-A1", "'-A1"),
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a,\"b\"\nc", "a,\"b\"\nc"),
    ];
    let dir = Dir::new();
    dir.pairs("in.parquet", texts(cells.map(|cell| cell.0)), floats([1.0; 10]));
    dir.fit_given("in.parquet");
    for command in [&format!("fit in.parquet {PRIOR} --sort"), "score in.parquet --fit out.parquet"] {
        dir.ok(&format!("{command} -o out.csv"));
        let records = records(&dir.read("out.csv"));
        assert_eq!(records[1..].iter().map(|record| &record[0]).collect::<Vec<_>>(), cells.map(|cell| cell.1));
        let again = dir.output(&format!("fit out.csv --value n {PRIOR} --sort"), "again.parquet");
        assert_eq!(again.texts("group"), cells.map(|cell| cell.0));
    }
}
