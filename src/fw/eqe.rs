// SPDX-License-Identifier: GPL-2.0

//! Entries of an event queue.

use super::be;

codes! {
    /// What happened: the code in the high four bits, the kind of queue in bits 1 to 3.
    Event {
        CqNotify = 0x00,
        CqError = 0x80,
        SqDrained = 0x12,
        QpEstablished = 0x22,
        QpLastWqe = 0x32,
        QpFatal = 0x82,
        QpRequestError = 0x92,
        QpAccessError = 0xa2,
    }
}

layout! {
    /// An event. Bit 0 is the colour, which is set on the ring's first lap.
    Eqe[4] {
        word: be::U32,
    }
}

impl Eqe {
    /// An entry as the card writes it.
    pub(crate) fn new(event: Event, queue_id: u32, color: bool) -> Self {
        Self {
            word: (queue_id << 8 | event as u32 | u32::from(color)).into(),
        }
    }

    /// The event, unless it is unknown.
    pub(crate) fn event(&self) -> Option<Event> {
        Event::from_raw(self.word.get() & 0xfe)
    }

    /// The CQ or QP that the event is about.
    pub(crate) fn queue_id(&self) -> u32 {
        self.word.get() >> 8
    }
}
