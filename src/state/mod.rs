//! A state: every group's statistics so far and the files behind them, in one Parquet file,
//! so that both change in one atomic step.

mod ledger;
mod merge;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use self::ledger::Ledger;
pub use self::merge::{Merged, merge};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::read::{self, Request, Scan, Source};
use crate::reduce::{BLOCK_GROUPS, Groups, Moments, Reduction, Stats, Transform, statistics};
use crate::result::parse_footer;
use crate::storage::{Handle, Location, Object, Replace};
use crate::write::{Output, Stamp, unclashed};

const FORMAT: u32 = 1;
/// A group that has faded below this weight has no rows.
const LEAST_WEIGHT: f64 = 1e-100;
/// A run loses a race only when another wins one, so this many can race.
const MOST_ATTEMPTS: usize = 100;

/// What the statistics are of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub by: Vec<String>,
    pub value: String,
    pub transform: Option<Transform>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    #[serde(flatten)]
    pub subject: Subject,
    pub discount: Option<f64>,
    pub files: Ledger,
    /// It comes last, and covers the text before it and each row group's layout and bytes.
    checksum: String,
}

impl Header {
    pub fn new(subject: Subject) -> Self {
        Self { format: FORMAT, subject, discount: None, files: Ledger::default(), checksum: String::new() }
    }

    fn statistics(&self) -> [String; 3] {
        ["n", "mean", "m2"].map(|name| unclashed(name, self.subject.by.iter()))
    }
}

const CHECKSUM_FIELD: &str = ",\"checksum\":";

fn checksum(text: &str, row_groups: &[u128]) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(text.rsplit_once(CHECKSUM_FIELD).map_or(text, |(before, _)| before).as_bytes());
    row_groups.iter().for_each(|hash| hasher.update(&hash.to_le_bytes()));
    format!("{:032x}", hasher.digest128())
}

/// A state file that has been checked, and stays open.
pub struct State {
    pub object: Object,
    pub header: Header,
    handle: Handle,
}

impl State {
    pub fn open(object: Object) -> Result<Self> {
        let handle = object.open()?;
        let (name, footer) = (&handle.name, read::footer(&handle)?);
        let text = read::footer_text(footer.metadata());
        let header: Header = parse_footer(name, text, true, FORMAT)?;
        let hashes = footer.metadata().row_groups().par_iter().map(|group| {
            let start = group.file_offset().unwrap_or(0) as u64;
            let hash = handle.hash(start..start.saturating_add(group.compressed_size() as u64))?;
            Ok(crate::write::row_group_hash(hash, group))
        });
        if checksum(text.unwrap_or_default(), &hashes.collect::<Result<Vec<_>>>()?) != header.checksum {
            return Err(Error::data(
                name,
                "damaged: its checksum does not match; restore a backup, or rebuild it from all files",
            ));
        }
        Ok(Self { object, header, handle })
    }

    /// Fails unless these statistics are of `subject`, which `other` names.
    pub fn check_subject(&self, subject: &Subject, other: &str) -> Result<()> {
        let flags = |subject: &Subject| {
            let transform = Transform::flag(subject.transform);
            format!("--by {} --value {} and {transform}", subject.by.join(","), subject.value)
        };
        if self.header.subject == *subject {
            return Ok(());
        }
        Err(Error::State(format!(
            "{}: it was made with {}, but {other} has {}",
            self.handle.name,
            flags(&self.header.subject),
            flags(subject)
        )))
    }

    pub fn scan(&self, engine: &Engine) -> Result<Scan> {
        Scan::open(
            vec![Source::pinned(self.handle.clone())],
            &Request::new(&self.header.subject.by, &self.header.statistics()),
            engine,
        )
    }
}

/// Adds the groups of a scan of keys, n, mean and M2, with their weight multiplied by `fade`.
pub fn add_groups(reduction: &mut Reduction, scan: &Scan, fade: f64) -> Result<()> {
    let added = reduction.add(scan, |batch, shuffle, _| {
        let faded = |Stats { n, mean, m2 }| match n * fade {
            ..LEAST_WEIGHT => Moments::default(),
            n => Stats { n, mean, m2: m2 * fade }.into(),
        };
        shuffle.add_unchanged(batch.keys, &statistics(batch.values)?.into_iter().map(faded).collect::<Vec<_>>())
    });
    added.map(drop)
}

/// A state that is written but not yet in place.
pub struct Pending {
    output: Output,
    replaces: Option<String>,
}

impl Pending {
    pub fn write(
        location: Location,
        old: Option<&Object>,
        header: &Header,
        groups: &Groups,
        engine: &Engine,
    ) -> Result<Self> {
        let statistics = header.statistics().map(|name| Arc::new(Field::new(name, DataType::Float64, true)));
        let schema = Arc::new(Schema::new([&groups.keys.fields[..], &statistics].concat()));
        let text = Box::new(|hashes: &[u128]| {
            let text = serde_json::to_string(header).expect("a header is plain data");
            let (before, _) = text.rsplit_once(CHECKSUM_FIELD).expect("it is the last field");
            format!("{before}{CHECKSUM_FIELD}\"{}\"}}", checksum(&text, hashes))
        });
        let mut output = Output::parquet(location)?;
        engine.begin("saving the state", Some(groups.len() as u64));
        output.write(
            &schema,
            Some(Stamp { wants_hashes: true, text }),
            groups.blocks(BLOCK_GROUPS).into_iter().map(Ok),
            |pages| {
                let block = groups.block(&pages)?;
                engine.advance(block.n.len() as u64)?;
                Ok(vec![RecordBatch::try_new(schema.clone(), block.into_columns())?])
            },
        )?;
        Ok(Self { output, replaces: old.map(|old| old.stamp.clone()) })
    }

    /// Fails with [`Error::Changed`] if another run has replaced the state since this one read it.
    pub fn commit(self) -> Result<()> {
        self.output.commit(Replace::Only(self.replaces)).map(drop)
    }
}

/// Repeats an update for as long as other runs replace the state first.
pub fn until_uncontested<T>(location: &Location, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..MOST_ATTEMPTS {
        match attempt() {
            Err(Error::Changed(name)) if name == location.to_string() => {}
            outcome => return outcome,
        }
    }
    attempt()
}
