//! Builds inputs, runs the command and reads its results.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Float64Type};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_groupbayes");
/// A given prior, for tests that are not about learning one.
pub const PRIOR: &str = "--prior mu=0,kappa=1,alpha=1,beta=1";
/// The documented accuracy of every result column.
pub const ACCURACY: f64 = 1e-11;
/// Learned priors come from optimisers, which place a smooth optimum to about the square root of a rounding.
pub const LEARNED_ACCURACY: f64 = 1e-6;

pub type Row = (i64, f64);

pub fn ints(items: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(items))
}

pub fn floats<T: Into<Option<f64>>>(items: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(items.into_iter().map(Into::into).collect::<Float64Array>())
}

pub fn texts(items: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(items))
}

pub fn typed(array: ArrayRef, data_type: &DataType) -> ArrayRef {
    cast(&array, data_type).unwrap()
}

pub fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Rows under the default column names.
pub fn row_batch(rows: &[Row]) -> RecordBatch {
    batch([("group", ints(rows.iter().map(|row| row.0))), ("value", floats(rows.iter().map(|row| row.1)))])
}

/// Group `i` holds `groups[i]`.
pub fn numbered(groups: &[&[f64]]) -> Vec<Row> {
    (0..).zip(groups).flat_map(|(key, values)| values.iter().map(move |&value| (key, value))).collect()
}

/// The working folder of one test. Arguments are split at white space, and paths are relative to it.
pub struct Dir(TempDir);

impl Dir {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder holding `in.parquet`.
    pub fn with(rows: &[Row]) -> Self {
        let dir = Self::new();
        dir.rows("in.parquet", rows);
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn parquet_with(&self, name: &str, rows: &RecordBatch, properties: WriterPropertiesBuilder) {
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        writer.write(rows).unwrap();
        self.write(name, writer.into_inner().unwrap());
    }

    pub fn parquet(&self, name: &str, rows: &RecordBatch) {
        self.parquet_with(name, rows, WriterProperties::builder());
    }

    pub fn pairs(&self, name: &str, keys: ArrayRef, values: ArrayRef) {
        self.parquet(name, &batch([("group", keys), ("value", values)]));
    }

    pub fn rows(&self, name: &str, rows: &[Row]) {
        self.parquet(name, &row_batch(rows));
    }

    /// Spill files land in the folder too, so that leftovers show.
    fn prepare(&self, mut command: Command, args: &str) -> Command {
        command.args(args.split_whitespace()).current_dir(&self.0).env("TMPDIR", self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &str) -> Command {
        self.prepare(Command::new(BINARY), args)
    }

    /// The command, started by a shell that first runs `setup`.
    pub fn command_after(&self, setup: &str, args: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup} && exec \"$0\" \"$@\""), BINARY]);
        self.prepare(shell, args)
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.command(args).spawn().unwrap()
    }

    #[track_caller]
    pub fn run(&self, args: &str) -> Run {
        Run::of(&mut self.command(args))
    }

    #[track_caller]
    pub fn ok(&self, args: &str) -> Run {
        self.run(args).exits(0)
    }

    #[track_caller]
    pub fn fails(&self, code: i32, args: &str, names: &[&str]) {
        self.command_fails(code, &mut self.command(args), names);
    }

    /// The command must exit with `code`, mention all `names`, and change no file.
    #[track_caller]
    pub fn command_fails(&self, code: i32, command: &mut Command, names: &[&str]) {
        let before = self.snapshot();
        Run::of(command).exits(code).says(&["error"]).says(names);
        let after = self.snapshot();
        assert!(before == after, "{command:?} changed files: {:?} to {:?}", before.keys(), after.keys());
    }

    /// Every file and its content. Lock files hold no data and may outlive a run.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_none_or(|extension| extension != "lock") {
                    files.insert(path.clone(), fs::read(path).unwrap());
                }
            }
        }
        files
    }

    #[track_caller]
    pub fn output(&self, args: &str, name: &str) -> Table {
        self.ok(&format!("{args} -o {name}"));
        Table::read(&self.path(name))
    }

    /// Fits to `out.parquet` in key order, leaving a summary.
    #[track_caller]
    pub fn fit(&self, args: &str) -> Table {
        self.output(&format!("fit {args} --sort --summary summary.json"), "out.parquet")
    }

    #[track_caller]
    pub fn fit_given(&self, args: &str) -> Table {
        self.fit(&format!("{args} {PRIOR}"))
    }

    /// Scores against the latest fit.
    #[track_caller]
    pub fn score(&self, args: &str) -> Table {
        self.output(&format!("score {args} --fit out.parquet"), "scored.parquet")
    }

    pub fn summary(&self) -> Value {
        serde_json::from_slice(&self.read("summary.json")).unwrap()
    }
}

