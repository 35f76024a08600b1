// SPDX-License-Identifier: GPL-2.0

//! QUERY_QP for listings and the monitor of failures. Unlike a verb's query, it never stops the
//! card.

use core::time::Duration;

use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        Arc,
        SpinLock, //
    },
};

use super::{
    background::QUERIES,
    qp::{
        QpAnswer,
        QpQuery, //
    },
    Admission,
    Buffer,
    Card,
    BATCH, //
};
use crate::{
    fw::qp::State,
    os, //
};

/// After this many timeouts in a row, no query is sent for [`PAUSE`].
const MISSES: u32 = 2;
const PAUSE: Duration = Duration::from_secs(1);

/// The index of a background command, and the memory that the card writes its answer to.
struct Slot {
    index: usize,
    /// Allocated at the slot's first use.
    buffer: Option<Buffer>,
}

impl Slot {
    fn submit(&mut self, card: &Card, query: &QpQuery) -> Result {
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            empty => empty.insert(Buffer::new(card.parent(), QpQuery::ANSWER_SIZE)?),
        };
        card.submit_background(self.index, &query.command(buffer, false)?, buffer)
    }

    fn answer(&self, card: &Card) -> Result<QpAnswer> {
        card.await_background(self.index)?;
        QpQuery::answer(self.buffer.as_ref().ok_or(EINVAL)?)
    }
}

/// The queries of one card. Every method may sleep.
#[pin_data]
pub(crate) struct Queries {
    card: Arc<Card>,
    /// There is one slot for each permit, so a thread with a permit always finds a slot.
    #[pin]
    admission: Admission,
    #[pin]
    free: SpinLock<KVec<Slot>>,
    /// How many waits in a row have timed out, and when the last one ended.
    #[pin]
    misses: SpinLock<(u32, Duration)>,
}

impl Queries {
    /// Returns the queries of `card`. Fails only for lack of memory.
    pub(crate) fn new(card: Arc<Card>) -> Result<Arc<Self>> {
        let mut free = KVec::with_capacity(QUERIES.len(), GFP_KERNEL)?;
        for index in QUERIES {
            let buffer = None;
            free.push(Slot { index, buffer }, GFP_KERNEL)?;
        }
        let queries = pin_init!(Self {
            card,
            admission <- Admission::new(),
            free <- new_spinlock!(free),
            misses <- new_spinlock!((0, Duration::ZERO)),
        });
        Arc::pin_init(queries, GFP_KERNEL)
    }

    /// Queries several QPs at once, and calls `answered` with each QP's number and answer. A QP is
    /// left out if the firmware refuses its query or does not answer in time.
    pub(crate) fn ask(&self, mut qps: &[QpQuery], mut answered: impl FnMut(u32, QpAnswer)) {
        while !qps.is_empty() {
            // Only a killable wait can fail.
            let _ = self.admission.with_permits(false, qps.len(), |permits| {
                let (now, later) = qps.split_at(permits);
                qps = later;
                let (misses, last_miss) = *self.misses.lock();
                if misses < MISSES || os::monotonic() >= last_miss + PAUSE {
                    self.ask_together(now, &mut answered);
                }
                Ok(())
            });
        }
    }

    fn ask_together(&self, qps: &[QpQuery], answered: &mut impl FnMut(u32, QpAnswer)) {
        let mut sent = [const { None }; BATCH];
        for (query, sent) in qps.iter().zip(&mut sent) {
            let slot = self.free.lock().pop();
            *sent = slot.map(|mut slot| (slot.submit(&self.card, query), slot));
        }
        self.card.ring_background();

        let mut is_silent = true;
        for (query, (submitted, slot)) in qps.iter().zip(sent.into_iter().flatten()) {
            let answer = submitted.and_then(|()| slot.answer(&self.card));
            is_silent &= matches!(answer, Err(ETIMEDOUT));
            if let Ok(answer) = answer {
                answered(query.qp_num(), answer);
            }
            // The list has room for every slot.
            let _ = self.free.lock().push_within_capacity(slot);
        }
        let (misses, last_miss) = &mut *self.misses.lock();
        if is_silent {
            *misses = misses.saturating_add(1);
            *last_miss = os::monotonic();
        } else {
            *misses = 0;
        }
    }

    /// Asks about one QP.
    pub(crate) fn ask_one(&self, qp: QpQuery) -> Option<QpAnswer> {
        let mut found = None;
        self.ask(&[qp], |_, answer| found = Some(answer));
        found
    }

    /// Returns whether the card has a QP in ERR or SQE, or `None` if the query fails.
    pub(crate) fn has_failed(&self, qp: QpQuery) -> Option<bool> {
        let (_, rq) = self.ask_one(qp)?;
        let state = State::from_raw(rq.state_pmtu >> 4);
        Some(matches!(state, Some(State::Err | State::Sqe)))
    }
}
