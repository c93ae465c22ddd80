//! One input, whatever its format, with the wanted columns found in it.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, NullArray, StringViewArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::columns::{self, find_column, widen};
use super::input::{ArrowData, Content, Source};
use super::{Pick, Pieces, Request, Role, csv, parquet, partition_values};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::storage::Object;

enum Body {
    Parquet(parquet::ParquetFile),
    Csv(csv::CsvFile),
    Arrow(ArrowData),
}

/// Where one of the scan's columns comes from.
enum Origin {
    Picked(usize),
    /// A dictionary of the one value in the path, unless that is null.
    Partition(Option<ArrayRef>),
    Absent,
}

/// An input whose header has been read.
pub struct Part {
    pub name: String,
    pub object: Option<Object>,
    /// Whether groupbayes wrote it, and it was named with other files.
    pub is_own: bool,
    body: Body,
    /// The wanted columns as this file has them: keys, values, then the rest.
    columns: Vec<(FieldRef, Origin)>,
    /// Their positions in the file.
    pub(super) places: Vec<usize>,
    picks: Vec<Pick>,
}

impl Part {
    /// Reads the header. A file of our own gives `None`, unless it was named and has the wanted columns.
    /// It may keep `room` bytes of a footer.
    pub(super) fn open(source: Source, request: &Request, room: usize) -> Result<Option<Self>> {
        let named = source.object.clone().filter(|_| !source.found);
        if let Some(part) = Self::open_unless_skipped(source, request, room)? {
            return Ok(Some(part));
        }
        // A shell's glob also names what the previous run wrote.
        let is_output = |file: &Object| request.output.is_some_and(|out| out.absolute() == file.location.absolute());
        let Some(file) = named.filter(|file| !is_output(file)) else { return Ok(None) };
        match Self::open_unless_skipped(Source::trusted(file)?, request, room) {
            Err(Error::Data(_)) => Ok(None),
            opened => Ok(opened?.map(|part| Self { is_own: true, ..part })),
        }
    }

    fn open_unless_skipped(source: Source, request: &Request, room: usize) -> Result<Option<Self>> {
        let Source { name, object, content, skip_own, .. } = source;
        let partition = object.as_ref().map(|_| partition_values(&name)).unwrap_or_default();
        let opened = match content {
            Content::Arrow(data) => Some((data.fields(), Body::Arrow(data))),
            Content::Parquet(file) => {
                parquet::ParquetFile::open(file, skip_own)?.map(|(fields, file)| (fields, Body::Parquet(file)))
            }
            Content::Csv(text) => {
                let file = csv::CsvFile::open(&name, text, request, &partition, skip_own)?;
                file.map(|(fields, file)| (fields, Body::Csv(file)))
            }
        };
        let Some((stored, mut body)) = opened else { return Ok(None) };
        let from_path = partition
            .into_iter()
            .filter(|(name, _)| stored.iter().all(|field| !field.name().eq_ignore_ascii_case(name)));
        let (path_names, path_values): (Vec<String>, Vec<_>) = from_path.unzip();
        let from_path = path_names.into_iter().map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
        let fields: Fields = stored.iter().cloned().chain(from_path).collect();

        let mut places: Vec<usize> =
            request.names().map(|wanted| find_column(&name, &fields, wanted)).collect::<Result<_>>()?;
        let mut names: Vec<String> = request.names().cloned().collect();
        for (place, field) in fields.iter().enumerate().filter(|_| request.rest) {
            if !places.contains(&place) {
                // Spreadsheets leave columns without a name, or with the same one.
                let is_usable = !field.name().is_empty() && !names.contains(field.name());
                names.push(if is_usable {
                    field.name().clone()
                } else {
                    format!("{}column_{}", field.name(), place + 1)
                });
                places.push(place);
            }
        }
        let (mut columns, mut picks) = (Vec::new(), Vec::new());
        for (position, (&place, column)) in places.iter().zip(names).enumerate() {
            let role = match position.checked_sub(request.keys.len()) {
                Some(value) if value < request.values.len() => Role::Value,
                _ if request.rest => Role::Kept,
                _ => Role::Key,
            };
            let mut field = columns::plain(&fields[place]).with_name(column);
            if matches!(body, Body::Parquet(_)) && field.data_type().to_string().contains("Interval(DayTime)") {
                let cause = "holds intervals, whose months would be lost; cast it to text or drop it";
                return Err(Error::data(&name, format!("column {:?} {cause}", field.name())));
            }
            let origin = match place.checked_sub(stored.len()) {
                Some(index) => Origin::Partition(
                    path_values[index].as_deref().map(|text| Arc::new(StringViewArray::from(vec![text])) as _),
                ),
                None => Origin::Picked(picks.len()),
            };
            if let Origin::Picked(_) = origin {
                picks.push((place, role));
                if role == Role::Value && matches!(body, Body::Csv(_)) {
                    field.set_data_type(DataType::Float64);
                }
            }
            columns.push((Arc::new(field), origin));
        }
        if let Body::Parquet(file) = &mut body {
            // A lone key stays encoded until its rows are combined.
            file.pick(&picks, request.rest || request.keys.len() > 1, room)?;
        }
        Ok(Some(Self { name, object, is_own: false, body, columns, places, picks }))
    }

