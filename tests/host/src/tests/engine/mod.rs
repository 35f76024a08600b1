// SPDX-License-Identifier: GPL-2.0

//! The counter engine against a simulated card and clock. Each thread is a coroutine that runs the
//! driver's own loops.

mod blank;
mod card;
mod cases;
mod faults;
mod qps;
mod schedules;
mod timer;
mod window;

use std::{
    cell::{Cell, RefCell, RefMut},
    rc::Rc,
    time::Duration,
};

use corosensei::{stack::DefaultStack, Coroutine, CoroutineResult, Yielder};

use self::card::{AdminQueue, Card, Counts};
use crate::{
    prelude::KVec,
    stats::engine::{
        Engine, ErrorCounts, Field, Order, Refresh, Runtime, Sum, Target, View, Width,
    },
    sync::Arc,
};

const WIDE: [Width; 2] = [Width::Bits64; 2];
const NONE: Duration = Duration::ZERO;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How often the driver looks for answers whose interrupt may be lost.
const LOOK_PERIOD: Duration = ms(20);

/// What the threads share.
struct World {
    engine: RefCell<Engine<AdminQueue>>,
    card: Rc<RefCell<Card>>,
    work_due: Cell<Option<Duration>>,
    /// All that has been reported.
    errors: RefCell<ErrorCounts>,
    is_killed: Cell<bool>,
}

struct Thread<'a> {
    world: &'a World,
    /// Takes the moment until which to sleep if no answer comes.
    yielder: &'a Yielder<(), Duration>,
    /// How many of its own reads of a QP have failed.
    failed_reads: Cell<u64>,
}

impl Runtime for Thread<'_> {
    type Firmware = AdminQueue;
    type Guard<'a>
        = RefMut<'a, Engine<AdminQueue>>
    where
        Self: 'a;

    fn now(&self) -> Duration {
        self.world.card.borrow().now
    }

    /// Panics if another thread sleeps with the lock.
    fn lock(&self) -> Self::Guard<'_> {
        self.world.engine.borrow_mut()
    }

    fn sleeper(&self) -> impl FnOnce(Duration) {
        |moment| self.yielder.suspend(moment.min(self.now() + LOOK_PERIOD))
    }

    fn is_killed(&self) -> bool {
        self.world.is_killed.get()
    }

    fn wake_worker(&self) {
        self.world.work_due.set(Some(self.now()));
    }

    fn with_permits(&self, wanted: usize, read: impl FnOnce(usize)) {
        read(wanted);
    }

    fn report(&self, new: ErrorCounts) {
        self.failed_reads
            .update(|count| count + new.qp_read_failures);
        let all = &mut *self.world.errors.borrow_mut();
        all.refresh_failures += new.refresh_failures;
        all.qp_read_failures += new.qp_read_failures;
        all.values_fell += new.values_fell;
        all.timeouts += new.timeouts;
        all.last = new.last.or(all.last);
    }
}

struct Sleeper {
    coroutine: Coroutine<(), Duration, ()>,
    until: Duration,
    is_worker: bool,
}

struct Host {
    world: Rc<World>,
    sleepers: Vec<Sleeper>,
    stacks: Vec<DefaultStack>,
    /// What all QPs count for, and the peer that they start with.
    job: Arc<Sum>,
    peer: Arc<Sum>,
    /// How many steps the clock has stood still for.
    spins: usize,
    steps: usize,
}

impl Host {
    /// The second counter of the port and of each QP has the given width.
    fn new(card: Card, widths: [Width; 2], view: View) -> Self {
        let field = |offset, width| Field::new(offset, width, Order::Little, 16).unwrap();
        let [port, qp] = widths.map(|width| KVec(vec![field(0, Width::Bits64), field(8, width)]));
        Self::with_fields(card, port, qp, view)
    }

    fn with_fields(card: Card, port: KVec<Field>, qp: KVec<Field>, view: View) -> Self {
        let card = Rc::new(RefCell::new(card));
        let engine = Engine::new(AdminQueue(card.clone(), Vec::new()), port, qp, view).unwrap();
        let world = World {
            engine: RefCell::new(engine),
            card,
            work_due: Cell::new(Some(NONE)),
            errors: RefCell::default(),
            is_killed: Cell::new(false),
        };
        Self {
            world: Rc::new(world),
            sleepers: Vec::new(),
            stacks: Vec::new(),
            job: Sum::new(2).unwrap(),
            peer: Sum::new(2).unwrap(),
            spins: 0,
            steps: 0,
        }
    }

