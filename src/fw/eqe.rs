// SPDX-License-Identifier: GPL-2.0

//! Entries of an event queue.

use super::be;

codes! {
    /// What happened: the code in the high four bits, the kind of queue in bits 1 to 3.
    ///
    /// C: `enum ionic_v1_eqe_evt_bits`.
    EqeEvent {
        /// C: `IONIC_V1_EQE_CQ_NOTIFY << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_CQ << IONIC_V1_EQE_TYPE_SHIFT`.
        CqNotify = 0x00,
        /// C: `IONIC_V1_EQE_CQ_ERR << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_CQ << IONIC_V1_EQE_TYPE_SHIFT`.
        CqErr = 0x80,
        /// C: `IONIC_V1_EQE_SQ_DRAIN << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        SqDrain = 0x12,
        /// C: `IONIC_V1_EQE_QP_COMM_EST << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        QpCommEst = 0x22,
        /// C: `IONIC_V1_EQE_QP_LAST_WQE << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        QpLastWqe = 0x32,
        /// C: `IONIC_V1_EQE_QP_ERR << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        QpErr = 0x82,
        /// C: `IONIC_V1_EQE_QP_ERR_REQUEST << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        QpErrRequest = 0x92,
        /// C: `IONIC_V1_EQE_QP_ERR_ACCESS << IONIC_V1_EQE_CODE_SHIFT | IONIC_V1_EQE_TYPE_QP << IONIC_V1_EQE_TYPE_SHIFT`.
        QpErrAccess = 0xa2,
    }
}

layout! {
    /// An event. Bit 0 is the colour, which is set on the ring's first lap.
    ///
    /// C: `struct ionic_v1_eqe`.
    Eqe[4] {
        /// C: `evt`.
        evt: be::U32,
    }
}

impl Eqe {
    /// C: `IONIC_V1_EQE_COLOR`.
    const COLOR: u32 = 1;
    /// C: `IONIC_V1_EQE_QID_SHIFT`.
    const QID_SHIFT: u32 = 8;

    /// An entry as the card writes it.
    #[cfg_attr(
        target_os = "none",
        expect(dead_code, reason = "only the model uses it")
    )]
    pub(crate) fn new(event: EqeEvent, queue_id: u32, color: bool) -> Self {
        Self {
            evt: (queue_id << Self::QID_SHIFT | event as u32 | u32::from(color)).into(),
        }
    }

    /// Returns the event, unless it is unknown.
    pub(crate) fn event(&self) -> Option<EqeEvent> {
        EqeEvent::from_raw((self.evt.get() & !Self::COLOR) as u8)
    }

    /// Returns the CQ or QP that the event is about.
    pub(crate) fn qid(&self) -> u32 {
        self.evt.get() >> Self::QID_SHIFT
    }
}
