// SPDX-License-Identifier: GPL-2.0

//! The *kept* objects, which the driver creates again when a stopped card restarts: all address
//! handles, and the kernel's CQs, fast-registration regions and QP 1.
//!
//! The core keeps QP 1 and some CQs for as long as the device is registered, and cannot be told
//! that they are gone. It also creates them anew when the device moves to another namespace, and
//! does not try twice. So creating them must work while the card is stopped. Lustre keeps its
//! regions for as long as its network is up.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
};

use super::{
    datapath::{
        KernelCq,
        KernelQp, //
    },
    kept_ah::KeptAhs, //
};
use crate::{
    fw::admin::ModifyQp,
    hw::{
        self,
        Card,
        CqCreation,
        Generation,
        MrCreation,
        QpCreation, //
    },
    rdma::qp_attr::QpState, //
};

/// The states through which QP 1 is taken into use.
const STEPS: [QpState; 3] = [QpState::Init, QpState::Rtr, QpState::Rts];

/// How often, and how many times, a restart checks that the dropped sends of QP 1 have been polled.
const POLL_PAUSE: Delta = Delta::from_millis(10);
const POLL_TRIES: u32 = 100;

/// A CQ of the kernel.
pub(super) struct KeptCq {
    pub(super) hardware: Arc<hw::Cq>,
    pub(super) creation: CqCreation,
    pub(super) queues: Arc<KernelCq>,
}

impl KeptCq {
    fn restore(&self, generation: Generation) -> Result {
        self.queues.suspend();
        self.hardware.create(generation, &self.creation)?;
        self.queues.resume();
        Ok(())
    }
}

/// QP 1.
struct Gsi {
    hardware: Arc<hw::Qp>,
    creation: QpCreation,
    queues: Arc<KernelQp>,
    /// The commands that have moved the QP to each of [`STEPS`].
    steps: [Option<ModifyQp>; STEPS.len()],
    /// Whether the firmware has ever created QP 1. Some firmware refuses to.
    is_offered: bool,
}

impl Gsi {
    fn restore(&self, generation: Generation) -> Result {
        match self.hardware.create(generation, &self.creation) {
            Err(EINVAL) if !self.is_offered => return Ok(()),
            result => result?,
        }
        for &command in self.steps.iter().flatten() {
            self.hardware.modify(command, None)?;
        }
        let may_send = self.steps.iter().all(Option::is_some);
        for _ in 0..POLL_TRIES {
            match self.queues.resume(may_send) {
                Err(EBUSY) => fsleep(POLL_PAUSE),
                result => return result,
            }
        }
        Err(EBUSY)
    }
}

struct KeptObjects {
    /// The CQs, by the id of their first ring.
    cqs: RBTree<u32, KeptCq>,
    /// The regions, by the key that they were created with.
    mrs: RBTree<u32, (Arc<hw::Mr>, MrCreation)>,
    gsi: Option<Gsi>,
}

/// The objects that a device keeps through a stop. Every method may sleep.
#[pin_data]
pub(crate) struct Kept {
    card: Arc<Card>,
    /// The mutex is held across these objects' commands, so that a restart neither misses an object
    /// nor finds one half created.
    #[pin]
    objects: Mutex<KeptObjects>,
    #[pin]
    pub(super) ahs: KeptAhs,
}

impl Kept {
    /// Returns an empty list. Fails only for lack of memory.
    pub(crate) fn new(card: Arc<Card>) -> Result<Arc<Self>> {
        let objects = KeptObjects {
            cqs: RBTree::new(),
            mrs: RBTree::new(),
            gsi: None,
        };
        let kept = pin_init!(Self {
            ahs <- KeptAhs::new(card.generation().ok()),
            card,
            objects <- new_mutex!(objects),
        });
        Arc::pin_init(kept, GFP_KERNEL)
    }

