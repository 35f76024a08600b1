// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 on the wire. Knows nothing of the card.

pub(crate) mod frame;
pub(crate) mod packet;
