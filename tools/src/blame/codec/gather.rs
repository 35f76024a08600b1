// SPDX-License-Identifier: GPL-2.0

//! Puts the snapshots of one file together from their lines, and checks each.
//!
//! The lines may come in any order, and any number of times.

use std::{cmp::Ordering, hash::BuildHasher};

use crc32fast::Hasher;
use foldhash::{HashMap, HashSet};
use percent_encoding::percent_decode_str;

use super::{
    latest::Latest,
    lines::{Content, Line, Record},
};
use crate::{
    model::{
        name::Name,
        snapshot::{End, QpRecord, Snapshot},
    },
    output::snapshot::{distinct_sum, end_of, VERSION},
};

const CHANGED: &str = "is damaged: lines are missing or changed";
const CUT: &str = "is damaged: it has no last line";
const REORDERED: &str =
    "is damaged, or is from 0.3.0 and has lost the order of lines that its checksum needs";

fn by_text(first: Name, second: Name) -> Ordering {
    match first == second {
        true => Ordering::Equal,
        false => first.as_str().cmp(second.as_str()),
    }
}

/// Drops the records that have come twice, and sorts the rest as 0.3.0 most often wrote them.
fn tidy(snapshot: &mut Snapshot) {
    snapshot.cards.sort_by_key(|it| it.name.as_str());
    snapshot.cards.dedup_by_key(|it| it.name);
    let addresses = &mut snapshot.addresses;
    addresses.sort_by_key(|it| (it.card.as_str(), it.address.as_str()));
    addresses.dedup_by_key(|it| (it.card, it.address));
    snapshot.processes.sort_by_key(|it| it.number);
    snapshot.processes.dedup_by_key(|it| it.number);
    let foreign = &mut snapshot.foreign;
    foreign.sort_by(|a, b| by_text(a.card, b.card).then(a.qpn.cmp(&b.qpn)));
    foreign.dedup();
    let unconnected = &mut snapshot.unconnected;
    unconnected.sort_by_key(|it| (it.card.as_str(), it.process));
    unconnected.dedup_by_key(|it| (it.card, it.process));
    let progress = &mut snapshot.progress;
    progress.sort_by(|a, b| by_text(a.card, b.card).then(a.qpn.cmp(&b.qpn)));
    progress.dedup_by_key(|it| (it.card, it.qpn));

    // The listed QPs come first. Those that are gone follow in the order of their first records.
    let first_record = |qp: &QpRecord| {
        let times = [qp.failed_at, qp.ended_at].map(u64::from);
        let first = times.into_iter().find(|&time| time != 0);
        first.filter(|_| qp.state.is_empty())
    };
    snapshot.qps.sort_unstable_by(|a, b| {
        (a.state.is_empty().cmp(&b.state.is_empty()))
            .then_with(|| by_text(a.card, b.card))
            .then_with(|| first_record(a).cmp(&first_record(b)))
            .then_with(|| a.cmp(b))
    });
    snapshot.qps.dedup();
}

/// Returns whether a tidy snapshot has a host, and every card and process that it refers to.
fn is_consistent(snapshot: &Snapshot) -> bool {
    let cards: HashSet<Name> = snapshot.cards.iter().map(|it| it.name).collect();
    let processes: HashSet<u32> = snapshot.processes.iter().map(|it| it.number).collect();
    let qps = snapshot.qps.iter().map(|it| (it.card, it.process));
    let mut owned = qps.chain(snapshot.unconnected.iter().map(|it| (it.card, it.process)));
    !snapshot.host.name.is_empty()
        && snapshot.addresses.iter().all(|it| cards.contains(&it.card))
        && snapshot.foreign.iter().all(|it| cards.contains(&it.card))
        && snapshot.progress.iter().all(|it| cards.contains(&it.card))
        && owned.all(|(card, process)| cards.contains(&card) && processes.contains(&process))
}

enum Check {
    Whole,
    Changed,
    /// More lines may yet come.
    Open,
}

#[derive(Default)]
struct Unfinished {
    snapshot: Snapshot,
    /// Of all lines but the end, in the order in which they came.
    crc: Hasher,
    /// The CRC of each of those lines, and their sum.
    crcs: Vec<u32>,
    sum: u64,
    end: Option<End>,
    has_lines_after_end: bool,
    /// What was wrong with the first line that could not be used. A copy of it may be whole.
    damage: Option<String>,
}

