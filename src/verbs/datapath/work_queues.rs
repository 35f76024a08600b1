// SPDX-License-Identifier: GPL-2.0

//! The part of a kernel QP that its CQs need too.

use kernel::prelude::*;

use super::{
    recv::RecvQueue,
    send::SendQueue, //
};
use crate::{
    os::IrqLock,
    rdma::event::QpEvents, //
};

#[pin_data]
pub(super) struct WorkQueues {
    pub(super) events: QpEvents,
    #[pin]
    pub(super) sq: IrqLock<SendQueue>,
    #[pin]
    pub(super) rq: IrqLock<RecvQueue>,
}
