// SPDX-License-Identifier: GPL-2.0

//! An Ethernet switch for models of the card, whose links and paths can lose frames or be slow.
//!
//! Its control socket takes a [`Request`] in the form that the model's does.

#![forbid(unsafe_code)]

#[path = "../../serve/framing.rs"]
mod framing;
#[path = "../../pause_frame.rs"]
mod pause_frame;
mod queue;
#[allow(dead_code)] // The switch only reads headers and marks them.
#[path = "../../roce/mod.rs"]
mod roce;
mod switch;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use argh::FromArgs;
use parking_lot::{Condvar, Mutex};
use serde_json::{json, Value};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};
use switch::{Request, Switch};

/// Frames may be this late, so that the switch does not wake for each. Rates stay exact.
const TIMER_SLACK: Duration = Duration::from_micros(500);
/// A card is read again after this time, in case its link has been mended.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// A learning switch for models of the card. It runs until it is ended.
#[derive(FromArgs)]
struct Flags {
    /// the socket to make for one card's --wire-connect; links are numbered from 1 in this order
    #[argh(option)]
    link: Vec<PathBuf>,
    /// the control socket to make; it appears once the switch is ready
    #[argh(option)]
    control: PathBuf,
}

struct State {
    switch: Switch,
    /// The card on each link, while one is connected.
    cards: Vec<Option<UnixStream>>,
}

impl State {
    /// Sends what is due. One write for each card wakes it once.
    fn deliver(&mut self) {
        self.switch.advance(Instant::now());
        let mut batches = vec![Vec::new(); self.cards.len()];
        for (link, frame) in self.switch.delivered.drain(..) {
            framing::append(&mut batches[link], &frame);
        }
        for (batch, card) in batches.iter().zip(&mut self.cards) {
            // A card that has gone gets nothing.
            let _ = card.as_mut().map(|card| card.write_all(batch));
        }
    }
}

struct Shared {
    state: Mutex<State>,
    frames_wait: Condvar,
}

impl Shared {
    fn keep_time(&self) {
        let mut state = self.state.lock();
        loop {
            match state.switch.deadline() {
                Some(due) => _ = self.frames_wait.wait_until(&mut state, due + TIMER_SLACK),
                None => self.frames_wait.wait(&mut state),
            }
            state.deliver();
        }
    }

    fn carry(&self, link: usize, card: UnixStream) -> io::Result<()> {
        self.state.lock().cards[link] = Some(card.try_clone()?);
        let mut input = BufReader::with_capacity(framing::MAX_LENGTH, card);
        let mut bytes = 0;
        loop {
            let mut frame = Vec::new();
            framing::read(&mut input, &mut frame)?;
            bytes += frame.len();
            let mut state = self.state.lock();
            let now = Instant::now();
            state.switch.receive(link, frame, now);
            if !input.buffer().is_empty() && bytes < framing::MAX_LENGTH {
                continue;
            }
            bytes = 0;
            state.deliver();
            if state.switch.deadline().is_some() {
                self.frames_wait.notify_one();
            }
            // A slow link holds its card back, so that its queue stays short.
            let busy = state.switch.idle_at(link, now) - now;
            drop(state);
            thread::sleep(busy.min(LONGEST_HOLD));
        }
    }

    fn answer(&self, mut client: &UnixStream) -> io::Result<()> {
        for line in BufReader::new(client).split(b'\n') {
            let request: Value = serde_json::from_slice(&line?).unwrap_or_default();
            let id = request["id"].clone();
            let reply = match self.run(request) {
                Ok(()) => json!({"id": id, "ok": null}),
                Err(error) => json!({"id": id, "error": error.to_string()}),
            };
            client.write_all(format!("{reply}\n").as_bytes())?;
        }
        Ok(())
    }

    fn run(&self, request: Value) -> Result<()> {
        let request: Request = serde_json::from_value(request)?;
        self.state.lock().switch.run(request)?;
        self.frames_wait.notify_one();
        Ok(())
    }
}

fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).with_context(|| format!("cannot listen on {path:?}"))
}

fn main() -> Result<()> {
    let flags: Flags = argh::from_env();
    let links = flags.link.iter().map(|path| listen(path));
    let links: Vec<UnixListener> = links.collect::<Result<_>>()?;
    let control = listen(&flags.control)?;
    let shared = &Shared {
        state: Mutex::new(State {
            switch: Switch::new(links.len()),
            cards: links.iter().map(|_| None).collect(),
        }),
        frames_wait: Condvar::new(),
    };
    thread::scope(|scope| {
        scope.spawn(|| shared.keep_time());
        for (number, link) in links.iter().enumerate() {
            scope.spawn(move || {
                for card in link.incoming().flatten() {
                    let _ = shared.carry(number, card);
                    shared.state.lock().cards[number] = None;
                }
            });
        }
        for client in control.incoming().flatten() {
            scope.spawn(move || shared.answer(&client));
        }
    });
    Ok(())
}
