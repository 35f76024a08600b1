// SPDX-License-Identifier: GPL-2.0

//! The arithmetic in `src/fw`. The layouts themselves are proved by the C driver on the model.

use std::collections::BTreeSet;

use zerocopy::{FromBytes, FromZeros};

use super::for_seeds;
use crate::fw::{
    cqe::Cqe,
    header::{CsumProfile, HeaderTemplate, Path},
    identity::{Identity, Invalid, MAX_UDMAS},
    wqe::Format,
};

fn identity() -> Identity {
    let mut identity = Identity::new_zeroed();
    identity.version = 2;
    identity.max_stride = 9;
    identity.udma_shift = 3;
    identity.nmrs_per_lif = 64.into();
    identity.nahs_per_lif = 64.into();
    for queues in [
        &mut identity.aq_qtype,
        &mut identity.eq_qtype,
        &mut identity.sq_qtype,
        &mut identity.cq_qtype,
    ] {
        queues.qid_count = 64.into();
    }
    identity
}

fn qp_ids(identity: &Identity, udma: usize) -> Vec<u32> {
    let ids = identity.check().unwrap().qps;
    (0..ids.per_udma()).map(|nth| ids.id(udma, nth)).collect()
}

#[test]
fn engines_take_turns_in_groups() {
    let mut identity = identity();
    identity.udma_shift = 1;
    identity.sq_qtype.qid_count = 10.into();
    assert_eq!(qp_ids(&identity, 0), [0, 1, 4, 5]);
    assert_eq!(qp_ids(&identity, 1), [2, 3, 6, 7]);
}

#[test]
fn engine_bit_zero_stands_for_one_engine() {
    let mut identity = identity();
    identity.udma_shift = 0;
    identity.sq_qtype.qid_count = 8.into();
    assert_eq!(qp_ids(&identity, 0), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(identity.check().unwrap().qps.udma_count(), 1);
}

#[test]
fn a_bad_identity_names_its_field() {
    let refusal = |spoil: fn(&mut Identity)| {
        let mut identity = identity();
        spoil(&mut identity);
        let Invalid { field, value } = identity.check().unwrap_err();
        (field, value)
    };
    assert_eq!(refusal(|id| id.version = 3), ("version", 3));
    assert_eq!(refusal(|id| id.max_stride = 5), ("max_stride", 5));
    assert_eq!(refusal(|id| id.minor_version = 1), ("page_size_cap", 0));
    assert_eq!(refusal(|id| id.udma_shift = 6), ("udma_shift", 6));
    assert_eq!(refusal(|id| id.udma_shift = 255), ("udma_shift", 255));
    assert_eq!(
        refusal(|id| id.aq_qtype.qid_count = 0.into()),
        ("aq_qtype.qid_count", 0)
    );
    assert_eq!(
        refusal(|id| id.sq_qtype.qid_base = 8.into()),
        ("sq_qtype.qid_base", 8)
    );
}

#[test]
fn ids_are_distinct_and_within_the_firmware_s_range() {
    for_seeds(300, |rng| {
        let mut identity = identity();
        identity.udma_shift = rng.u8(0..5);
        identity.cq_qtype.qid_count = rng.u32(64..2000).into();
        identity.cq_qtype.qid_base = rng.choice([0, 4096, Cqe::NO_QID - 100]).unwrap().into();
        let ids = identity.check().unwrap().cqs;
        let all: BTreeSet<u32> = (0..ids.udma_count())
            .flat_map(|udma| (0..ids.per_udma()).map(move |nth| ids.id(udma, nth)))
            .collect();
        let base = identity.cq_qtype.qid_base.get();
        let range = base..Cqe::NO_QID.min(base + identity.cq_qtype.qid_count.get());
        assert_eq!(ids.udma_count() == MAX_UDMAS, identity.udma_shift != 0);
        assert_eq!(all.len(), ids.udma_count() * ids.per_udma() as usize);
        assert!(all.iter().all(|id| range.contains(id)));
    });
}

#[test]
fn a_slot_is_the_smallest_that_fits() {
    let slot = |sges, inline| {
        let format = Format::fitting(sges, inline);
        (
            1 << format.stride_log2,
            format.max_sge(),
            format.max_inline(),
        )
    };
    assert_eq!(slot(0, 0), (64, 2, 32));
    assert_eq!(slot(2, 32), (64, 2, 32));
    assert_eq!(slot(1, 33), (128, 2, 96));
    assert_eq!(slot(3, 0), (128, 4, 96));
    assert_eq!(slot(5, 0), (256, 8, 224));
    assert_eq!(slot(8, 480), (512, 8, 480));
}

#[test]
fn an_express_doorbell_takes_the_end_of_the_slot() {
    let format = Format {
        stride_log2: 6,
        spec: 2,
        expdb: true,
    };
    assert_eq!((format.max_sge(), format.max_inline()), (1, 24));
    // A process can name any combination.
    let format = Format { spec: 8, ..format };
    assert_eq!(format.max_sge(), 0);
}

#[test]
fn a_cancelled_completion_keeps_its_colour() {
    let mut bytes = [0; 32];
    bytes[28..].copy_from_slice(&[0x00, 0x12, 0x34, 0x41]);
    let mut entry = Cqe::read_from_bytes(&bytes).unwrap();
    assert_eq!(entry.qid(), 0x1234);
    entry.cancel();
    assert_eq!(entry.qid_type_flags.to_bytes(), [0xff, 0xff, 0xff, 0x41]);
}

fn path() -> Path {
    Path {
        smac: [2, 0, 0, 0, 0, 1],
        dmac: [2, 0, 0, 0, 0, 2],
        vlan_tag: None,
        ipv4: true,
        saddr: std::net::Ipv4Addr::new(192, 0, 2, 1)
            .to_ipv6_mapped()
            .octets(),
        daddr: std::net::Ipv4Addr::new(192, 0, 2, 2)
            .to_ipv6_mapped()
            .octets(),
        traffic_class: 0x6a,
        flow_label: 0xfff1_2345,
        hop_limit: 64,
        udp_sport: 0xc123,
    }
}

#[test]
fn an_ipv4_template() {
    let template = HeaderTemplate::new(&path());
    let expected: [&[u8]; 4] = [
        &[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x08, 0x00],
        &[0x45, 0x6a, 0xff, 0xff, 0, 0, 0x40, 0, 64, 17, 0, 0],
        &[192, 0, 2, 1, 192, 0, 2, 2],
        &[0xc1, 0x23, 0x12, 0xb7, 0, 32, 0, 0],
    ];
    assert_eq!(template.bytes(), expected.concat());
    assert_eq!(template.profile(), CsumProfile::Ipv4);
}

#[test]
fn a_flow_label_cannot_spill_into_the_traffic_class() {
    let template = HeaderTemplate::new(&Path {
        ipv4: false,
        vlan_tag: Some(0x600a),
        ..path()
    });
    assert_eq!(template.bytes().len(), HeaderTemplate::MAX_LEN);
    assert_eq!(
        template.bytes()[12..22],
        [0x81, 0, 0x60, 0x0a, 0x86, 0xdd, 0x66, 0xa1, 0x23, 0x45]
    );
    assert_eq!(template.profile(), CsumProfile::VlanIpv6);
}
