//! The text of a file or a stream, in cuts of equal size.

use std::io::{self, BufRead, BufReader, Read};

use arrow::buffer::Buffer;

use crate::error::{Error, Result};
use crate::storage::Handle;

pub type Stream = Box<dyn Read + Send>;

/// Some of the text, which may begin and end anywhere.
pub struct Cut {
    pub bytes: u64,
    pub is_last: bool,
    pub read: Box<dyn FnOnce() -> Result<Buffer> + Send>,
}

pub type Cuts<'a> = Box<dyn Iterator<Item = Result<Cut>> + Send + 'a>;

/// Cuts that any thread can read.
pub fn cut_file(file: Handle, start: u64, cut_bytes: u64) -> Cuts<'static> {
    Box::new((start..file.size).step_by(cut_bytes as usize).map(move |start| {
        let (end, file) = (file.size.min(start + cut_bytes), file.clone());
        Ok(Cut {
            bytes: end - start,
            is_last: end == file.size,
            read: Box::new(move || Ok(file.read(start..end)?.into())),
        })
    }))
}

/// Cuts that have been read already.
pub fn cut_stream(name: &str, stream: Stream, cut_bytes: u64) -> Cuts<'_> {
    // Only a stream that has filled a cut gets room for another: thousands may be tiny.
    let mut left = Some((stream, 0));
    Box::new(std::iter::from_fn(move || {
        let (mut stream, room) = left.take()?;
        let mut text = Vec::with_capacity(room);
        let read = stream.by_ref().take(cut_bytes).read_to_end(&mut text);
        Some(read.map_err(|error| Error::io(name, error)).map(|bytes| {
            left = (bytes as u64 == cut_bytes).then_some((stream, bytes));
            Cut { bytes: bytes as u64, is_last: left.is_none(), read: Box::new(|| Ok(text.into())) }
        }))
    }))
}

/// The text of a stream as UTF-8, and whether its bytes were that already.
pub fn unpack(raw: Stream) -> io::Result<(Stream, bool)> {
    let mut raw = BufReader::new(raw);
    let (bytes, is_plain): (Stream, _) = match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(raw)), false),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Box::new(zstd::Decoder::with_buffer(raw)?), false)
        }
        // The byte-order marks of UTF-16.
        [0xfe, 0xff, ..] | [0xff, 0xfe, ..] => (Box::new(raw), false),
        _ => (Box::new(raw), true),
    };
    Ok((Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes)), is_plain))
}
