// SPDX-License-Identifier: GPL-2.0

//! The files that people give to `blame`.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
};

use flate2::read::MultiGzDecoder;

pub const STANDARD_INPUT: &str = "-";
const GZIP: &[u8] = b"\x1f\x8b\x08";
/// How the files of other compressors begin, and a program that unpacks each.
const OTHER_COMPRESSORS: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"\xfd7zXZ", "xzcat"),
    (b"BZh", "bzcat"),
    (b"PK\x03\x04", "unzip -p"),
];

/// Opens a file or standard input, and unpacks it if it is gzip.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file: Box<dyn Read> = match path == Path::new(STANDARD_INPUT) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let mut head = Vec::new();
    file.by_ref().take(8).read_to_end(&mut head)?;
    for (magic, program) in OTHER_COMPRESSORS {
        if head.starts_with(magic) {
            let advice = format!("it is compressed, but not by gzip; pipe it through {program}");
            return Err(io::Error::other(advice));
        }
    }
    let is_gzip = head.starts_with(GZIP);
    let whole = Cursor::new(head).chain(file);
    Ok(match is_gzip {
        true => Box::new(Unpacked(MultiGzDecoder::new(whole))),
        false => Box::new(whole),
    })
}

/// The decoder's own errors, such as "unexpected end of file", do not say that they are gzip's.
struct Unpacked<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|error| match error.raw_os_error() {
                Some(_) => error,
                None => io::Error::other(format!("its gzip data is damaged: {error}")),
            })
    }
}
