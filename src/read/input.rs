//! What a run reads: paths, standard input or Arrow data.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Fields, SchemaRef};

use super::discover::{self, Format};
use super::{BATCH_ROWS, Pick, Piece, Pieces};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::storage::{self, Handle, Object};

/// Rows to read. Make one from a path, a list of paths or a [`RecordBatch`] with `into()`.
pub struct Input(Kind);

enum Kind {
    Paths(Vec<PathBuf>),
    Arrow(ArrowData),
}

impl Input {
    /// Parquet or CSV files, folders of them, globs, `s3://` URLs, or `-` for standard input.
    pub fn paths(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(Kind::Paths(paths.into_iter().map(Into::into).collect()))
    }

    /// Record batches of one schema. They are not copied.
    pub fn batches(schema: SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self(Kind::Arrow(ArrowData { schema, held: batches.into_iter().collect(), stream: None }))
    }

    /// A stream of record batches. It is held in memory only where a run must read it twice.
    pub fn stream(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let (schema, held) = (reader.schema(), Vec::new());
        Self(Kind::Arrow(ArrowData { schema, held, stream: Some(Mutex::new(Box::new(reader))) }))
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(&self.0, Kind::Paths(paths) if paths.iter().any(|path| storage::is_remote(path)))
    }

    /// The paths, if all of them name something that stays put.
    pub(crate) fn stored_paths(&self) -> Option<&[PathBuf]> {
        match &self.0 {
            Kind::Paths(paths) if !paths.iter().any(|path| is_stream(path)) => Some(paths),
            _ => None,
        }
    }

    /// Finds the files, each once. With `twice`, streams are kept so that they can be read again.
    pub(crate) fn sources(self, twice: bool, engine: &Engine) -> Result<Vec<Source>> {
        let paths = match self.0 {
            Kind::Paths(paths) => paths,
            Kind::Arrow(mut data) => {
                if let Some(stream) = data.stream.take_if(|_| twice) {
                    data.held = stream.into_inner().expect("it was never locked").collect::<Result<_, _>>()?;
                }
                let name = "the input table".into();
                return Ok(vec![Source {
                    name,
                    object: None,
                    content: Content::Arrow(data),
                    found: false,
                    skip_own: false,
                }]);
            }
        };
        let (mut sources, mut tables) = (Vec::new(), discover::TableGuard::default());
        for path in paths {
            if is_stream(&path) {
                sources.push(Source::stream(&path, twice)?);
            } else {
                let files = discover::files(&path, &mut tables, engine)?;
                sources.extend(files.into_iter().map(|(object, format, found)| Source::file(object, format, found)));
            }
        }
        let mut seen = HashSet::new();
        sources
            .retain(|source| seen.insert(source.object.as_ref().map_or(&source.name, |file| &file.identity).clone()));
        // A shell's glob names every file.
        let several = sources.len() > 1;
        sources.iter_mut().for_each(|source| source.skip_own |= several);
        Ok(sources)
    }
}

macro_rules! input_from_paths {
    ($($path:ty),*) => {$(
        impl From<$path> for Input {
            fn from(path: $path) -> Self {
                Self::paths([path])
            }
        }

        impl From<Vec<$path>> for Input {
            fn from(paths: Vec<$path>) -> Self {
                Self::paths(paths)
            }
        }
    )*};
}
input_from_paths!(&str, String, &Path, PathBuf, &PathBuf);

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        Self::batches(batch.schema(), [batch])
    }
}

fn is_stream(path: &Path) -> bool {
    path == "-" || path.metadata().is_ok_and(|file| file.file_type().is_fifo() || file.file_type().is_char_device())
}

/// One file or table of an [`Input`].
pub struct Source {
    pub name: String,
    pub object: Option<Object>,
    pub(super) content: Content,
    /// Whether a folder or a glob led to it, rather than its own name.
    pub found: bool,
    /// Whether it is set aside if groupbayes wrote it. Only a file that is named alone is not.
    pub(super) skip_own: bool,
}

