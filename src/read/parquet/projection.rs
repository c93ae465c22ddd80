//! The part of a footer that concerns the picked columns, so that the others cost nothing from then on.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type as SchemaType};

use crate::read::columns::{is_binary, is_text, plain};
use crate::read::{Pick, Role};

/// A file as if it had only the picked columns.
pub struct Projection {
    /// Its schema has the types to decode them as.
    footer: ArrowReaderMetadata,
    pub first_leaves: Vec<usize>,
    /// By position among those.
    pub picks: Vec<Pick>,
}

/// The top-level column of each field. One without leaves has no field.
fn roots(schema: &SchemaDescriptor) -> Vec<usize> {
    let mut roots: Vec<usize> = (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
    roots.dedup();
    roots
}

/// The file's fields, in the types that results give them.
pub fn read_fields(footer: &ArrowReaderMetadata) -> Fields {
    let places = footer.schema().fields().iter().zip(roots(footer.parquet_schema()));
    places.map(|(field, root)| read_field(footer, field, root)).collect()
}

fn read_field(footer: &ArrowReaderMetadata, field: &Field, root: usize) -> Field {
    let stored = &footer.parquet_schema().root_schema().get_fields()[root];
    let is_stored_as = |physical| stored.is_primitive() && stored.get_physical_type() == physical;
    field.clone().with_data_type(match plain(field).data_type() {
        // Nanoseconds would wrap outside the years 1677 to 2262.
        DataType::Timestamp(_, zone) if is_stored_as(Type::INT96) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        // Milliseconds would be written as bare integers.
        DataType::Date64 if is_stored_as(Type::INT32) => DataType::Date32,
        other => other.clone(),
    })
}

fn roles(picks: &[Pick], place: usize) -> Vec<Role> {
    picks.iter().filter(|pick| pick.0 == place).map(|pick| pick.1).collect()
}

/// The type that is quickest to work with, for a column in these roles.
fn convenient(plain: &DataType, roles: &[Role]) -> DataType {
    match *plain {
        _ if roles.contains(&Role::Key) && is_text(plain) => DataType::Utf8View,
        _ if roles.contains(&Role::Key) && is_binary(plain) => DataType::BinaryView,
        DataType::Decimal128(digits @ ..=18, scale) if roles == [Role::Value] => DataType::Decimal64(digits, scale),
        _ => plain.clone(),
    }
}

/// A footer of only these row groups and top-level columns, which have these leaves and decode as these fields.
fn narrowed(
    whole: &ParquetMetaData,
    groups: &[RowGroupMetaData],
    roots: &[usize],
    leaves: &[usize],
    fields: Fields,
) -> Result<ArrowReaderMetadata> {
    let file = whole.file_metadata();
    let columns = roots.iter().map(|&root| file.schema().get_fields()[root].clone());
    let schema = SchemaType::group_type_builder(file.schema().name()).with_fields(columns.collect()).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(schema)));
    let narrowed = |group: &RowGroupMetaData| {
        let chunks = leaves.iter().map(|&leaf| group.column(leaf).clone()).collect();
        RowGroupMetaData::builder(schema.clone()).set_num_rows(group.num_rows()).set_column_metadata(chunks).build()
    };
    let (rows, writer) = (groups.iter().map(RowGroupMetaData::num_rows).sum(), file.created_by().map(String::from));
    let groups = groups.iter().map(narrowed).collect::<Result<_>>()?;
    let metadata = ParquetMetaData::new(FileMetaData::new(file.version(), rows, writer, None, schema, None), groups);
    ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new().with_schema(Schema::new(fields).into()))
}

impl Projection {
    pub fn new(footer: &ArrowReaderMetadata, picks: &[Pick]) -> Result<Self> {
        let mut places: Vec<usize> = picks.iter().map(|pick| pick.0).collect();
        places.sort_unstable();
        places.dedup();
        let (whole, all) = (footer.parquet_schema(), roots(footer.parquet_schema()));
        let roots: Vec<usize> = places.iter().map(|&place| all[place]).collect();
        let is_picked = |&leaf: &usize| roots.binary_search(&whole.get_column_root_idx(leaf)).is_ok();
        let leaves: Vec<usize> = (0..whole.num_columns()).filter(is_picked).collect();
        let field = |&place: &usize| {
            let field = read_field(footer, footer.schema().field(place), all[place]);
            let data_type = convenient(field.data_type(), &roles(picks, place));
            field.with_data_type(data_type)
        };
        let fields = places.iter().map(field).collect();
        let first_leaf = |&root: &usize| leaves.partition_point(|&leaf| whole.get_column_root_idx(leaf) < root);
        Ok(Self {
            footer: narrowed(footer.metadata(), footer.metadata().row_groups(), &roots, &leaves, fields)?,
            first_leaves: roots.iter().map(first_leaf).collect(),
            picks: picks.iter().map(|&(place, role)| (places.partition_point(|&other| other < place), role)).collect(),
        })
    }

    /// A file of one column in one row group. A stock reader starts by walking every column of its footer.
    pub fn chunk_footer(&self, group: usize, place: usize) -> Result<ArrowReaderMetadata> {
        let end = self.first_leaves.get(place + 1).copied().unwrap_or(self.footer.parquet_schema().num_columns());
        let (leaves, fields) = (Vec::from_iter(self.first_leaves[place]..end), vec![self.field(place).clone()]);
        narrowed(self.metadata(), &self.metadata().row_groups()[group..=group], &[place], &leaves, fields.into())
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub fn field(&self, place: usize) -> &Field {
        self.footer.schema().field(place)
    }

    pub fn uncompressed_bytes(&self, group: usize) -> usize {
        let chunks = self.metadata().row_group(group).columns().iter();
        chunks.map(|chunk| chunk.uncompressed_size() as usize).fold(0, usize::saturating_add)
    }

    pub fn is_only_key(&self, place: usize) -> bool {
        roles(&self.picks, place) == [Role::Key]
    }
}
