// SPDX-License-Identifier: GPL-2.0

//! What one host says of its connections: the records of a snapshot of format 1.
//!
//! Times are in milliseconds since 1970, by that host's clock.

use serde::{Deserialize, Serialize};

use super::{
    job::NamedJob,
    name::{Name, Word},
    narrow::{read_capped, Time},
    sample::is_running,
};

/// Returns the letter and the milliseconds of each run of a timeline. It ends at one that is malformed.
pub fn runs_of(timeline: &str) -> impl Iterator<Item = (char, u64)> + '_ {
    let runs = timeline.split_inclusive(|it: char| !it.is_ascii_digit());
    runs.map_while(|run| {
        let letter = run.chars().next_back()?;
        let ticks: u32 = run.strip_suffix(letter)?.parse().ok()?;
        Some((letter, u64::from(ticks) * TICK_MS))
    })
}

/// Counts of requests are compared only with ones that are near, so they need few bits.
pub const GREATEST_MODULUS: u64 = 1 << 15;

/// A PSN has 24 bits.
pub const PSN_MASK: u32 = (1 << 24) - 1;

/// The time from one sample of the rings to the next, and the unit of a timeline.
pub const TICK_MS: u64 = 5;

/// Returns the nominal time of a QP's `timeout`, of which a card uses the low five bits. 0 stands for
/// no timer.
pub fn timer_ms(timeout: u8) -> i64 {
    match timeout % 32 {
        0 => 0,
        exponent => (4096_i64 << exponent) / 1_000_000,
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Snapshot {
    pub host: Host,
    pub cards: Vec<Card>,
    pub addresses: Vec<Address>,
    pub processes: Vec<Process>,
    pub qps: Vec<QpRecord>,
    pub foreign: Vec<Foreign>,
    pub unconnected: Vec<Unconnected>,
    pub progress: Vec<Progress>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    /// The moment of the first sample.
    pub start: u64,
    /// The moment of the last sample.
    pub end: u64,
    /// Whether the snapshot has the driver's records of QPs that are gone. Only root can read them.
    pub has_records: bool,
    /// For how long the rings were sampled, or 0 if they could not be.
    pub sampled_ms: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Card {
    pub name: Name,
    pub guid: String,
    pub has_link: bool,
    pub speed_mbps: u64,
    /// When the card last lost its link, oldest first.
    pub link_lost_at: Vec<u64>,
    /// How many pause frames its Ethernet port sent and received during the watch.
    pub new_tx_pauses: u64,
    pub new_rx_pauses: u64,
    /// How many bytes of any job or protocol that port received during the watch.
    pub new_rx_bytes: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Address {
    pub card: Name,
    pub address: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    #[default]
    Running,
    /// The process was stopped in every sample.
    Stopped,
    /// One of the process's threads was in the same wait in every sample.
    Blocked,
    /// The process has ended, or has no QP any more.
    Left,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Process {
    /// The number by which this snapshot's QPs name the process.
    pub number: u32,
    pub pid: u64,
    pub name: String,
    pub manager: Name,
    /// The end of its job's id.
    pub job: String,
    pub state: ProcessState,
    pub signal: u64,
    pub exit_code: u64,
    /// When the process has ended, if that is known.
    pub ended_at: u64,
    /// Whether one of its threads was busy in every sample.
    pub spins: bool,
    /// What the process did during the watch, as runs of 5 ms ticks, such as `40i12w3s`. A tick is
    /// `s` if some QP was busy, or else `w` if some QP waited, or else `i`.
    pub timeline: String,
    /// For how long any of its QPs waited.
    pub waited_ms: u64,
    /// The process's job in full, for the views of this host.
    #[serde(skip)]
    pub named_job: Option<NamedJob>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stall {
    #[default]
    #[serde(rename = "")]
    None,
    NoAnswer,
    /// The peer has no receive posted.
    NoBuffer,
}

/// Defines [`QpRecord`] and [`Qp`], which have these fields in common.
macro_rules! qp_types {
    ($($(#[doc = $doc:literal])* $(#[serde($serde:meta)])? $field:ident: $type:ty,)*) => {
        /// A QP's line. A counter that is narrower than 64 bits stays at its greatest value.
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        #[serde(default)]
        pub struct QpRecord {
            pub card: Name,
            pub qpn: u32,
            pub process: u32,
            $($(#[doc = $doc])* $(#[serde($serde)])? pub $field: $type,)*
        }

        /// A [`QpRecord`] without its card and process, which `blame` knows by ids of its own.
        pub struct Qp {
            pub qpn: u32,
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        impl From<&QpRecord> for Qp {
            fn from(record: &QpRecord) -> Self {
                Self {
                    qpn: record.qpn,
                    $($field: record.$field,)*
                }
            }
        }
    };
}

qp_types! {
    addr: Name,
    peer: Name,
    peer_qpn: u32,
    udp_sport: u16,
    timeout: u8,
    retry_cnt: u8,
    /// The path MTU in bytes.
    mtu: u16,
    created_at: Time,
    /// When the QP moved to RTR.
    connected_at: Time,
    /// How many requests its owner has posted since then, modulo `posted_modulus`.
    posted: u16,
    /// A power of two up to [`GREATEST_MODULUS`]. It is 0 if the send queue cannot be read.
    posted_modulus: u16,
    /// A time since which its owner has posted nothing.
    quiet_since: Time,
    /// As `rdma` has it. A QP that is gone has no state and no PSNs.
    state: Word,
    sq_psn: u32,
    rq_psn: u32,
    /// The packets since its creation, with acknowledgements. Both are 0 if they are not known.
    tx_packets: u64,
    rx_packets: u64,
    #[serde(deserialize_with = "read_capped")]
    timeouts: u16,
    /// How far the PSNs and the counters rose from the first sample to the last.
    sent: u32,
    received: u32,
    #[serde(deserialize_with = "read_capped")]
    new_rx_packets: u32,
    #[serde(deserialize_with = "read_capped")]
    new_timeouts: u16,
    #[serde(deserialize_with = "read_capped")]
    new_rx_rnr_naks: u16,
    #[serde(deserialize_with = "read_capped")]
    new_tx_sequence_naks: u16,
    stall: Stall,
    /// Why and when it failed, and when it was destroyed.
    cause: Word,
    failed_at: Time,
    failed_without_link: bool,
    ended_at: Time,
}

// 1,024 hosts of 2,048 QPs must fit in 300 MiB, together with their verdict.
const _: () = assert!(size_of::<Qp>() <= 104);

impl Qp {
    pub fn is_running(&self) -> bool {
        is_running(self.state.as_str()) && self.cause.is_empty()
    }
}

/// A running QP of another user or job, of which nothing more is said.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Foreign {
    pub card: Name,
    pub qpn: u32,
    pub peer_qpn: u32,
}

/// QPs of a process that are in INIT and have no peer, as after a move to RTR that has failed.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Unconnected {
    pub card: Name,
    pub process: u32,
    pub qps: u64,
}

/// What a listed QP did during the watch. A request of at most 512 bytes is an *announcement*, and a
/// longer one is *data*.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Progress {
    pub card: Name,
    pub qpn: u32,
    /// An estimate of the bytes of the requests that it posted.
    pub bytes: u64,
    /// For how long it had data posted and not completed.
    #[serde(deserialize_with = "read_capped")]
    pub busy_ms: u32,
    /// For how long it had announcements out that no data had answered.
    #[serde(deserialize_with = "read_capped")]
    pub waited_ms: u32,
    /// How far the counters with the meanings `rx_ecn_marks` and `rx_cnps` rose.
    #[serde(deserialize_with = "read_capped")]
    pub ecn_marks: u32,
    #[serde(deserialize_with = "read_capped")]
    pub cnps: u32,
}

/// The last line. It checks the others' bodies, each of which is a kind, a space and an object.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct End {
    /// The CRC-32 of all bodies in a row.
    pub crc: u32,
    /// The sum of the different CRC-32s of the single bodies, which no order of the lines changes.
    /// 0.3.0 does not write it.
    pub sum: u64,
}
