//! From record batches to files: encoded in parallel, placed in order, and committed atomically.

mod csv;
mod parquet;
mod plain;

use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

pub use self::parquet::{Compression, row_group_hash};
use crate::error::{Error, Result};
use crate::parallel::{self, Relay};
use crate::read::PARQUET_EXTENSIONS;
use crate::storage::{Location, Object, Replace, Staged, total_length};

/// Where a table goes.
pub struct Output {
    target: Target,
    compression: Compression,
}

enum Target {
    Parquet(Staged),
    Csv(Staged),
    CsvStream(String, Box<dyn Write + Send>),
    /// The batches so far, and how many more rows are wanted.
    Memory(Vec<RecordBatch>, usize),
}

/// Our JSON in a Parquet footer, given the hashes of the row groups' bytes if they were asked for.
pub(crate) struct Stamp<'a> {
    pub wants_hashes: bool,
    pub text: StampText<'a>,
}

type StampText<'a> = Box<dyn Fn(&[u128]) -> String + Sync + 'a>;

impl Output {
    /// A `.parquet` or `.csv` file, on disk or on S3. It appears only when it is complete, but a
    /// place that cannot be written to fails here, before any work is done.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let target = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some(extension) if PARQUET_EXTENSIONS.contains(&extension) => Target::Parquet,
            Some("csv") => Target::Csv,
            _ => {
                return Err(Error::Usage(format!("{}: an output's name must end in .parquet or .csv", path.display())));
            }
        };
        Ok(Self::to(target(Staged::create(Location::parse(path)?)?)))
    }

    /// CSV text, written as it is ready. The `name` appears in errors.
    pub fn csv(name: &str, writer: impl Write + Send + 'static) -> Self {
        Self::to(Target::CsvStream(name.into(), Box::new(writer)))
    }

    /// Record batches in memory, up to this many rows.
    pub fn memory(most_rows: usize) -> Self {
        Self::to(Target::Memory(Vec::new(), most_rows))
    }

    /// Sets the compression of a Parquet file.
    pub fn compressed(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    fn to(target: Target) -> Self {
        Self { target, compression: Compression::default() }
    }

    pub(crate) fn parquet(location: Location) -> Result<Self> {
        Ok(Self::to(Target::Parquet(Staged::create(location)?)))
    }

    pub(crate) fn location(&self) -> Option<&Location> {
        if let Target::Parquet(staged) | Target::Csv(staged) = &self.target { Some(staged.destination()) } else { None }
    }

    pub(crate) fn refuse_to_replace<'a>(&self, inputs: impl IntoIterator<Item = &'a Object>) -> Result<()> {
        let Some(old) = self.location().map(Location::find).transpose()?.flatten() else { return Ok(()) };
        match inputs.into_iter().any(|input| input.identity == old.identity) {
            true => Err(Error::data(old.location, "refusing to overwrite an input of this run")),
            false => Ok(()),
        }
    }

    /// Writes the batches that `make` makes of each job, in the jobs' order. In Parquet, a job is a row group.
    pub(crate) fn write<J>(
        &mut self,
        schema: &SchemaRef,
        stamp: Option<Stamp>,
        jobs: impl Iterator<Item = Result<J>> + Send,
        make: impl Fn(J) -> Result<Vec<RecordBatch>> + Sync,
    ) -> Result<()> {
        let text = |job| make(job)?.into_iter().map(csv::rows).collect::<Result<Vec<Bytes>>>();
        match &mut self.target {
            Target::Parquet(file) => parquet::write(file, schema, self.compression, stamp, jobs, make),
            Target::Csv(file) => {
                let header = [csv::header(schema)];
                file.clear().and_then(|()| file.write_at(&header, 0))?;
                let place = |end: &mut u64, text: &Vec<Bytes>| Ok(std::mem::replace(end, *end + total_length(text)));
                in_order(jobs, total_length(&header), text, place, |text, offset| file.write_at(&text, offset))
                    .map(drop)
            }
            Target::CsvStream(name, writer) => {
                let send = |writer: &mut &mut Box<dyn Write + Send>, text: &Vec<Bytes>| {
                    let written = text.iter().try_for_each(|part| writer.write_all(part));
                    written.and_then(|()| writer.flush()).map_err(|error| Error::io(&name, error))
                };
                send(&mut &mut *writer, &vec![csv::header(schema)])?;
                in_order(jobs, writer, text, send, |_, ()| Ok(())).map(drop)
            }
            Target::Memory(kept, room) => {
                *kept = vec![RecordBatch::new_empty(schema.clone())];
                let keep = |(kept, room): &mut (&mut Vec<RecordBatch>, usize), batches: &Vec<RecordBatch>| {
                    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
                        let rows = batch.num_rows().min(*room);
                        kept.extend((rows > 0).then(|| batch.slice(0, rows)));
                        *room -= rows;
                    }
                    Ok(())
                };
                in_order(jobs, (kept, *room), make, keep, |_, ()| Ok(())).map(drop)
            }
        }
    }

    /// Makes the output appear. One in memory returns its batches, of which there is at least one.
    pub(crate) fn commit(self, replace: Replace) -> Result<Vec<RecordBatch>> {
        match self.target {
            Target::Parquet(file) | Target::Csv(file) => file.commit(replace).map(|()| Vec::new()),
            Target::CsvStream(..) => Ok(Vec::new()),
            Target::Memory(mut batches, _) => Ok(batches.split_off(usize::from(batches.len() > 1))),
        }
    }

    /// Whether rows can be taken back after they were written.
    pub(crate) fn is_revocable(&self) -> bool {
        !matches!(self.target, Target::CsvStream(..))
    }
}

/// A small text file, such as a summary or a report, that appears only when it is complete.
pub struct TextFile(Staged);

impl TextFile {
    /// Fails at once if the place cannot be written to, or holds a file that is not of the same
    /// kind, which is told by how it `begins`: that may well be data.
    pub fn create(path: &Path, begins: &str) -> Result<Self> {
        let location = Location::parse(path)?;
        if let Some(old) = location.find()?
            && !begins.as_bytes().starts_with(&old.open()?.read(0..old.size.min(begins.len() as u64))?)
        {
            return Err(Error::data(location, "refusing to overwrite it with another kind of file"));
        }
        Staged::create(location).map(Self)
    }

    /// Puts the text in place.
    pub fn write(self, text: &str) -> Result<()> {
        self.0.write_at(&[text.to_string().into()], 0).and_then(|()| self.0.commit(Replace::Anything))
    }
}

/// Prepares jobs in parallel, lets each `claim` its place in order, and finishes them in parallel again.
fn in_order<J, S: Send, T, P, R: Send>(
    jobs: impl Iterator<Item = Result<J>> + Send,
    shared: S,
    prepare: impl Fn(J) -> Result<T> + Sync,
    claim: impl Fn(&mut S, &T) -> Result<P> + Sync,
    finish: impl Fn(T, P) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut relay = Relay::new(shared);
    parallel::each(jobs.map(|job| Ok((job?, relay.turn()))), |(job, turn)| {
        let prepared = prepare(job)?;
        let place = turn.take(|shared| claim(shared, &prepared))?;
        finish(prepared, place)
    })
}

/// `name`, or with as many `_value` suffixes as it takes to differ from the `taken` ones.
/// Letter case does not count, since it does not in SQL engines.
pub(crate) fn unclashed<'a>(name: &str, taken: impl Iterator<Item = &'a String> + Clone) -> String {
    let mut name = name.to_string();
    while taken.clone().any(|other| other.eq_ignore_ascii_case(&name)) {
        name += "_value";
    }
    name
}
