// SPDX-License-Identifier: GPL-2.0

//! An RDMA device whose port never has a link.
//!
//! It has only the verbs that the core requires, and two counters. Its QPs take receive requests,
//! which nothing ever completes, and refuse to send.

use core::{
    num::NonZeroU32,
    time::Duration, //
};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
};

use crate::{
    os::{
        self,
        Id,
        IdPool, //
    },
    rdma::{
        ah,
        cleanup,
        counter,
        cq::{
            self,
            CqInitAttr,
            Notify, //
        },
        device::{
            self,
            DeviceAttr, //
        },
        mr::{
            self,
            UserMr, //
        },
        mw,
        pd::{
            self,
            PdKind, //
        },
        port::{
            self,
            Port,
            PortAttr, //
        },
        qp::{
            self,
            QpInitAttr, //
        },
        qp_attr::{
            QpCap,
            QpChange,
            QpState,
            QpType, //
        },
        stats::{
            Counters,
            Scope,
            Table, //
        },
        ucontext,
        wc::WcArray,
        wr::{
            RecvWrList,
            SendWrList, //
        },
        Config,
        Registration, //
    },
};

/// Registers the device `null_0`.
pub(crate) fn register(module: &'static ThisModule) -> Result<Registration<Device>> {
    let mut table = Table::default();
    table.push(c"qps_created", false)?;
    table.push(c"recv_wrs_posted", false)?;
    let values = [Atomic::new(0), Atomic::new(0)];
    let stats = Arc::new(Stats { table, values }, GFP_KERNEL)?;
    let config = Config {
        module,
        parent: None,
        netdev: None,
        namespace: None,
        name_prefix: "null_",
        node_desc: "A sample device",
        node_guid: [2, 0, 0, 0, 0, 0, 0, 1],
        num_comp_vectors: NonZeroU32::MIN,
        fw_version: c"none".try_into()?,
        board_id: c"none".try_into()?,
        counters: stats.clone(),
    };
    let gsi = IdPool::new(1..2)?;
    Registration::new(config, Ok(Device { stats, gsi }))
}

const QPS_CREATED: usize = 0;
const RECV_WRS_POSTED: usize = 1;

struct Stats {
    table: Table,
    values: [Atomic<u64>; 2],
}

impl Counters for Stats {
    fn table(&self, scope: Scope) -> Option<&Table> {
        match scope {
            Scope::Port => Some(&self.table),
            Scope::Device | Scope::Set => None,
        }
    }

    fn get_hw_stats(&self, _: Scope, _lifespan: Duration, first: usize, values: &mut [u64]) {
        for (value, count) in values.iter_mut().zip(self.values.iter().skip(first)) {
            *value = count.load(Relaxed);
        }
    }
}

/// The driver's data for the device.
pub(crate) struct Device {
    stats: Arc<Stats>,
    /// The number of the management QP, which is the only QP that the device has.
    gsi: Arc<IdPool>,
}

#[vtable]
impl device::Operations for Device {
    fn query_device(&self) -> DeviceAttr {
        DeviceAttr {
            max_qp: 1,
            max_qp_wr: u32::MAX,
            max_cqe: u32::MAX,
            ..Default::default()
        }
    }
}

#[vtable]
impl port::Operations for Device {
    const GID_TBL_LEN: u16 = 1;
    const MAX_MSG_SZ: u32 = 0;

    fn query_port(&self, _: &Port<'_>) -> Result<PortAttr> {
        Ok(PortAttr::DISABLED)
    }
}

#[vtable]
impl ucontext::Operations for Device {
    type Ucontext = ();
}

#[vtable]
impl ah::Operations for Device {
    type Ah = ();
}

#[vtable]
impl mw::Operations for Device {
    type Mw = ();
}

#[vtable]
impl pd::Operations for Device {
    type Pd = ();

    fn alloc_pd(&self, _: PdKind) -> Result {
        Ok(())
    }
}

#[vtable]
impl mr::Operations for Device {
    type Mr = ();

    fn get_dma_mr(&self, (): &()) -> Result<((), u32)> {
        Ok(((), 0))
    }

    /// The core requires this verb, though no process can open the device.
    fn reg_user_mr(&self, (): &(), _: UserMr) -> Result<((), u32)> {
        Err(os::unsupported())
    }
}

#[vtable]
impl cq::Operations for Device {
    type Cq = ();

    fn create_cq(&self, _: CqInitAttr<'_, Self>) -> Result<impl PinInit<(), Error>> {
        Ok(Ok(()))
    }

    fn poll_cq((): &(), _: &mut WcArray<'_>) -> Result {
        Ok(())
    }

    fn req_notify_cq((): &(), _: Notify) -> Result<bool> {
        Ok(false)
    }
}

/// The driver's data for a QP.
#[pin_data]
pub(crate) struct Qp {
    id: Id,
    cap: QpCap,
    stats: Arc<Stats>,
    #[pin]
    state: Mutex<QpState>,
}

#[vtable]
impl qp::Operations for Device {
    type Qp = Qp;

    fn create_qp(&self, attr: QpInitAttr<'_, Self>) -> Result<impl PinInit<Qp, Error>> {
        if attr.qp_type != QpType::Gsi {
            return Err(os::unsupported());
        }
        let id = self.gsi.take(true)?;
        self.stats.values[QPS_CREATED].add(1, Relaxed);
        Ok(try_pin_init!(Qp {
            id,
            cap: attr.cap,
            stats: self.stats.clone(),
            state <- new_mutex!(QpState::Reset),
        }))
    }

    fn qp_num(qp: &Qp) -> u32 {
        qp.id.get()
    }

    fn qp_cap(qp: &Qp) -> QpCap {
        qp.cap
    }

    fn modify_qp(&self, qp: &Qp, change: &QpChange) -> Result {
        let mut state = qp.state.lock();
        *state = change.transition(*state).map_err(|_| EINVAL)?;
        Ok(())
    }

    fn post_send(_: &Qp, _: &mut SendWrList<'_, Self>) -> Result {
        Err(ENODEV)
    }

    fn post_recv(qp: &Qp, wrs: &mut RecvWrList<'_>) -> Result {
        qp.stats.values[RECV_WRS_POSTED].add(wrs.count() as u64, Relaxed);
        Ok(())
    }
}

#[vtable]
impl counter::Operations for Device {}

#[vtable]
impl cleanup::Operations for Device {}
