// SPDX-License-Identifier: GPL-2.0

//! Finds the lines of snapshots in what launchers, logs and editors have made of them.
//!
//! A line begins at its mark and ends with its object, so nothing around it matters.

use std::{
    io::{self, Read},
    str,
};

use memchr::{memchr, memmem, memrchr2};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Deserializer;

use crate::{
    model::snapshot::{
        Address, Card, End, Foreign, Host, Process, Progress, QpRecord, Unconnected,
    },
    output::snapshot::{MARK, VERSION},
};

/// A larger block would push the tables of names and hosts out of the processor's cache.
const BLOCK_BYTES: u64 = 64 << 10;
/// A longer line may be cut in two.
const LONGEST_LINE: usize = 512 << 10;

/// Cuts a file into blocks of ASCII, between the lines of its snapshots.
pub struct Blocks<R> {
    file: R,
    buffer: Vec<u8>,
    /// How much of the buffer was the last block.
    given: usize,
    /// How the file has ended.
    outcome: Option<io::Result<()>>,
}

impl<R: Read> Blocks<R> {
    pub fn new(file: R) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            given: 0,
            outcome: None,
        }
    }

    pub fn next(&mut self) -> Option<&str> {
        if self.outcome.is_some() {
            return None;
        }
        let buffer = &mut self.buffer;
        buffer.drain(..self.given);
        self.outcome = match self.file.by_ref().take(BLOCK_BYTES).read_to_end(buffer) {
            Ok(length) if length as u64 == BLOCK_BYTES => None,
            last => Some(last.map(drop)),
        };
        // The format is printable ASCII, to which UTF-16 and UTF-32 only add zeros.
        if !buffer.is_ascii() || memchr(0, buffer).is_some() {
            buffer.retain(|&byte| byte != 0 && byte.is_ascii());
        }
        self.given = match self.outcome {
            Some(_) => buffer.len(),
            None => last_boundary(buffer),
        };
        Some(str::from_utf8(&buffer[..self.given]).expect("it is ASCII"))
    }

    pub fn finish(self) -> io::Result<()> {
        self.outcome.unwrap_or(Ok(()))
    }
}

/// Returns the last place at which no line of a snapshot is cut.
fn last_boundary(text: &[u8]) -> usize {
    if let Some(newline) = memrchr2(b'\n', b'\r', text) {
        return newline + 1;
    }
    // `ansible` puts all of a host's lines on one.
    match memmem::rfind(text, MARK.as_bytes()) {
        Some(mark) if text.len() - mark <= LONGEST_LINE => mark,
        _ => text.len().saturating_sub(MARK.len()),
    }
}

pub enum Record {
    Host(Host),
    Card(Card),
    Address(Address),
    Process(Box<Process>),
    Qp(QpRecord),
    Foreign(Foreign),
    Unconnected(Unconnected),
    Progress(Progress),
    End(End),
    /// A kind of a later release.
    Unknown,
}

pub enum Content<'a> {
    /// A record, and the text of its kind and object.
    Record(Record, &'a str),
    OtherVersion(&'a str),
    /// The kind of a line whose object cannot be read.
    Unreadable(&'a str),
}

pub struct Line<'a> {
    /// The host's name and the snapshot's id, with a slash between them.
    pub tag: &'a str,
    pub content: Content<'a>,
}

/// Splits off a word of the bytes that `is_part` accepts, which a space must follow.
fn word(text: &str, is_part: impl Fn(u8) -> bool) -> Option<(&str, &str)> {
    let length = text.bytes().position(|byte| !is_part(byte))?;
    let (word, rest) = text.split_at(length);
    (length > 0).then_some((word, rest.strip_prefix(' ')?))
}

/// Returns the version, the tag and the kind that follow a mark, and the text from the kind on.
fn head(text: &str) -> Option<[&str; 4]> {
    let (version, rest) = word(text, |byte| byte.is_ascii_digit())?;
    let (tag, body) = word(rest, |byte| byte.is_ascii_graphic())?;
    let kind = word(body, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let kind = kind.map_or("", |(kind, _)| kind);
    tag.contains('/').then_some([version, tag, kind, body])
}

/// Reads the object at the start of `text`, and returns its length too.
fn record(kind: &str, text: &str) -> Option<(Record, usize)> {
    fn read<T: DeserializeOwned>(text: &str, wrap: fn(T) -> Record) -> Option<(Record, usize)> {
        let mut values = Deserializer::from_str(text).into_iter();
        Some((wrap(values.next()?.ok()?), values.byte_offset()))
    }

    match kind {
        _ if !text.starts_with('{') => None,
        "qp" => read(text, Record::Qp),
        "progress" => read(text, Record::Progress),
        "host" => read(text, Record::Host),
        "card" => read(text, Record::Card),
        "address" => read(text, Record::Address),
        "process" => read(text, Record::Process),
        "foreign" => read(text, Record::Foreign),
        "unconnected" => read(text, Record::Unconnected),
        "end" => read(text, Record::End),
        _ => read(text, |_: IgnoredAny| Record::Unknown),
    }
}

/// Returns the rest of the JSON string that `text` begins in, as it is written.
fn rest_of_string(text: &str) -> &str {
    let mut length = 0;
    loop {
        match text.as_bytes().get(length) {
            Some(b'"' | b'\n' | b'\r') => return &text[..length],
            Some(b'\\') => length += 2,
            Some(_) => length += 1,
            None => return text,
        }
    }
}

/// Passes each line in `text` to `take`.
pub fn find(text: &str, take: &mut impl FnMut(Line)) {
    let marks = memmem::Finder::new(MARK);
    let mut rest = text;
    while let Some(place) = marks.find(rest.as_bytes()) {
        let line = &rest[place..];
        rest = &line[MARK.len()..];
        let Some([version, tag, kind, body]) = head(rest) else {
            continue;
        };
        let object = body.get(kind.len() + 1..).unwrap_or_default();
        let content = if version != VERSION {
            Content::OtherVersion(version)
        } else if let Some((record, length)) = record(kind, object) {
            rest = &object[length..];
            Content::Record(record, &body[..kind.len() + 1 + length])
        } else {
            // In the JSON of `ansible`, `journalctl` and Docker, the line's quotes are escaped.
            if object.starts_with(r#"{\""#) || object.starts_with(r"{\\") {
                let escaped = rest_of_string(line);
                rest = &line[escaped.len()..];
                if let Ok(inner) = serde_json::from_str::<String>(&format!("\"{escaped}\"")) {
                    find(&inner, take);
                    continue;
                }
            }
            Content::Unreadable(kind)
        };
        take(Line { tag, content });
    }
}
