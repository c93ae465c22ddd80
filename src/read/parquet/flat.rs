//! Decodes the usual column: unnested, in PLAIN or dictionary pages.
//!
//! Unlike the stock reader, it keeps the dictionary codes of keys of any type, even in a column that
//! falls back to plain pages, and copies a value at most once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use bytes::Bytes;
use fearless_simd::{Level, Simd, dispatch};
use fearless_simd_macros::simd;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::codecs::ChunkPages;
use super::damaged;
use super::hybrid::Hybrid;
use super::nulls::spread;
use super::pages::Pages;
use super::plain::{cut, length_at, plain, types};

pub struct FlatColumn {
    pages: ChunkPages,
    /// The type whose bytes the pages hold, and the one to hand out.
    stored: DataType,
    wanted: DataType,
    is_optional: bool,
    keeps_codes: bool,
    dictionary: Option<ArrayRef>,
    /// What is left of the current page.
    rows: usize,
    levels: Option<Hybrid>,
    values: Values,
}

enum Values {
    Plain(Bytes),
    Codes(Hybrid),
}

impl FlatColumn {
    /// Gives `None` for a column that needs the stock reader.
    pub fn open(
        pages: &Pages,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        wanted: &DataType,
        keeps_codes: bool,
    ) -> Result<Option<Self>> {
        use Encoding::*;
        #[expect(deprecated, reason = "parquet-java lists it for levels that take no bits")]
        let is_usual =
            chunk.encodings().all(|used| matches!(used, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED));
        let Some((stored, wanted)) = types(chunk, wanted).filter(|_| is_usual) else { return Ok(None) };
        let mut column = Self {
            pages: ChunkPages::new(pages, chunk, rows)?,
            stored,
            wanted,
            is_optional: chunk.column_descr().max_def_level() > 0,
            keeps_codes,
            dictionary: None,
            rows: 0,
            levels: None,
            values: Values::Plain(Bytes::new()),
        };
        // The footer does not tell how the levels are encoded, but the first page does.
        Ok(column.next_page()?.then_some(column))
    }

    /// Moves to the next page of rows. Tells whether there is one, in a known encoding.
    fn next_page(&mut self) -> Result<bool> {
        let (rows, encoding, levels, mut values) = match self.pages.next()? {
            Some(Page::DictionaryPage {
                mut buf,
                num_values,
                encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                ..
            }) if self.dictionary.is_none() => {
                self.dictionary = Some(plain(&mut buf, num_values as usize, &self.stored, &self.wanted)?);
                return self.next_page();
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
            _ => return Ok(false),
        };
        self.values = match encoding {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY if !values.is_empty() => {
                let width = cut(&mut values, 1)?[0];
                Values::Codes(Hybrid::new(values, width))
            }
            _ if encoding == Encoding::PLAIN || values.is_empty() => Values::Plain(values),
            _ => return Ok(false),
        };
        (self.rows, self.levels) = (rows as usize, self.is_optional.then(|| Hybrid::new(levels, 1)));
        Ok(true)
    }

    /// The rows that are left in the page, or else in the next one.
    pub fn available(&mut self) -> Result<usize> {
        while self.rows == 0 {
            if !self.next_page()? {
                return Err(damaged("its pages and its footer disagree on the rows or their encoding"));
            }
        }
        Ok(self.rows)
    }

    /// Passes over rows, without reading the pages that hold no others.
    pub fn skip(&mut self, mut rows: usize, batch_rows: usize) -> Result<()> {
        while rows > 0 {
            let next = if self.rows == 0 { self.pages.reader.peek_next_page()? } else { None };
            rows -= match next.and_then(|page| page.num_levels).filter(|&page_rows| page_rows <= rows) {
                Some(page_rows) => self.pages.reader.skip_next_page().map(|()| page_rows)?,
                None => self.available().and_then(|left| self.take(left.min(rows).min(batch_rows)))?.len(),
            };
        }
        Ok(())
    }

    /// Whether the current page has been read to its end.
    pub fn is_between_pages(&self) -> bool {
        self.rows == 0
    }

    pub fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while rows > 0 {
            let some = self.available()?.min(rows);
            parts.push(self.take_from_page(some)?);
            rows -= some;
            // fastparquet pads its pages with zeros.
            if matches!(&self.values, Values::Plain(rest) if self.rows == 0 && rest.iter().any(|&byte| byte != 0)) {
                return Err(damaged("a page has more values than rows"));
            }
        }
        Ok(if let [whole] = &parts[..] {
            whole.clone()
        } else {
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
        })
    }

    fn take_from_page(&mut self, rows: usize) -> Result<ArrayRef> {
        self.rows -= rows;
        let nulls = self.levels.as_mut().map(|levels| levels.nulls(rows)).transpose()?.flatten();
        let present = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        match &mut self.values {
            _ if present == 0 => Ok(new_null_array(&self.wanted, rows)),
            Values::Plain(bytes) => {
                let values = plain(bytes, present, &self.stored, &self.wanted)?;
                nulls.map_or(Ok(values.clone()), |nulls| spread(&values, nulls))
            }
            Values::Codes(codes) => {
                let codes = codes.numbers(present)?;
                let largest = dispatch!(Level::new(), simd => largest(simd, &codes)) as usize;
                let dictionary = self.dictionary.as_ref().filter(|dictionary| largest < dictionary.len());
                let dictionary = dictionary.ok_or_else(|| damaged("a code lies outside its dictionary"))?;
                let mut codes = Int32Array::from(bytemuck::cast_vec::<_, i32>(codes));
                if let Some(nulls) = nulls {
                    codes = spread(&codes, nulls)?.as_primitive().clone();
                }
                if !self.keeps_codes {
                    return Ok(take(dictionary, &codes, None)?);
                }
                // SAFETY: every code was just found to lie in the dictionary, whose page counts its entries
                // in an i32. Arrow's own check takes a tenth of a run with few groups.
                Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(codes, dictionary.clone()) }))
            }
        }
    }
}

#[simd]
fn largest<S: Simd>(_: S, codes: &[u32]) -> u32 {
    codes.iter().fold(0, |largest, &code| largest.max(code))
}
