// SPDX-License-Identifier: GPL-2.0

//! What `rdma resource show qp` says of a QP. Any user can ask, so a listing never stops the card.
//!
//! The core lists one QP after another, and each needs two commands. So once a process has listed
//! two QPs in a row, the driver *reads ahead*: it sends the commands for the next few QPs together.
//! It does so for one process at a time.

use core::time::Duration;

use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        Arc,
        SpinLock,
        SpinLockGuard, //
    },
};

use super::qp_attr;
use crate::{
    hw::{
        self,
        Batch,
        QpAnswer,
        Queries,
        BATCH, //
    },
    os,
    rdma::{
        ah::Address,
        qp_attr::QpStatus,
        restrack::DriverAttrs, //
    },
    stats::{
        Meaning,
        Stats, //
    },
};

/// A listing that makes no progress for this long is over, and its prefetched answers are not used.
const LIFESPAN: Duration = Duration::from_millis(40);

/// The most counters in a QP's entry. It has fewer if its netlink message has no room for them.
const LISTED_COUNTERS: usize = 32;
/// The sums by meaning that show a stall or congestion. Only root can read the counters' meanings in debugfs.
const LISTED_SUMS: [(&CStr, Meaning); 7] = [
    (c"sum_tx_packets", Meaning::TxPackets),
    (c"sum_rx_packets", Meaning::RxPackets),
    (c"sum_timeouts", Meaning::Timeouts),
    (c"sum_rx_rnr_naks", Meaning::RxRnrNaks),
    (c"sum_tx_sequence_naks", Meaning::TxSequenceNaks),
    (c"sum_rx_ecn_marks", Meaning::RxEcnMarks),
    (c"sum_rx_cnps", Meaning::RxCnps),
];

/// A QP that the card was asked about before the listing came to it.
struct Prefetch {
    qp_num: u32,
    /// `None` until the card has answered.
    answer: Option<QpAnswer>,
}

/// How far the listing of one process has got.
#[derive(Default)]
struct Listing {
    pid: i32,
    /// The number of the last QP that the process has listed.
    last: u32,
    /// When the listing counts as over, unless it makes progress first.
    expires: Duration,
    /// The prefetched QPs that have not changed since. The vector has room for a batch.
    ahead: KVec<Prefetch>,
}

impl Listing {
    fn is_over(&self) -> bool {
        os::monotonic() > self.expires
    }

    fn renew(&mut self) {
        self.expires = os::monotonic() + LIFESPAN;
    }

    /// Returns whether the current process continues this listing if it comes to `qp_num`.
    fn leads_to(&self, qp_num: u32) -> bool {
        self.pid == os::current_process() && self.last < qp_num && !self.is_over()
    }

    /// Replaces the prefetched QPs with a batch that has no answers yet.
    fn expect(&mut self, qp_nums: &Batch<u32>) {
        self.ahead.clear();
        for &qp_num in qp_nums.iter() {
            let answer = None;
            // The vector has room for a batch.
            let _ = self.ahead.push_within_capacity(Prefetch { qp_num, answer });
        }
        self.renew();
    }

    /// Keeps the answer about a QP, unless the QP has changed since the card was asked.
    fn store(&mut self, qp_num: u32, answer: QpAnswer) {
        if let Some(prefetch) = self.ahead.iter_mut().find(|it| it.qp_num == qp_num) {
            prefetch.answer = Some(answer);
        }
        self.renew();
    }
}

/// The listings of one device's QPs. Every method may sleep.
pub(super) struct Listings {
    queries: Arc<Queries>,
    stats: Arc<Stats>,
    /// The one listing for which the driver reads ahead.
    listing: Pin<KBox<SpinLock<Listing>>>,
}

impl Listings {
    pub(super) fn new(queries: Arc<Queries>, stats: Arc<Stats>) -> Result<Self> {
        let listing = Listing {
            ahead: KVec::with_capacity(BATCH, GFP_KERNEL)?,
            ..Default::default()
        };
        Ok(Self {
            queries,
            stats,
            listing: KBox::pin_init(new_spinlock!(listing), GFP_KERNEL)?,
        })
    }