    fn card(&self) -> RefMut<'_, Card> {
        self.world.card.borrow_mut()
    }

    fn engine(&self) -> RefMut<'_, Engine<AdminQueue>> {
        self.world.engine.borrow_mut()
    }

    fn now(&self) -> Duration {
        self.world.card.borrow().now
    }

    fn take_errors(&self) -> ErrorCounts {
        self.world.errors.take()
    }

    /// Returns whether no thread but the worker is waiting.
    fn is_idle(&self) -> bool {
        self.sleepers.iter().all(|it| it.is_worker)
    }

    fn start(&mut self, is_worker: bool, body: impl FnOnce(&Thread) + 'static) {
        let world = self.world.clone();
        let stack = self.stacks.pop().unwrap_or_default();
        let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
            body(&Thread {
                world: &world,
                yielder,
                failed_reads: Cell::new(0),
            })
        });
        self.resume(Sleeper {
            coroutine,
            until: NONE,
            is_worker,
        });
    }

    fn resume(&mut self, mut sleeper: Sleeper) {
        match sleeper.coroutine.resume(()) {
            CoroutineResult::Yield(until) => self.sleepers.push(Sleeper { until, ..sleeper }),
            CoroutineResult::Return(()) => self.stacks.push(sleeper.coroutine.into_stack()),
        }
    }

    /// Starts a thread, which runs until it first sleeps.
    fn spawn(&mut self, body: impl FnOnce(&Thread) + 'static) {
        self.spins = 0;
        self.start(false, body);
    }

    /// Runs a thread to its end, and returns how long that takes.
    fn call(&mut self, body: impl FnOnce(&Thread) + 'static) -> Duration {
        let start = self.now();
        let is_done = Rc::new(Cell::new(false));
        let done = is_done.clone();
        self.spawn(move |thread| {
            body(thread);
            done.set(true);
        });
        while !is_done.get() {
            self.step(Duration::MAX);
        }
        self.now() - start
    }

    fn begin(&mut self, target: Target, lifespan: Duration) {
        self.spawn(move |thread| drop(thread.read(target, lifespan)));
    }

    fn read(&mut self, target: Target, lifespan: Duration) -> Duration {
        self.call(move |thread| drop(thread.read(target, lifespan)))
    }

    /// Returns when the work item starts next. It does not run beside itself.
    fn work_due(&self) -> Option<Duration> {
        let is_running = self.sleepers.iter().any(|it| it.is_worker);
        if is_running {
            return None;
        }
        self.world.work_due.get()
    }

    /// Moves the clock to the next thing that happens, or to `limit`.
    fn step(&mut self, limit: Duration) {
        let wakeups = self.sleepers.iter().map(|it| it.until);
        let next = wakeups.chain(self.work_due()).chain(self.card().next_due());
        let now = next.fold(limit, Duration::min).max(self.now());
        self.spins = if now == self.now() { self.spins + 1 } else { 0 };
        assert!(self.spins < 100, "the engine spins");
        self.steps += 1;
        assert!(self.steps < 150_000, "the test never ends");
        self.card().now = now;
        let is_answered = self.card().work();

        for sleeper in std::mem::take(&mut self.sleepers) {
            if is_answered || sleeper.until <= now {
                self.resume(sleeper);
            } else {
                self.sleepers.push(sleeper);
            }
        }
        if self.work_due().is_some_and(|due| due <= now) {
            self.world.work_due.set(None);
            self.start(true, |thread| {
                let next = thread.work();
                thread.world.work_due.update(|woken| woken.or(next));
            });
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.step(end);
        }
    }

    fn create_set(&mut self) -> u32 {
        let refresh = Refresh::new(self.now());
        self.engine().sets.create(refresh).unwrap()
    }

    fn start_qp(&self, qp: u32, peer: &Arc<Sum>) {
        self.engine().set_peer(qp, peer.clone());
        self.engine().start_qp(qp);
    }

    /// Makes a QP that is running, and returns its number.
    fn add_qp(&mut self) -> u32 {
        let qp = self.add_idle_qp();
        self.start_qp(qp, &self.peer);
        qp
    }

    /// Makes a QP that is bound before it runs, as in automatic mode.
    fn add_member(&mut self, set: u32) {
        let qp = self.add_idle_qp();
        self.call(move |thread| thread.bind(set, qp).unwrap());
        self.start_qp(qp, &self.peer);
    }

    fn add_idle_qp(&mut self) -> u32 {
        let qp = self.card().qps.len() as u32;
        self.card().qps.push([0; 2]);
        self.engine().add_qp(qp).unwrap();
        self.engine().set_job(qp, self.job.clone());
        qp
    }

    fn port(&self) -> Counts {
        [0, 1].map(|index| self.engine().port.value(index, View::Total))
    }

    fn qp(&self, number: u32) -> Counts {
        let engine = self.engine();
        let record = &engine.sets.qps.get(number).unwrap().record;
        [0, 1].map(|index| record.value(index, View::Total))
    }

    fn set(&self, id: u32) -> Counts {
        self.engine().sets.get(id).unwrap().shown[..]
            .try_into()
            .unwrap()
    }
}

fn counts(sum: &Sum) -> Counts {
    sum.values().collect::<Vec<_>>().try_into().unwrap()
}

/// Returns a host with one set of `qps` members, on firmware that takes commands in turn.
fn with_set(qps: u32, latency: Duration, widths: [Width; 2]) -> (Host, u32) {
    with_set_in(View::Total, qps, latency, widths)
}

fn with_set_in(view: View, qps: u32, latency: Duration, widths: [Width; 2]) -> (Host, u32) {
    let mut host = Host::new(Card::default(), widths, view);
    let set = host.create_set();
    for _ in 0..qps {
        host.add_member(set);
    }
    host.pass(ms(100));
    let mut card = host.card();
    (
        card.latency,
        card.port_commands,
        card.qp_commands,
        card.deepest_queue,
    ) = (latency, 0, 0, 0);
    drop(card);
    (host, set)
}

fn count_on_all(host: &Host, rise: u64) {
    let card = &mut *host.card();
    for counts in card.qps.iter_mut().chain([&mut card.port]) {
        *counts = counts.map(|count| count + rise);
    }
}
