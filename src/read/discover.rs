//! Which files a path, folder or glob stands for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use percent_encoding::percent_decode_str;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::storage::{Location, Object};

pub const PARQUET_EXTENSIONS: [&str; 3] = ["parquet", "parq", "pq"];
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// Each kind of table, the folder of its log, and how the name of a file in there ends.
const TABLE_LOGS: [(&str, &str, &str); 3] =
    [("Delta Lake", "_delta_log", ""), ("Iceberg", "metadata", ".metadata.json"), ("Hudi", ".hoodie", "")];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Parquet,
    Csv,
}

impl Format {
    pub fn of_content(start: &[u8]) -> Self {
        if start.starts_with(b"PAR1") { Self::Parquet } else { Self::Csv }
    }

    /// Hive and Athena write Parquet without an extension, so other names are decided by content.
    /// A file that was merely `found` is not taken for CSV unless its name says so.
    pub fn of(object: &Object, found: bool) -> Result<Option<Self>> {
        let name = object.location.to_string().to_lowercase();
        let name = [".gz", ".zst", ".zstd"].iter().find_map(|packed| name.strip_suffix(packed)).unwrap_or(&name);
        Ok(match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some(extension) if PARQUET_EXTENSIONS.contains(&extension) => Some(Self::Parquet),
            Some("csv" | "tsv") => Some(Self::Csv),
            _ => Some(Self::of_content(&object.open()?.read(0..object.size.min(4))?))
                .filter(|&format| !found || format == Self::Parquet),
        })
    }
}

/// The `name=value` folders on the way to a file, as Hive and Spark write them.
pub fn partition_values(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or(text.to_string(), Into::into);
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for (name, value) in path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        if values.iter().all(|(inner, _)| *inner != decode(name)) {
            values.insert(0, (decode(name), (value != HIVE_NULL).then(|| decode(value))));
        }
    }
    values
}

/// Names that writers use for markers, checksums and unfinished work.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("._COPYING_")
}

/// The data files that `path` stands for, each with whether it was found rather than named.
pub fn files(path: &Path, tables: &mut TableGuard, engine: &Engine) -> Result<Vec<(Object, Format, bool)>> {
    let location = Location::parse(path)?;
    let (objects, found) = match location.find()? {
        Some(object) => {
            tables.check_above(&location)?;
            (vec![object], false)
        }
        None => (search(path, tables)?, true),
    };
    // A pattern such as *.txt asks for those files, whatever their names suggest.
    let named = path.extension().and_then(|extension| extension.to_str()).filter(|text| !text.contains('*'));
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for object in objects {
        let asked_for = named.is_some_and(|extension| object.location.to_string().ends_with(&format!(".{extension}")));
        match Format::of(&object, found && !asked_for)? {
            Some(format) => files.push((object, format, found)),
            None => others.push(object.location),
        }
    }
    note_left_out(others.iter(), "neither Parquet nor named .csv or .tsv", engine);
    if files.is_empty() {
        let cause = "no such file, and no Parquet or CSV files match";
        return Err(Error::io(path.display(), std::io::Error::new(std::io::ErrorKind::NotFound, cause)));
    }
    Ok(files)
}

pub fn note_left_out(mut files: impl Iterator<Item = impl std::fmt::Display>, reason: &str, engine: &Engine) {
    match (files.next(), files.count()) {
        (None, _) => {}
        (Some(only), 0) => engine.note(format!("left out {only}: {reason}")),
        (Some(first), more) => engine.note(format!("left out {first} and {more} more: {reason}")),
    }
}

/// The files in a folder, or those that a glob matches together with those in folders that it matches.
fn search(path: &Path, tables: &mut TableGuard) -> Result<Vec<Object>> {
    let text = path.to_string_lossy();
    let (root, pattern) = match text.find(['*', '?', '[']).filter(|_| !path.is_dir()) {
        Some(wildcard) => {
            let (root, pattern) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            (PathBuf::from(if root.is_empty() { "." } else { root }), pattern.trim_end_matches('/'))
        }
        None => (path.to_path_buf(), "*"),
    };
    let invalid = |error| Error::Usage(format!("{text}: {error}"));
    let steps: Vec<Pattern> = pattern.split('/').map(Pattern::new).collect::<Result<_, _>>().map_err(invalid)?;
    let whole = Pattern::new(pattern).map_err(invalid)?;
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let matches = |relative: &str| Path::new(relative).ancestors().any(|start| whole.matches_path_with(start, options));
    let may_match = |relative: &str| {
        let fixed = steps.iter().take_while(|step| step.as_str() != "**");
        fixed.zip(relative.split('/')).all(|(step, name)| step.matches(name))
    };
    let visible = |relative: &str| !relative.split('/').any(is_hidden);
    let marks_table =
        |relative: &str| relative.split('/').any(|name| TABLE_LOGS.iter().any(|&(_, log, _)| name == log));

    let root = Location::parse(&root)?;
    let listed = root.list(&|relative| marks_table(relative) || (visible(relative) && may_match(relative)))?;
    let marks: Vec<(String, &str)> = listed.iter().filter_map(|(relative, _)| table_of(relative)).collect();
    let mut objects = Vec::new();
    for (relative, object) in listed.into_iter().filter(|(relative, _)| visible(relative) && matches(relative)) {
        if let Some((folder, kind)) = marks.iter().find(|(folder, _)| relative.starts_with(folder)) {
            return Err(refusal(&Path::new(&root.to_string()).join(folder), kind));
        }
        objects.push(object);
    }
    tables.check_above(&root)?;
    Ok(objects)
}

/// The folder, with its final slash, and the kind of the table that this file is the log of.
fn table_of(relative: &str) -> Option<(String, &'static str)> {
    TABLE_LOGS.iter().filter(|(.., ending)| relative.ends_with(ending)).find_map(|&(kind, log, _)| {
        format!("/{relative}").find(&format!("/{log}/")).map(|end| (relative[..end].to_string(), kind))
    })
}

fn refusal(table: &Path, kind: &str) -> Error {
    let cause = format!(
        "this {kind} table also keeps replaced and deleted rows in its files, so reading them plainly would miscount; \
         export a snapshot of it to Parquet, or aggregate it in your query engine and use --stats"
    );
    Error::data(table.display(), cause)
}

/// Refuses paths inside a Delta Lake, Iceberg or Hudi table. It looks at each folder once.
#[derive(Default)]
pub struct TableGuard(HashSet<PathBuf>);

impl TableGuard {
    fn check_above(&mut self, location: &Location) -> Result<()> {
        let path = PathBuf::from(location.absolute());
        let folders =
            path.ancestors().skip(1).filter(|folder| folder.as_os_str().len() > "s3:/".len() || folder.is_absolute());
        for folder in folders.take_while(|folder| self.0.insert(folder.to_path_buf())) {
            for (_, log, _) in TABLE_LOGS {
                // Access often ends above the input, which is no reason to stop.
                let listed = Location::parse(&folder.join(log))?.list(&|name| !name.contains('/')).unwrap_or_default();
                if let Some((_, kind)) = listed.iter().find_map(|(name, _)| table_of(&format!("{log}/{name}"))) {
                    return Err(refusal(folder, kind));
                }
            }
        }
        Ok(())
    }
}
