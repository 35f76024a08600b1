// SPDX-License-Identifier: GPL-2.0

//! The wire: frames on a Unix socket, each after its big-endian 32-bit length, as QEMU's
//! `-netdev stream` sends them.

use super::Shared;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;
use std::{mem, thread};

const RETRY: Duration = Duration::from_millis(100);
/// The most that QEMU sends. More means that the peer speaks something else.
const MAX_LENGTH: usize = 68 << 10;

pub(crate) enum Peer {
    Listen(UnixListener),
    Connect(PathBuf),
}

impl Peer {
    pub(super) fn own_socket(&self) -> Option<PathBuf> {
        match self {
            Self::Listen(listener) => Some(listener.local_addr().ok()?.as_pathname()?.into()),
            Self::Connect(_) => None,
        }
    }

    fn meet(&self) -> io::Result<UnixStream> {
        match self {
            Self::Listen(listener) => Ok(listener.accept()?.0),
            Self::Connect(path) => UnixStream::connect(path),
        }
    }
}

pub(super) fn serve(shared: &Shared, peer: &Peer) {
    loop {
        let Ok(stream) = peer.meet() else {
            thread::sleep(RETRY);
            continue;
        };
        shared.with(|card| card.asic.port.has_peer = true);
        // Reading never waits for writing, so two full sockets cannot block each other.
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = send(shared, &stream);
                let _ = stream.shutdown(Shutdown::Write);
            });
            if let Err(error) = receive(shared, &stream) {
                if error.kind() == io::ErrorKind::InvalidData {
                    eprintln!("ionic-model: dropping the wire's peer: {error}");
                }
            }
            let _ = stream.shutdown(Shutdown::Both);
            shared.with(|card| {
                card.asic.port.has_peer = false;
                card.asic.port.to_wire.clear();
            });
            shared.wire_has_work.notify_one();
        });
    }
}

fn receive(shared: &Shared, stream: &UnixStream) -> io::Result<()> {
    let mut input = BufReader::with_capacity(MAX_LENGTH, stream);
    let mut frame = Vec::new();
    loop {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_LENGTH {
            let cause = format!("it announced a frame of {length} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        frame.resize(length, 0);
        input.read_exact(&mut frame)?;
        shared.with(|card| card.receive(&frame));
    }
}

fn send(shared: &Shared, mut stream: &UnixStream) -> io::Result<()> {
    loop {
        let mut state = shared.state.lock();
        shared.wire_has_work.wait_while(&mut state, |state| {
            state.card.asic.port.has_peer && state.card.asic.port.to_wire.is_empty()
        });
        if !state.card.asic.port.has_peer {
            return Ok(());
        }
        drop(state);

        let mut bytes = Vec::new();
        for frame in shared.with(|card| mem::take(&mut card.asic.port.to_wire)) {
            bytes.extend((frame.len() as u32).to_be_bytes());
            bytes.extend(frame);
        }
        stream.write_all(&bytes)?;
    }
}
