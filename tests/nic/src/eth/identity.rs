// SPDX-License-Identifier: GPL-2.0

//! What the card says of itself. Comments name the fields as `ionic_if.h` does.

use super::layout::{queue_type, Block};
use crate::asic::{Asic, CLOCK_MASK};
use crate::pci::DOORBELL_PAGES;
use crate::{cmb, interrupts, port};

/// The size of the data area of device commands.
pub(crate) const SIZE: usize = 1912;
pub(crate) const SPEED_MBPS: u32 = 100_000;
/// 4 KiB, 2 MiB and 1 GiB.
const PAGE_SIZES: u64 = 0x4020_1000;

pub(super) fn device(asic: &Asic) -> Block {
    const DISCOVER_CMB: u64 = 1 << 1;
    Block::new(SIZE)
        .bytes(0, &[1]) // version
        .bytes(4, &[1]) // nports
        .u32(8, 1) // nlifs
        .u32(12, interrupts::VECTORS as u32) // nintrs
        .u32(16, DOORBELL_PAGES) // ndbpgs_per_lif
        .u32(20, 1) // intr_coal_mult
        .u32(24, 3) // intr_coal_div
        .u64(32, CLOCK_MASK) // hwstamp_mask
        .u32(40, 1) // hwstamp_mult
        .u64(48, if asic.cmb.is_some() { DISCOVER_CMB } else { 0 }) // capabilities
}

pub(super) fn port() -> Block {
    Block::new(SIZE)
        .bytes(0, &[1, 1, 4]) // version, type, num_lanes
        .u32(4, 64) // min_frame_size
        .u32(8, port::MAX_FRAME as u32) // max_frame_size
        .u32(20, SPEED_MBPS) // speeds
}

/// The features of the Ethernet side. It has no offloads.
pub(super) fn features(asic: &Asic) -> u64 {
    const RDMA_TIMESTAMP: u64 = 1 << 21;
    u64::from(asic.identity.clock) * RDMA_TIMESTAMP
}

pub(super) fn lif(asic: &Asic) -> Block {
    const ETHERNET_AND_RDMA: u64 = 0b11;
    let mut block = Block::new(SIZE)
        .u64(0, ETHERNET_AND_RDMA) // capabilities
        .bytes(8, &[1]) // version
        .u32(12, 32) // max_ucast_filters
        .u32(16, 32) // max_mcast_filters
        .u16(20, 128) // rss_ind_tbl_sz
        .u32(22, 64) // min_frame_size
        .u32(26, port::MAX_FRAME as u32) // max_frame_size
        .u32(156, 1500) // config.mtu
        .bytes(160, &asic.port.factory_mac) // config.mac
        .u64(168, features(asic)); // config.features
    for kind in queue_type::ADMIN..=queue_type::TX {
        block = block.u32(176 + 4 * usize::from(kind), 1); // config.queue_count
    }
    block.bytes(392, &rdma(asic).0)
}

fn rdma(asic: &Asic) -> Block {
    const QP_OPCODES: u8 = 11;
    let card = &asic.identity;
    let mut block = Block::new(94)
        .bytes(
            0,
            &[
                card.version,
                QP_OPCODES,
                card.admin_opcodes,
                card.minor_version,
            ],
        )
        .u32(4, card.page_table_entries) // npts_per_lif
        .u32(8, card.mr_count)
        .u32(12, card.ah_count)
        .bytes(16, &[card.max_stride, 6, 3, 6, 5]) // and cl_, pte_, rrq_ and rsq_stride
        .bytes(22, &[card.udma_shift])
        .u32(88, card.eq_base) // eq_qtype.qid_base
        .u16(92, card.stats_type);
    if (card.version, card.minor_version) >= (2, 1) {
        block = block.u64(24, PAGE_SIZES); // page_size_cap
    }
    let queues = [
        (queue_type::RDMA_ADMIN, card.aq_count),
        (queue_type::RDMA_SEND, card.qp_count),
        (queue_type::RDMA_RECEIVE, card.qp_count),
        (queue_type::RDMA_COMPLETION, card.cq_count),
        (queue_type::RDMA_EVENT, card.eq_count),
    ];
    for (at, (kind, count)) in (32..).step_by(12).zip(queues) {
        block = block.bytes(at, &[kind]).u32(at + 4, count);
    }

    let mut random = fastrand::Rng::with_seed(card.seed);
    for _ in 0..card.identity_garbage {
        let at = random.usize(..block.0.len());
        block.0[at] = random.u8(..);
    }
    block
}

pub(super) fn queue(asic: &Asic, kind: u8) -> Block {
    const EXPRESS_DOORBELLS: u64 = 1 << 10;
    let express =
        asic.identity.express_doorbells && matches!(kind, queue_type::RX | queue_type::TX);
    Block::new(SIZE)
        .bytes(1, &[1]) // supported: version 0 alone
        .u64(8, if express { EXPRESS_DOORBELLS } else { 0 }) // features
}

pub(super) fn cmb_regions(asic: &Asic) -> Block {
    const UNITS: u32 = (cmb::SIZE >> 16) as u32;
    let regions = 1 + u32::from(asic.identity.express_doorbells) * cmb::EXPRESS_WINDOWS as u32;
    (0..regions).fold(Block::new(SIZE).u32(0, regions), |block, region| {
        let at = 8 + 16 * region as usize;
        block
            .bytes(at, &[4, region as u8]) // bar_num, cmb_type
            .u32(at + 8, region * UNITS) // offset
            .u32(at + 12, UNITS) // length
    })
}