    /// Creates the objects on a started card, and opens the card. After an error the caller must
    /// stop it.
    pub(crate) fn restore_and_open(&self, generation: Generation) -> Result {
        let objects = self.objects.lock();
        for cq in objects.cqs.values() {
            cq.restore(generation)?;
        }
        let mut mrs = objects.mrs.values().map(|(mr, creation)| (&**mr, creation));
        hw::Mr::restore_all(generation, &mut mrs)?;
        self.ahs.restore(generation)?;
        if let Some(gsi) = &objects.gsi {
            gsi.restore(generation)?;
        }
        self.card.open(generation)
    }

    /// Creates a CQ on the card, now or at its next start. Fails as [`hw::Cq::create`] does.
    pub(super) fn add_cq(self: &Arc<Self>, cq: KeptCq) -> Result<KeptGuard> {
        let id = cq.hardware.id_on(0).ok_or(EINVAL)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut objects = self.objects.lock();
        let create = |generation| cq.hardware.create(generation, &cq.creation);
        match self.card.generation().and_then(create) {
            Err(ENODEV) => cq.queues.suspend(),
            result => result?,
        }
        objects.cqs.insert(node.into_node(id, cq));
        Ok(KeptGuard {
            kept: self.clone(),
            object: KeptObject::Cq(id),
        })
    }

    /// Creates a fast-registration region on the card, now and at each start. After a start the
    /// region has no pages, as after an invalidation. Fails as [`hw::Mr::create`] does.
    pub(super) fn add_mr(
        self: &Arc<Self>,
        mr: Arc<hw::Mr>,
        creation: MrCreation,
    ) -> Result<KeptGuard> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let key = mr.key();
        let mut objects = self.objects.lock();
        mr.create(self.card.generation()?, &creation)?;
        objects.mrs.insert(node.into_node(key, (mr, creation)));
        Ok(KeptGuard {
            kept: self.clone(),
            object: KeptObject::Mr(key),
        })
    }

    /// Creates QP 1 on the card, now or at its next start. Fails as [`hw::Qp::create`] does.
    pub(super) fn add_gsi(
        self: &Arc<Self>,
        hardware: Arc<hw::Qp>,
        creation: QpCreation,
        queues: Arc<KernelQp>,
    ) -> Result<KeptGuard> {
        let mut objects = self.objects.lock();
        let create = |generation| hardware.create(generation, &creation);
        let result = self.card.generation().and_then(create);
        match result {
            Err(ENODEV) => queues.suspend(),
            result => result?,
        }
        objects.gsi = Some(Gsi {
            hardware,
            creation,
            queues,
            steps: Default::default(),
            is_offered: result.is_ok(),
        });
        Ok(KeptGuard {
            kept: self.clone(),
            object: KeptObject::Gsi,
        })
    }

    /// Moves QP 1 to `state` on the card, now or at its next start.
    pub(super) fn modify_gsi(&self, command: ModifyQp, state: QpState) -> Result {
        let mut objects = self.objects.lock();
        let gsi = objects.gsi.as_mut().ok_or(EINVAL)?;
        let result = gsi.hardware.modify(command, None);
        if !matches!(result, Ok(()) | Err(ENODEV)) {
            return result;
        }
        gsi.queues.enter(state);
        // The card may also have stopped since it answered.
        if !gsi.hardware.is_on_card() {
            gsi.queues.suspend();
        }
        if let Some(step) = STEPS.iter().position(|&step| step == state) {
            gsi.steps[step].get_or_insert(command);
        } else if state == QpState::Reset {
            gsi.steps = Default::default();
        }
        Ok(())
    }
}

/// An object in [`KeptObjects`], with its key there.
enum KeptObject {
    Cq(u32),
    Mr(u32),
    Gsi,
}

/// Keeps an object in [`Kept`] until the drop, which may sleep.
pub(super) struct KeptGuard {
    kept: Arc<Kept>,
    object: KeptObject,
}

impl Drop for KeptGuard {
    fn drop(&mut self) {
        let mut objects = self.kept.objects.lock();
        match self.object {
            KeptObject::Cq(id) => drop(objects.cqs.remove(&id)),
            KeptObject::Mr(key) => drop(objects.mrs.remove(&key)),
            KeptObject::Gsi => objects.gsi = None,
        }
    }
}