#[derive(Debug)]
pub struct Run {
    label: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    fn new(label: String, output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let run =
            Self { label, code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert!(!run.stderr.contains("panicked"), "{run:?}");
        run
    }

    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::new(format!("{command:?}"), command.output().unwrap())
    }

    #[track_caller]
    pub fn finish(child: Child) -> Self {
        Self::new(format!("process {}", child.id()), child.wait_with_output().unwrap())
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.label, self.stderr);
        self
    }

    /// Standard error must mention all `names`, in any letter case.
    #[track_caller]
    pub fn says(self, names: &[&str]) -> Self {
        for name in names {
            assert!(self.stderr.to_lowercase().contains(&name.to_lowercase()), "no {name:?} in {self:?}");
        }
        self
    }
}

pub struct Table {
    pub rows: RecordBatch,
    pub footer: Value,
}

impl Table {
    pub fn read(path: &Path) -> Self {
        let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
        let mut entries = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let json = entries.find(|entry| entry.key == "groupbayes").and_then(|entry| entry.value.as_ref());
        let footer = json.map_or(Value::Null, |json| serde_json::from_str(json).unwrap());
        let schema = builder.schema().clone();
        let batches: Vec<_> = builder.with_batch_size(1 << 16).build().unwrap().map(Result::unwrap).collect();
        Self { rows: concat_batches(&schema, &batches).unwrap(), footer }
    }

    pub fn names(&self) -> Vec<&str> {
        self.rows.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
    }

    #[track_caller]
    pub fn column(&self, name: &str) -> ArrayRef {
        self.rows.column_by_name(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.names())).clone()
    }

    /// A column as floats, with null as NaN. A stored NaN or infinity fails the test.
    #[track_caller]
    pub fn numbers(&self, name: &str) -> Vec<f64> {
        let column = typed(self.column(name), &DataType::Float64);
        let cells = column.as_primitive::<Float64Type>();
        assert!(cells.iter().flatten().all(f64::is_finite), "{name} holds NaN or infinity");
        cells.iter().map(|cell| cell.unwrap_or(f64::NAN)).collect()
    }

    /// A column as text, with null as `<null>`.
    #[track_caller]
    pub fn texts(&self, name: &str) -> Vec<String> {
        let column = typed(self.column(name), &DataType::Utf8);
        column.as_string::<i32>().iter().map(|cell| cell.unwrap_or("<null>").to_owned()).collect()
    }

    #[track_caller]
    pub fn prior(&self, name: &str) -> f64 {
        self.footer["prior"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {}", self.footer))
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self { rows: self.rows.slice(offset, length), footer: self.footer.clone() }
    }

    /// In the order of the first column.
    pub fn sorted(self) -> Self {
        let order = sort_to_indices(self.rows.column(0), None, None).unwrap();
        Self { rows: take_record_batch(&self.rows, &order).unwrap(), ..self }
    }

    /// NaN in `expected` stands for null.
    #[track_caller]
    pub fn assert_column(&self, name: &str, expected: &[f64], tolerance: f64) {
        let found = self.numbers(name);
        assert_eq!(found.len(), expected.len(), "rows of {name}");
        for (row, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            // Cells near zero are differences of larger numbers, hence the absolute part.
            let near = (found - expected).abs() <= tolerance * (1.0 + expected.abs());
            assert!(near || (found.is_nan() && expected.is_nan()), "{name}[{row}] is {found}, not {expected}");
        }
    }

    /// Floats within `tolerance`; everything else equal.
    #[track_caller]
    pub fn assert_matches(&self, expected: &Table, tolerance: f64) {
        assert_eq!(self.names(), expected.names());
        for name in self.names() {
            if self.column(name).data_type() == &DataType::Float64 {
                self.assert_column(name, &expected.numbers(name), tolerance);
            } else {
                assert!(self.texts(name) == expected.texts(name), "{name} differs");
            }
        }
    }
}

#[track_caller]
pub fn assert_relative(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected.abs(), "{found:e} is not {expected:e}");
}

#[track_caller]
pub fn assert_share(hits: impl IntoIterator<Item = bool>, low: f64, high: f64) {
    let hits: Vec<bool> = hits.into_iter().collect();
    let share = hits.iter().filter(|&&hit| hit).count() as f64 / hits.len() as f64;
    assert!((low..=high).contains(&share), "share {share} is outside {low} to {high}");
}
