// SPDX-License-Identifier: GPL-2.0

//! What a counter can mean, whatever the firmware calls it. The host tests build this file too.

/// What a counter counts. `Tx` is what this end has sent, and `Rx` what it has received.
///
/// If several counters of a table have one meaning, each counts a part, and their sum is the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// Unicast bytes, or all bytes if the table does not tell them apart.
    TxBytes,
    /// Unicast packets, acknowledgements included.
    TxPackets,
    /// Multicast bytes.
    TxMulticastBytes,
    /// Multicast packets.
    TxMulticastPackets,
    /// Unicast bytes, or all bytes if the table does not tell them apart.
    RxBytes,
    /// Unicast packets, acknowledgements included.
    RxPackets,
    /// Multicast bytes.
    RxMulticastBytes,
    /// Multicast packets.
    RxMulticastPackets,
    /// Other ordinary work, such as messages or doorbells.
    Activity,

    /// Congestion notifications: the peer's packets met congestion.
    TxCnps,
    /// Congestion notifications: this end's packets met congestion.
    RxCnps,
    /// Packets that arrived with a congestion mark.
    RxEcnMarks,
    /// This end had no receive posted.
    TxRnrNaks,
    /// The peer had no receive posted.
    RxRnrNaks,
    /// Packets that found no posted receive. On a connection, each also gets an RNR NAK.
    OutOfBuffer,

    /// Packets that were sent again, after a loss or an RNR NAK.
    Retransmissions,
    /// Expiries of the acknowledgement timer.
    Timeouts,
    /// A request of the peer was lost.
    TxSequenceNaks,
    /// A request of this end was lost.
    RxSequenceNaks,
    /// Responses which show that an earlier one was lost.
    ImpliedNaks,
    /// Requests ahead of the expected one. All requests after one gap share a NAK.
    OutOfSequence,
    /// Requests that had already arrived.
    DuplicateRequests,
    /// Packets that were discarded for their length.
    OversizeDrops,
    /// Packets that were discarded for another reason.
    OtherDrops,

    /// Completions with an error on the send queue, flushes apart.
    RequesterErrors,
    /// Completions with an error on the receive queue, flushes apart.
    ResponderErrors,
    /// Flush completions on the send queue.
    RequesterFlushes,
    /// Flush completions on the receive queue.
    ResponderFlushes,

    // Each of the next events moves the requester's QP to an error state.
    /// Retries ran out, after timeouts or after RNR NAKs.
    RetriesExceeded,
    /// The peer refused a key or an address.
    RxAccessNaks,
    /// The peer refused a request as invalid.
    RxInvalidRequestNaks,
    /// The peer could not carry out a request.
    RxOperationNaks,
    /// A request had a bad local key.
    LocalAccessErrors,
    /// A request did not suit the QP.
    LocalOperationErrors,
    /// A bind, a registration or an invalidation failed.
    MemoryManagementErrors,
    /// A request had a bad list or length.
    BadScatterLists,

    // Each of the next events moves the responder's QP to an error state.
    /// This end refused a key or an address.
    TxAccessNaks,
    /// This end refused a request as invalid.
    TxInvalidRequestNaks,
    /// This end could not carry out a request.
    TxOperationNaks,
    /// A message did not fit its receive.
    ShortReceiveBuffers,

    /// Other errors, or a second count of events that another meaning has.
    OtherTrouble,
    /// A level that can fall. Nothing may sum it.
    Gauge,
}

impl Meaning {
    /// Returns whether a count above 0 is worth a place in the report of a failure.
    pub(crate) fn is_trouble(self) -> bool {
        !matches!(
            self,
            Self::TxBytes
                | Self::TxPackets
                | Self::TxMulticastBytes
                | Self::TxMulticastPackets
                | Self::RxBytes
                | Self::RxPackets
                | Self::RxMulticastBytes
                | Self::RxMulticastPackets
                | Self::Activity
                | Self::Gauge
        )
    }

    /// Returns the meaning's word in the debugfs files. The meanings of one word count distinct
    /// events, except for `other`.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::TxBytes | Self::TxMulticastBytes => "tx_bytes",
            Self::TxPackets | Self::TxMulticastPackets => "tx_packets",
            Self::RxBytes | Self::RxMulticastBytes => "rx_bytes",
            Self::RxPackets | Self::RxMulticastPackets => "rx_packets",
            Self::TxCnps => "tx_cnps",
            Self::RxCnps => "rx_cnps",
            Self::RxEcnMarks => "rx_ecn_marks",
            Self::TxRnrNaks => "tx_rnr_naks",
            Self::RxRnrNaks => "rx_rnr_naks",
            Self::Retransmissions => "retransmissions",
            Self::Timeouts => "timeouts",
            Self::TxSequenceNaks => "tx_sequence_naks",
            Self::RxSequenceNaks | Self::ImpliedNaks => "rx_sequence_naks",
            Self::OversizeDrops | Self::OtherDrops => "rx_drops",
            Self::RequesterErrors | Self::ResponderErrors => "errors",
            Self::Gauge => "gauge",
            _ => "other",
        }
    }
}