    pub fn is_empty(&self) -> bool {
        self.weight() == Some(0)
    }

    pub(super) fn estimated_rows(&self) -> u64 {
        match &self.body {
            Body::Parquet(file) => file.rows(),
            Body::Csv(file) => file.estimated_rows,
            Body::Arrow(data) => data.weight().unwrap_or(0),
        }
    }

    pub(super) fn weight(&self) -> Option<u64> {
        match &self.body {
            Body::Parquet(file) => Some(file.weight()),
            Body::Csv(file) => file.weight(),
            Body::Arrow(data) => data.weight(),
        }
    }

    pub(super) fn is_csv(&self) -> bool {
        matches!(self.body, Body::Csv(_))
    }

    pub(super) fn pieces(&self, full_weight: u64, most_weight: u64, engine: &Engine) -> Pieces<'_> {
        match &self.body {
            Body::Parquet(file) => file.pieces(&self.picks, most_weight as usize, engine),
            Body::Csv(file) => file.pieces(&self.name, &self.picks, full_weight),
            Body::Arrow(data) => data.pieces(&self.picks, most_weight as usize),
        }
    }

    pub(super) fn complete(&self, picked: &[ArrayRef]) -> Vec<ArrayRef> {
        let rows = picked[0].len();
        let column = |(_, origin): &(FieldRef, Origin)| -> ArrayRef {
            match origin {
                Origin::Picked(index) => picked[*index].clone(),
                Origin::Partition(Some(text)) => {
                    Arc::new(DictionaryArray::new(Int32Array::from(vec![0; rows]), text.clone()))
                }
                Origin::Partition(None) | Origin::Absent => Arc::new(NullArray::new(rows)),
            }
        };
        self.columns.iter().map(column).collect()
    }
}

/// Beside other files, one of our own either repeats their rows or adds to them, and nothing tells which.
pub fn refuse_mixture<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Result<()> {
    let (own, others): (Vec<&Part>, Vec<&Part>) =
        parts.into_iter().filter(|part| !part.is_empty()).partition(|part| part.is_own);
    let Some((own, other)) = own.first().zip(others.first()) else { return Ok(()) };
    let cause = format!(
        "it looks like output of groupbayes, so it may repeat the rows of {}; to leave it out, name the folder or \
         quote the glob, and to count it, copy the columns that you need to another file",
        other.name
    );
    Err(Error::data(&own.name, cause))
}

/// Gives every part the same columns, and returns their common types.
pub fn unify(parts: &mut [Part], request: &Request) -> Result<Vec<FieldRef>> {
    let (mut fields, named): (Vec<FieldRef>, _) = (Vec::new(), request.names().count());
    // Writers make up the types of a file without rows, so those count only if no file has any.
    let has_rows = parts.iter().any(|part| !part.is_empty());
    for part in parts.iter().filter(|part| !part.is_empty()).chain(parts.first().filter(|_| !has_rows)) {
        for (position, (field, _)) in part.columns.iter().enumerate() {
            let is_value = (request.keys.len()..named).contains(&position);
            columns::check_type(&part.name, field, position < request.keys.len(), is_value && has_rows)?;
            let same_name = || fields.iter().skip(named).position(|known| known.name() == field.name());
            let place = if position < named { Some(position) } else { same_name().map(|place| place + named) };
            match place.and_then(|place| fields.get_mut(place)) {
                None => fields.push(field.clone()),
                Some(known) => match widen(known, field) {
                    Err(_) if is_value => *known = Arc::new(Field::new(field.name(), DataType::Float64, true)),
                    wider => *known = wider.map_err(|cause| Error::data(&part.name, cause))?,
                },
            }
        }
    }
    for part in parts {
        let mut rest = part.columns.split_off(named);
        for field in &fields[named..] {
            let own = rest.iter().position(|(own, _)| own.name() == field.name());
            part.columns.push(own.map_or((field.clone(), Origin::Absent), |place| rest.remove(place)));
        }
    }
    Ok(fields)
}
