// SPDX-License-Identifier: GPL-2.0

//! The counter engine against a simulated card and clock.

mod card;
mod cases;
mod schedules;

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use self::card::{AdminQueue, Card, Counts};
use crate::{
    prelude::KVec,
    stats::engine::{Engine, Field, Order, Refresh, Request, Target, View, Width},
};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How often the driver looks for answers whose interrupt may be lost.
const LOOK_PERIOD: Duration = ms(20);

/// The engine, with sleeping readers and a work item that call it as the driver's do.
struct Host {
    engine: Engine<AdminQueue>,
    card: Rc<RefCell<Card>>,
    /// By a number that the test gives: the request, and when it wakes if no answer comes.
    readers: BTreeMap<usize, (Request, Duration)>,
    /// Readers that have got their values, and have not been taken yet.
    done: Vec<usize>,
    work_due: Option<Duration>,
    /// How many steps the clock has stood still for.
    spins: usize,
}

impl Host {
    /// The second counter of the port and of each QP has the given width.
    fn new(card: Card, widths: [Width; 2], view: View) -> Self {
        let field = |offset, width| Field::new(offset, width, Order::Little, 16).unwrap();
        let [port, qp] = widths.map(|width| KVec(vec![field(0, Width::Bits64), field(8, width)]));
        let card = Rc::new(RefCell::new(card));
        let engine = Engine::new(AdminQueue(card.clone(), Vec::new()), port, qp, view).unwrap();
        Self {
            work_due: engine.next_period(),
            engine,
            card,
            readers: BTreeMap::new(),
            done: Vec::new(),
            spins: 0,
        }
    }

    fn card(&self) -> RefMut<'_, Card> {
        self.card.borrow_mut()
    }

    fn now(&self) -> Duration {
        self.card.borrow().now
    }

    fn begin(&mut self, reader: usize, target: Target, lifespan: Duration) {
        self.spins = 0;
        let request = self.engine.request(self.now(), target, lifespan);
        self.poll(reader, request);
    }

    fn poll(&mut self, reader: usize, request: Request) {
        let now = self.now();
        if let Some(deadline) = self.engine.poll(now, &request) {
            self.readers
                .insert(reader, (request, deadline.min(now + LOOK_PERIOD)));
            return;
        }
        self.done.push(reader);
        self.work_due = match self.readers.is_empty() && self.engine.is_busy() {
            true => Some(now),
            false => self.work_due.or(self.engine.next_period()),
        };
    }

    /// Moves the clock to the next thing that happens, or to `limit`.
    fn step(&mut self, limit: Duration) {
        let wakeups = self.readers.values().map(|reader| reader.1);
        let next = wakeups.chain(self.work_due).chain(self.card().next_due());
        let now = next.fold(limit, Duration::min).max(self.now());
        self.spins = if now == self.now() { self.spins + 1 } else { 0 };
        assert!(self.spins < 100, "the engine spins");
        self.card().now = now;
        let is_answered = self.card().work();

        let is_awake = |wakeup| is_answered || wakeup <= now;
        let awake = self.readers.iter().filter(|(_, reader)| is_awake(reader.1));
        for reader in awake.map(|(&reader, _)| reader).collect::<Vec<_>>() {
            let (request, _) = self.readers.remove(&reader).unwrap();
            self.poll(reader, request);
        }
        if self
            .work_due
            .is_some_and(|due| due <= now || is_answered && self.readers.is_empty())
        {
            self.engine.run(now);
            let look = self.engine.is_busy() && self.readers.is_empty();
            let next = self.engine.next_period().into_iter();
            self.work_due = next.chain(look.then_some(now + LOOK_PERIOD)).min();
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.step(end);
        }
    }

    /// Waits as one more reader, and returns for how long.
    fn read(&mut self, target: Target, lifespan: Duration) -> Duration {
        let (reader, start) = (usize::MAX, self.now());
        self.begin(reader, target, lifespan);
        while self.readers.contains_key(&reader) {
            self.step(Duration::MAX);
        }
        self.done.retain(|&done| done != reader);
        self.now() - start
    }

    fn create_set(&mut self) -> u32 {
        let refresh = Refresh::new(self.now());
        self.engine.sets.create(refresh).unwrap()
    }

    fn port(&self) -> Counts {
        [0, 1].map(|index| self.engine.port.value(index, View::Total))
    }

    fn set(&self, id: u32) -> Counts {
        self.engine.sets.get(id).unwrap().shown[..]
            .try_into()
            .unwrap()
    }
}