pub(super) enum Content {
    Parquet(Stored),
    Csv(Text),
    Arrow(ArrowData),
}

/// A file that is opened only while it is read, so that thousands need few descriptors.
pub(super) enum Stored {
    Closed(Object),
    Open(Handle),
}

impl Stored {
    pub fn open(&self) -> Result<Handle> {
        match self {
            Self::Closed(object) => object.open(),
            Self::Open(handle) => Ok(handle.clone()),
        }
    }
}

pub(super) enum Text {
    Stored(Stored),
    Stream(Box<dyn Read + Send>),
}

impl Source {
    fn new(name: String, object: Option<Object>, stored: Stored, format: Format, found: bool) -> Self {
        let content = match format {
            Format::Parquet => Content::Parquet(stored),
            Format::Csv => Content::Csv(Text::Stored(stored)),
        };
        Self { name, object, content, found, skip_own: found }
    }

    fn file(object: Object, format: Format, found: bool) -> Self {
        Self::new(object.location.to_string(), Some(object.clone()), Stored::Closed(object), format, found)
    }

    /// A file that is read even if groupbayes wrote it.
    pub fn trusted(object: Object) -> Result<Self> {
        let format = Format::of(&object, false)?.expect("a named file has a format");
        Ok(Self::file(object, format, false))
    }

    /// A Parquet file that stays open, and so keeps its content even if it is replaced meanwhile.
    pub fn pinned(handle: Handle) -> Self {
        Self::new(handle.name.clone(), None, Stored::Open(handle), Format::Parquet, false)
    }

    fn stream(path: &Path, twice: bool) -> Result<Self> {
        let name = if path == "-" { "standard input".to_string() } else { path.display().to_string() };
        let failed = |error| Error::io(&name, error);
        let mut stream: Box<dyn Read + Send> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(failed)?) };
        let mut magic = Vec::new();
        stream.by_ref().take(4).read_to_end(&mut magic).map_err(failed)?;
        let (format, stream) = (Format::of_content(&magic), Cursor::new(magic).chain(stream));
        if twice || format == Format::Parquet {
            let stored = Stored::Open(Handle::spool(&name, stream)?);
            return Ok(Self::new(name, None, stored, format, false));
        }
        Ok(Self {
            name,
            object: None,
            content: Content::Csv(Text::Stream(Box::new(stream))),
            found: false,
            skip_own: false,
        })
    }
}

pub(super) struct ArrowData {
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    stream: Option<Mutex<Box<dyn RecordBatchReader + Send>>>,
}

impl ArrowData {
    pub fn fields(&self) -> Fields {
        self.schema.fields().clone()
    }

    pub fn weight(&self) -> Option<u64> {
        self.stream.is_none().then(|| self.held.iter().map(|batch| batch.num_rows() as u64).sum())
    }

    pub fn pieces<'a>(&'a self, picks: &'a [Pick], most_rows: usize) -> Pieces<'a> {
        let streamed = std::iter::from_fn(|| self.stream.as_ref()?.lock().ok()?.next());
        let batches = self.held.iter().cloned().map(Ok).chain(streamed);
        let piece = move |rows: RecordBatch| Piece {
            weight: rows.num_rows() as u64,
            read: Box::new(move |emit| {
                let picked = |batch: RecordBatch| picks.iter().map(|&(place, _)| batch.column(place).clone()).collect();
                slices(&rows, BATCH_ROWS).try_for_each(|batch| emit(picked(batch)))
            }),
        };
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        Box::new(batches.flat_map(move |batch| match batch {
            Ok(batch) if batch.schema() != self.schema && names(&batch.schema()) != names(&self.schema) => {
                vec![Err(Error::data("the input table", "its batches do not all have the same columns"))]
            }
            Ok(batch) => slices(&batch, most_rows).map(piece).map(Ok).collect(),
            Err(error) => vec![Err(Error::data("the input table", error))],
        }))
    }
}

fn slices(batch: &RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}
