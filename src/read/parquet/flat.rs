//! Finds the rows in the pages of the usual column: unnested, with plain values, split ones or dictionary codes.

use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::codecs::ChunkPages;
use super::hybrid::Hybrid;
use super::pages::Pages;
use super::plain::{cut, length_at, plain, types};
use super::rows::{Form, PageRows, Values};
use super::streams::Streams;

pub struct FlatPages {
    pages: ChunkPages,
    is_optional: bool,
    form: Form,
}

impl FlatPages {
    /// Gives `None` for a column that needs the stock reader.
    pub fn open(
        pages: &Pages,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        wanted: &DataType,
        keeps_codes: bool,
    ) -> Result<Option<Self>> {
        use Encoding::*;
        let Some((stored, wanted)) = types(chunk, wanted) else { return Ok(None) };
        #[expect(deprecated, reason = "parquet-java lists it for levels that take no bits")]
        let is_usual = |used| matches!(used, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED);
        let is_joinable = |used| used == BYTE_STREAM_SPLIT && Streams::width_for(&stored).is_some();
        if !chunk.encodings().all(|used| is_usual(used) || is_joinable(used)) {
            return Ok(None);
        }
        Ok(Some(Self {
            pages: ChunkPages::new(pages, chunk, rows)?,
            is_optional: chunk.column_descr().max_def_level() > 0,
            form: Form { stored, wanted, keeps_codes, dictionary: None },
        }))
    }

    /// The next page of rows, if there is one in a known encoding.
    pub fn next(&mut self) -> Result<Option<PageRows>> {
        let (rows, encoding, levels, mut values) = match self.pages.next()? {
            Some(Page::DictionaryPage {
                mut buf,
                num_values,
                encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                ..
            }) if self.form.dictionary.is_none() => {
                let Form { stored, wanted, dictionary, .. } = &mut self.form;
                *dictionary = Some(plain(&mut buf, num_values as usize, stored, wanted)?);
                return self.next();
            }
            Some(Page::DataPage { buf, num_values, encoding, .. }) if !self.is_optional => {
                (num_values, encoding, Bytes::new(), buf)
            }
            Some(Page::DataPage { mut buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. }) => {
                let length = length_at(&cut(&mut buf, 4)?, 0)?;
                (num_values, encoding, cut(&mut buf, length)?, buf)
            }
            Some(Page::DataPageV2 {
                mut buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, ..
            }) => {
                cut(&mut buf, rep_levels_byte_len as usize)?;
                (num_values, encoding, cut(&mut buf, def_levels_byte_len as usize)?, buf)
            }
            _ => return Ok(None),
        };
        let values = match encoding {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY if !values.is_empty() => {
                let width = cut(&mut values, 1)?[0];
                Values::Codes(Hybrid::new(values, width))
            }
            Encoding::BYTE_STREAM_SPLIT if let Some(width) = Streams::width_for(&self.form.stored) => {
                Values::Split(Streams::new(values, width)?)
            }
            _ if encoding == Encoding::PLAIN || values.is_empty() => Values::Plain(values),
            _ => return Ok(None),
        };
        let levels = self.is_optional.then(|| Hybrid::new(levels, 1));
        Ok(Some(PageRows { form: self.form.clone(), rows: rows as usize, levels, values }))
    }

    /// Passes over the pages that lie within the next rows, without reading them. Returns the rows that are left.
    pub fn skip(&mut self, mut rows: usize) -> Result<usize> {
        let reader = &mut self.pages.reader;
        while rows > 0
            && let Some(passed) = reader.peek_next_page()?.and_then(|page| page.num_levels).filter(|&own| own <= rows)
        {
            reader.skip_next_page()?;
            rows -= passed;
        }
        Ok(rows)
    }
}
