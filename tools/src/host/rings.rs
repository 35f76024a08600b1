// SPDX-License-Identifier: GPL-2.0

//! Reads the devices' files `rings` once in every tick, on a thread of its own.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{
        mpsc::{self, RecvTimeoutError, Sender},
        Arc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::devices::Device;
use crate::model::{
    name::Name,
    rings::{Record, Recording},
    snapshot::TICK_MS,
};

/// One read of a file in sysfs gives at most a page, which has at least this many bytes.
const READ_BYTES: usize = 4096;

fn sample(file: &File, mut take: impl FnMut(Record)) -> io::Result<()> {
    let mut buffer = [0; READ_BYTES];
    for offset in (0..).step_by(READ_BYTES) {
        let length = file.read_at(&mut buffer, offset)?;
        let records = buffer[..length].chunks_exact(Record::SIZE);
        records.filter_map(Record::parse).for_each(&mut take);
        if length < READ_BYTES {
            break;
        }
    }
    Ok(())
}

/// Samples until it is stopped or dropped, or its recording is full.
pub struct Recorder {
    stop: Sender<()>,
    thread: JoinHandle<Recording>,
}

impl Recorder {
    /// The recording leaves out a device whose file cannot be read to the end.
    pub fn start(devices: &[Arc<Device>]) -> Self {
        let open = |it: &Arc<Device>| Some((Name::new(&it.name), it.open_rings().ok()?));
        let mut files: Vec<(Name, File)> = devices.iter().filter_map(open).collect();
        let (stop, stopped) = mpsc::channel();
        let record = move || {
            let mut recording = Recording::default();
            // The driver's first read takes longer than the others, so it comes before the start.
            let mut take_sample = |recording: &mut Recording| {
                files.retain(|(card, file)| sample(file, |it| recording.add(*card, it)).is_ok());
            };
            take_sample(&mut recording);
            let start = Instant::now();
            let mut goes_on = true;
            while goes_on && !recording.is_full() {
                let next = Duration::from_millis(TICK_MS * (u64::from(recording.ticks) + 1));
                let pause = next.saturating_sub(start.elapsed());
                goes_on = stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
                recording.advance_to(start.elapsed());
                take_sample(&mut recording);
            }
            recording.cards = files.into_iter().map(|(card, _)| card).collect();
            recording
        };
        let thread = thread::spawn(record);
        Self { stop, thread }
    }

    pub fn stop(self) -> Recording {
        drop(self.stop);
        self.thread.join().expect("the thread has not panicked")
    }
}