    /// Returns the answer about a QP, if it was prefetched for the current process.
    fn answer_ahead(&self, qp_num: u32) -> Option<QpAnswer> {
        let listing = self.listing.lock();
        if !listing.leads_to(qp_num) {
            return None;
        }
        listing.ahead.iter().find(|it| it.qp_num == qp_num)?.answer
    }

    /// Drops the answer about a QP that was just created or modified, even an answer yet to come.
    pub(super) fn forget(&self, qp_num: u32) {
        self.listing.lock().ahead.retain(|it| it.qp_num != qp_num);
    }

    /// Returns what the card says of a QP, if it answers with a state that exists.
    pub(super) fn query(&self, qp: &hw::Qp) -> Option<QpStatus> {
        let ahead = self.answer_ahead(qp.qp_num());
        let (sq, rq) = ahead.or_else(|| self.queries.ask_one(qp.query_handle()))?;
        qp_attr::report(&sq, &rq, qp.connection().ah_attr).ok()
    }

    /// Writes a QP's connection, and those of its counters that are not 0.
    pub(super) fn describe(&self, qp: &hw::Qp, attrs: &mut DriverAttrs) -> Result {
        let qp_num = qp.qp_num();
        let connection = qp.connection();
        attrs.put_pid()?;
        if let Some(attr) = connection.ah_attr {
            attrs.put_text(c"addr", fmt!("{}", Address(Some(attr.sgid))))?;
            attrs.put_text(c"peer", fmt!("{}", Address(Some(attr.dgid))))?;
            attrs.put_u64(c"traffic_class", attr.traffic_class.into())?;
            attrs.put_u64(c"timeout", connection.timeout.into())?;
            attrs.put_u64(c"retry_cnt", connection.retry_cnt.into())?;
            attrs.put_u64(c"rnr_retry", connection.rnr_retry.into())?;
            attrs.put_u64(c"udp_sport", connection.udp_sport(qp_num).into())?;
        }

        if self.answer_ahead(qp_num).is_none() {
            self.stats.refresh_qps(&[qp_num]);
        }
        let totals = self.stats.qp_totals(qp_num)?;
        let counters = self.stats.qp_columns().iter().zip(totals.iter());
        for (key, meaning) in LISTED_SUMS {
            let parts = counters.clone().filter(|it| it.0.meaning == Some(meaning));
            let sum = parts.fold(0, |sum, (_, &total)| total.saturating_add(sum));
            attrs.put_unless_zero(key, sum)?;
        }
        attrs.put_unless_zero(c"timed_out", self.stats.qp_has_timed_out(qp_num).into())?;
        for (column, &total) in counters.filter(|it| *it.1 != 0).take(LISTED_COUNTERS) {
            if attrs.has_room() {
                attrs.put_u64(column.name.as_c_str(), total)?;
            }
        }
        Ok(())
    }

    /// Notes that the current process has listed a QP. Returns whether to read ahead for it now.
    pub(super) fn advance(&self, qp_num: u32) -> bool {
        let pid = os::current_process();
        let mut listing = self.listing.lock();
        let continues = listing.leads_to(qp_num);
        if !continues {
            if listing.pid != pid && !listing.is_over() {
                return false;
            }
            listing.pid = pid;
            listing.ahead.clear();
        }
        listing.last = qp_num;
        listing.renew();
        continues && listing.ahead.iter().all(|it| it.qp_num <= qp_num)
    }

    /// Locks the listing, unless another process has taken it over.
    fn lock_own(&self) -> Option<SpinLockGuard<'_, Listing>> {
        Some(self.listing.lock()).filter(|it| it.pid == os::current_process())
    }

    /// Asks the card for all that the current process's listing needs of `qps`.
    pub(super) fn read_ahead(&self, qps: &Batch<&hw::Qp>) {
        let qp_nums = qps.map(hw::Qp::qp_num);
        if let Some(mut listing) = self.lock_own() {
            listing.expect(&qp_nums);
        }
        let handles = qps.map(hw::Qp::query_handle);
        self.queries.ask(&handles, |qp_num, answer| {
            if let Some(mut listing) = self.lock_own() {
                listing.store(qp_num, answer);
            }
        });
        self.stats.refresh_qps(&qp_nums);
        // The wait for the counters must not make the answers expire.
        if let Some(mut listing) = self.lock_own() {
            listing.renew();
        }
    }
}