impl Unfinished {
    fn add(&mut self, record: Record, body: &str) -> Check {
        let snapshot = &mut self.snapshot;
        match record {
            Record::Host(host) => snapshot.host = host,
            Record::Card(card) => snapshot.cards.push(card),
            Record::Address(address) => snapshot.addresses.push(address),
            Record::Process(process) => snapshot.processes.push(*process),
            Record::Qp(qp) => snapshot.qps.push(qp),
            Record::Foreign(foreign) => snapshot.foreign.push(foreign),
            Record::Unconnected(unconnected) => snapshot.unconnected.push(unconnected),
            Record::Progress(progress) => snapshot.progress.push(progress),
            Record::Unknown => {}
            Record::End(end) => {
                self.end = Some(end);
                return self.check(true);
            }
        }
        let crc = crc32fast::hash(body.as_bytes());
        self.crcs.push(crc);
        self.sum += u64::from(crc);
        self.crc.update(body.as_bytes());
        self.has_lines_after_end = self.end.is_some();
        self.check(false)
    }

    /// A snapshot without a sum is dear to check, so that waits for `may_be_last`.
    fn check(&mut self, may_be_last: bool) -> Check {
        let Some(end) = self.end else {
            return Check::Open;
        };
        if end.sum == 0 {
            return match may_be_last && self.has_crc(end.crc) {
                true => Check::Whole,
                false => Check::Open,
            };
        }
        if self.sum >= end.sum {
            self.sum = distinct_sum(&mut self.crcs);
        }
        match self.sum.cmp(&end.sum) {
            Ordering::Less => Check::Open,
            Ordering::Equal => Check::Whole,
            Ordering::Greater => Check::Changed,
        }
    }

    /// The CRC depends on the lines' order. If that is lost, the snapshot is written anew.
    fn has_crc(&mut self, crc: u32) -> bool {
        if self.crc.clone().finalize() == crc {
            return true;
        }
        tidy(&mut self.snapshot);
        end_of(&self.snapshot).crc == crc
    }

    /// Returns the snapshot, or what is wrong with it.
    fn finish(mut self, check: Check) -> Result<Snapshot, String> {
        if !matches!(check, Check::Whole) {
            let damage = match self.end {
                None => CUT,
                Some(End { sum: 0, .. }) if self.has_lines_after_end => REORDERED,
                Some(_) => CHANGED,
            };
            return Err(self.damage.unwrap_or(damage.to_owned()));
        }
        tidy(&mut self.snapshot);
        self.snapshot.qps.shrink_to_fit();
        self.snapshot.progress.shrink_to_fit();
        match is_consistent(&self.snapshot) {
            true => Ok(self.snapshot),
            false => Err(CHANGED.to_owned()),
        }
    }
}

pub struct Gatherer<'a, 'j> {
    latest: &'a mut Latest<'j>,
    /// By their tags.
    unfinished: HashMap<String, Unfinished>,
    /// The hashes of the other tags. What follows with such a tag is a copy, and need not be whole.
    finished: HashSet<u64>,
    /// Each damaged snapshot's host, and what is wrong with it.
    damaged: Vec<(String, String)>,
}

impl<'a, 'j> Gatherer<'a, 'j> {
    pub fn new(latest: &'a mut Latest<'j>) -> Self {
        Self {
            latest,
            unfinished: HashMap::default(),
            finished: HashSet::default(),
            damaged: Vec::new(),
        }
    }

    /// Returns whether no line has come.
    pub fn is_empty(&self) -> bool {
        self.unfinished.is_empty() && self.finished.is_empty()
    }

    pub fn take(&mut self, Line { tag, content }: Line) {
        // `entry` would copy the tag for every line.
        let begun = match self.unfinished.get_mut(tag) {
            Some(begun) => begun,
            None => self.unfinished.entry(tag.to_owned()).or_default(),
        };
        let damage = match content {
            Content::Record(record, body) => {
                let check = begun.add(record, body);
                if !matches!(check, Check::Open) {
                    let begun = self.unfinished.remove(tag).expect("it was just found");
                    self.hand_over(tag, begun.finish(check));
                }
                return;
            }
            Content::OtherVersion(version) => {
                format!("has version {version}, and this tool reads version {VERSION}")
            }
            Content::Unreadable("") => "is damaged: a line cannot be read".to_owned(),
            Content::Unreadable(kind) => format!("is damaged: a {kind} line cannot be read"),
        };
        begun.damage.get_or_insert(damage);
    }

    fn hand_over(&mut self, tag: &str, outcome: Result<Snapshot, String>) {
        let is_first = self.finished.insert(self.finished.hasher().hash_one(tag));
        match outcome {
            Ok(snapshot) => self.latest.add(snapshot),
            Err(damage) if is_first => {
                let host = percent_decode_str(tag.split('/').next().unwrap_or(tag));
                self.damaged.push((host.decode_utf8_lossy().into(), damage));
            }
            Err(_) => {}
        }
    }

    /// Ends the file, and returns each damaged snapshot's host and what is wrong with it.
    pub fn finish(mut self) -> Vec<(String, String)> {
        for (tag, mut begun) in std::mem::take(&mut self.unfinished) {
            let check = begun.check(true);
            self.hand_over(&tag, begun.finish(check));
        }
        self.damaged.sort();
        self.damaged
    }
}
