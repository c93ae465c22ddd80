//! The pages of a column chunk, decompressed.
//!
//! The `parquet` crate does that for most codecs. But it makes a zstd context for each chunk, which can take a
//! sixth of a run over small files, and its gzip takes a third longer than libdeflate.

use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::pages::Pages;
use super::{damaged, start_of};

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

/// Appends what the bytes hold to a page that should then have this size.
type Decompress = fn(packed: &[u8], page: &mut Vec<u8>, size: usize) -> io::Result<()>;

fn zstd(packed: &[u8], page: &mut Vec<u8>, _: usize) -> io::Result<()> {
    let (start, mut page) = (page.len(), io::Cursor::new(page));
    page.set_position(start as u64);
    ZSTD.with_borrow_mut(|context| context.decompress_to_buffer(packed, &mut page)).map(drop)
}

fn gzip(packed: &[u8], page: &mut Vec<u8>, size: usize) -> io::Result<()> {
    let start = page.len();
    page.resize(size, 0);
    let first_member = libdeflater::Decompressor::new().gzip_decompress(packed, &mut page[start..]);
    // The format allows more members, which libdeflater cannot reach.
    if start + first_member.map_err(io::Error::other)? < size {
        page.truncate(start);
        flate2::bufread::MultiGzDecoder::new(packed).take(size as u64 + 1).read_to_end(page)?;
    }
    Ok(())
}

pub struct ChunkPages {
    /// For peeking and skipping.
    pub reader: SerializedPageReader<Pages>,
    pages: Pages,
    start: u64,
    /// Set if the reader has been told that the pages are not compressed.
    decompress: Option<Decompress>,
}

impl ChunkPages {
    pub fn new(pages: &Pages, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let (codec, decompress): (_, Option<Decompress>) = match chunk.compression() {
            Compression::ZSTD(_) => (Compression::UNCOMPRESSED, Some(zstd)),
            Compression::GZIP(_) => (Compression::UNCOMPRESSED, Some(gzip)),
            other => (other, None),
        };
        let told = chunk.clone().into_builder().set_compression(codec).build()?;
        let reader = SerializedPageReader::new(Arc::new(pages.clone()), &told, rows, None)?;
        Ok(Self { reader, pages: pages.clone(), start: start_of(chunk), decompress })
    }

    /// Gives `None` at the end, or if a header does not begin as those of all known writers do.
    pub fn next(&mut self) -> Result<Option<Page>> {
        let mut page = self.reader.get_next_page()?;
        let Some(decompress) = self.decompress else { return Ok(page) };
        let (bytes, levels) = match &mut page {
            None | Some(Page::DataPageV2 { is_compressed: false, .. }) => return Ok(page),
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => (buf, 0),
            Some(Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. }) => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
        };
        let Some(size) = self.pages.latest_claim(self.start) else { return Ok(None) };
        *bytes = unpack(bytes, levels, size as usize, decompress)?;
        Ok(page)
    }
}

/// The first bytes are `levels`, which are not compressed. Without values, nothing need follow them.
fn unpack(bytes: &[u8], levels: usize, size: usize, decompress: Decompress) -> Result<Bytes> {
    let wrong_size = || damaged("a page is not of the size that its header claims");
    let (levels, packed) = bytes.split_at_checked(levels).ok_or_else(wrong_size)?;
    let mut page = Vec::with_capacity(size);
    page.extend_from_slice(levels);
    if page.len() < size {
        decompress(packed, &mut page, size).map_err(|cause| damaged(&cause.to_string()))?;
    }
    if page.len() == size { Ok(page.into()) } else { Err(wrong_size()) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzipped(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_page_is_whole_in_any_number_of_members_or_else_refused() {
        let compressors: [fn(&[u8]) -> _; 2] = [gzipped, |bytes| zstd::encode_all(bytes, 0).unwrap()];
        for (compress, decompress) in compressors.into_iter().zip([gzip, zstd]) {
            for members in [&["onetwo"][..], &["one", "two"], &["", "one", "two"]] {
                let packed = members.iter().flat_map(|member| compress(member.as_bytes()));
                let page: Vec<u8> = b"::".iter().copied().chain(packed).collect();
                assert_eq!(unpack(&page, 2, 8, decompress).unwrap(), "::onetwo");
                for size in [1, 7, 9] {
                    assert!(unpack(&page, 2, size, decompress).is_err(), "{members:?} in {size}");
                }
                assert!(unpack(&page[..page.len() - 1], 2, 8, decompress).is_err());
            }
            assert_eq!(unpack(b"::", 2, 2, decompress).unwrap(), "::");
        }
    }
}
