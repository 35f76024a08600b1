// SPDX-License-Identifier: GPL-2.0

//! Flushes the QPs of processes after a reset, or a program that only polls would wait for ever.
//! The flush runs in rounds, and [`super::user_ring`] says why one may not be enough.
//!
//! When the provider destroys a QP, it removes that QP's entries from the CQ. It would take a later
//! entry for one of the next QP with that number. So a round finds QPs only in the handler table,
//! which a QP has left when its destroy returns.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    time::Delta, //
};

use super::lif::Lif;
use crate::{
    fw::{
        cqe::CqeType,
        eqe::EqeEvent, //
    },
    os::{
        Work,
        WorkHandler, //
    },
};

/// How long a process has to poll what one round has written.
const PERIOD: Delta = Delta::from_millis(100);

#[pin_data]
pub(super) struct Flusher {
    /// The mutex is held during a round.
    #[pin]
    lif: Mutex<Arc<Lif>>,
}

impl Flusher {
    pub(super) fn new(lif: Arc<Lif>) -> impl PinInit<Self> {
        pin_init!(Self {
            lif <- new_mutex!(lif),
        })
    }
}

/// Runs one round, and returns whether another is needed.
fn run_round(lif: &Lif) -> bool {
    lif.qp_handlers
        .for_each_of_a_process(|qp_num, _, [send, recv]| {
            send.offer(CqeType::SendNpg, qp_num);
            recv.offer(CqeType::Recv, qp_num);
        });
    let mut needs_round = false;
    lif.cq_handlers
        .for_each_of_a_process(|_, handler, [ring, _]| {
            let end = ring.end_round();
            if end.notifies {
                handler.event(EqeEvent::CqNotify);
            }
            needs_round |= end.needs_round;
        });
    needs_round
}

impl Work<Flusher> {
    /// Runs the first round, for a card that has confirmed its reset and is not started. May sleep.
    pub(super) fn begin(&self) {
        let lif = self.lif.lock();
        lif.cq_handlers
            .for_each_of_a_process(|_, _, [ring, _]| ring.take_over());
        if run_round(&lif) {
            self.schedule(PERIOD);
        }
    }
}

impl WorkHandler for Flusher {
    fn run(self: &Work<Self>) -> Option<Delta> {
        run_round(&self.lif.lock()).then_some(PERIOD)
    }
}
