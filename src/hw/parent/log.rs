// SPDX-License-Identifier: GPL-2.0

//! The messages of one card: whose name they carry, and how often they may repeat.

use kernel::{
    device::Device,
    fmt,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
    },
};

use crate::{
    os::{
        debug_fmt,
        new_irq_lock,
        DebugMessage,
        IrqLock,
        RateLimit, //
    },
    rdma::log::{
        self,
        Level, //
    },
};

/// How many warnings of one kind are logged in one interval.
const BURST: u8 = 10;
const INTERVAL_SECONDS: u8 = 60;

/// A kind of warning that firmware or a process can repeat. Each has its own rate limit.
#[derive(Clone, Copy)]
pub(crate) enum Warning {
    /// The firmware refused an admin command.
    Refused,
    /// A caller that may not sleep stopped waiting for an admin command.
    Timeout,
    /// The card wrote a completion or an event that matches nothing.
    BadEntry,
    /// An event queue overran.
    EqOverrun,
    /// The CQ of an admin queue reported an error.
    AdminCqError,
    /// A page list was too long to allocate.
    PageList,
}

/// What each [`Warning`] is about, in the same order.
const SUBJECTS: [&str; 6] = [
    "commands that failed",
    "commands that took too long",
    "bad queue entries",
    "event queue overruns",
    "admin CQ errors",
    "long page lists",
];

/// The log of one card. All methods but [`CardLog::set_device`] work in any context.
#[pin_data]
pub(crate) struct CardLog {
    /// The device named in messages until the card has an RDMA device.
    auxiliary: ARef<Device>,
    /// No other lock of the driver is taken under this one.
    #[pin]
    device: IrqLock<Option<log::Log>>,
    quiet: Atomic<bool>,
    #[pin]
    limits: [RateLimit; SUBJECTS.len()],
    suppressed: [Atomic<u64>; SUBJECTS.len()],
}

impl CardLog {
    pub(super) fn new(auxiliary: &Device) -> impl PinInit<Self> {
        let auxiliary = ARef::from(auxiliary);
        pin_init!(Self {
            auxiliary,
            device <- new_irq_lock!(None),
            quiet: Atomic::new(false),
            limits <- pin_init::pin_init_array_from_fn(|_| RateLimit::new(BURST, INTERVAL_SECONDS)),
            suppressed: SUBJECTS.map(|_| Atomic::new(0)),
        })
    }

    /// Prints the name of `device` in all later messages. May sleep.
    pub(crate) fn set_device(&self, device: log::Log) {
        // The earlier log must be dropped after the lock is released.
        let _earlier = self.device.lock().replace(device);
    }

    /// Turns all messages into debug messages, while a card that has failed is tried again.
    pub(crate) fn set_quiet(&self, quiet: bool) {
        self.quiet.store(quiet, Relaxed);
    }

    /// Prints `message` as one line, with no rate limit.
    pub(crate) fn print(&self, level: Level, message: fmt::Arguments<'_>) {
        if self.quiet.load(Relaxed) {
            return self.debug(debug_fmt!("while trying the card again: {}", message));
        }
        match (&*self.device.lock(), level) {
            (Some(device), _) => device.print(level, message),
            (None, Level::Err) => dev_err!(self.auxiliary, "{}\n", message),
            (None, Level::Warn) => dev_warn!(self.auxiliary, "{}\n", message),
            (None, Level::Notice) => dev_notice!(self.auxiliary, "{}\n", message),
            (None, Level::Info) => dev_info!(self.auxiliary, "{}\n", message),
        }
    }

    /// Prints `message` as one line, if dynamic debug has switched it on and the card has a device.
    pub(crate) fn debug(&self, message: DebugMessage<'_>) {
        // Each admin command has a debug message, so avoid the lock while the message is off.
        if !message.site.is_on() {
            return;
        }
        if let Some(device) = &*self.device.lock() {
            device.debug(message);
        }
    }

    /// Prints why the card does not work.
    #[cold]
    pub(crate) fn error(&self, message: fmt::Arguments<'_>) {
        self.print(Level::Err, message);
    }

    /// Prints a warning within the rate limit of its `kind`. Past that it is a debug message.
    #[cold]
    pub(crate) fn warn(&self, kind: Warning, message: fmt::Arguments<'_>) {
        let kind = kind as usize;
        if self.quiet.load(Relaxed) {
            self.print(Level::Warn, message);
        } else if self.limits[kind].allows() {
            self.report_suppressed(kind);
            self.print(Level::Warn, message);
        } else {
            self.suppressed[kind].add(1, Relaxed);
            self.debug(debug_fmt!("past the rate limit: {}", message));
        }
    }

    /// Prints `reason` at debug level, and returns `EINVAL`.
    #[cold]
    pub(crate) fn invalid(&self, reason: DebugMessage<'_>) -> Error {
        self.debug(reason);
        EINVAL
    }

    /// Says how many warnings of each kind were suppressed, and have not been reported yet.
    pub(crate) fn flush(&self) {
        (0..SUBJECTS.len()).for_each(|kind| self.report_suppressed(kind));
    }

    fn report_suppressed(&self, kind: usize) {
        if let count @ 1.. = self.suppressed[kind].xchg(0, Relaxed) {
            self.print(
                Level::Info,
                fmt!("suppressed {} warnings about {}", count, SUBJECTS[kind]),
            );
        }
    }
}
