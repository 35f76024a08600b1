// SPDX-License-Identifier: GPL-2.0

//! What each admin command does.

use super::Refusal;
use crate::chip::Chip;
use crate::fw::admin::{CreateAh, CreateCq, CreateQp, DestroyAh, DestroyCq, DestroyMr, DestroyQp};
use crate::fw::admin::{ModifyQp, Opcode, Pages, QueryQp, Status};
use crate::fw::cqe::Cqe;
use crate::fw::stats;
use crate::rdma::addresses::Addresses;
use crate::rdma::memory::{Ring, Shape};
use crate::rdma::qp::Qp;
use crate::rdma::tables::Tables;
use crate::rdma::Objects;
use zerocopy::FromBytes;

const PORT_STATISTICS: u16 = 1 << 0;
const QP_STATISTICS: u16 = 1 << 1;

fn parse<T: FromBytes>(body: &[u8]) -> Result<T, Refusal> {
    T::read_from_bytes(body).map_err(|_| {
        let what = format!("its body has {} bytes, not {}", body.len(), size_of::<T>());
        Refusal::violation(Status::BadCommand, what)
    })
}

/// The host memory that a command fills.
pub(super) fn buffer(opcode: u8, body: &[u8]) -> Option<u64> {
    use Opcode::{QpStatsHeaders, QpStatsValues, StatsHeaders, StatsValues};
    let address = match Opcode::from_raw(opcode)? {
        StatsHeaders | StatsValues | QpStatsHeaders | QpStatsValues => {
            parse::<stats::Request>(body).ok()?.address
        }
        Opcode::QueryQp => parse::<QueryQp>(body).ok()?.send_report_address,
        _ => return None,
    };
    Some(address.get())
}

pub(super) fn execute(
    chip: &mut Chip,
    objects: &mut Objects,
    tables: &Tables,
    opcode: u8,
    body: &[u8],
) -> Result<(), Refusal> {
    let known = Opcode::from_raw(opcode).filter(|_| opcode < chip.identity.admin_opcodes);
    let opcode = known.ok_or_else(|| {
        Refusal::violation(
            Status::BadCommand,
            format!("firmware has no opcode {opcode}"),
        )
    })?;
    let shared = &mut objects.shared;
    match opcode {
        Opcode::Noop => Ok(()),
        Opcode::CreateMr => shared.keys.create(chip, parse(body)?),
        Opcode::DestroyMr => shared.keys.destroy(parse::<DestroyMr>(body)?.key.get()),
        Opcode::CreateCq => create_cq(chip, objects, parse(body)?),
        Opcode::DestroyCq => shared
            .completions
            .destroy(parse::<DestroyCq>(body)?.id.get()),
        Opcode::CreateAh => {
            let ah: CreateAh = parse(body)?;
            let route = Addresses::fetch(
                chip,
                ah.header_address.get(),
                ah.header_len.get(),
                ah.header_profile,
            )?;
            shared
                .addresses
                .create(chip, ah.id.get(), Some((ah.pd_id.get(), route)))
        }
        Opcode::DestroyAh => shared.addresses.destroy(parse::<DestroyAh>(body)?.id.get()),
        Opcode::CreateQp => {
            let command: CreateQp = parse(body)?;
            let id = command.id.get();
            Refusal::check_new(id, 1..chip.identity.qp_count, &objects.qps)?;
            objects
                .qps
                .insert(id, Qp::new(&mut shared.context(chip), &command)?.into());
            Ok(())
        }
        Opcode::ModifyQp => {
            let command: ModifyQp = parse(body)?;
            let id = command.id.get();
            if let Some(limit) = chip.settings.responder_resources {
                let qps = objects.qps.iter();
                let needed =
                    qps.map(|(&of, qp)| qp.responder_resources((of == id).then_some(&command)));
                if needed.sum::<u32>() > limit {
                    return Err(Refusal::TOO_BIG);
                }
            }
            let result = objects.with_qp(chip, id, |qp, cx| qp.modify(cx, &command));
            result.unwrap_or_else(|| Err(Refusal::missing("QP", id)))
        }
        Opcode::QueryQp => {
            let command: QueryQp = parse(body)?;
            let id = command.id.get();
            let qp = objects
                .qps
                .get(&id)
                .ok_or_else(|| Refusal::missing("QP", id))?;
            Ok(qp.query(chip, &command)?)
        }
        Opcode::DestroyQp => {
            let id = parse::<DestroyQp>(body)?.id.get();
            let qp = objects
                .qps
                .remove(&id)
                .ok_or_else(|| Refusal::missing("QP", id))?;
            qp.destroy(&mut shared.context(chip));
            Ok(())
        }
        Opcode::StatsHeaders
        | Opcode::StatsValues
        | Opcode::QpStatsHeaders
        | Opcode::QpStatsValues => statistics(chip, objects, tables, opcode, parse(body)?),
    }
}

fn create_cq(chip: &mut Chip, objects: &mut Objects, command: CreateCq) -> Result<(), Refusal> {
    let pages = Pages {
        address: command.address.get(),
        count: command.page_count.get(),
        size_log2: command.page_size_log2,
    };
    let shape = Shape {
        depth_log2: command.depth_log2,
        stride_log2: command.stride_log2,
    };
    let ring = Ring::of::<Cqe>(chip, pages, shape)?;
    let completions = &mut objects.shared.completions;
    completions.create(
        chip,
        command.id.get(),
        ring,
        command.eq_id.get(),
        command.doorbell_id.get(),
    )
}

fn statistics(
    chip: &mut Chip,
    objects: &Objects,
    tables: &Tables,
    opcode: Opcode,
    request: stats::Request,
) -> Result<(), Refusal> {
    let (table, capability) = match opcode {
        Opcode::StatsHeaders | Opcode::StatsValues => (&tables.port, PORT_STATISTICS),
        _ => (&tables.qp, QP_STATISTICS),
    };
    if chip.identity.stats_type & capability == 0 {
        return Err(Refusal::violation(
            Status::BadCommand,
            "firmware has no such table".into(),
        ));
    }
    let mut page = vec![0; stats::BUFFER_SIZE.min(request.len.get() as usize)];
    match opcode {
        Opcode::StatsValues => table.write_values(&mut page, &chip.port_counters),
        Opcode::QpStatsValues => {
            // The QP's destruction may have overtaken this on another admin queue.
            let qp = objects
                .qps
                .get(&request.qp_id.get())
                .ok_or(Refusal::BAD_INDEX)?;
            table.write_values(&mut page, &qp.counters);
        }
        _ => table.write_descriptors(&mut page),
    }
    Ok(chip.write(request.address.get(), &page)?)
}
