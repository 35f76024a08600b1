// SPDX-License-Identifier: GPL-2.0

//! Limits on how long a client may take, and on how many clients there may be.

use std::{
    cell::Cell,
    collections::VecDeque,
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use nix::{
    libc::POLLRDHUP,
    poll::{poll, PollFd, PollFlags, PollTimeout},
};

/// A connection whose reads and writes fail from a deadline on, however its client spaces its bytes.
pub struct Socket {
    pub stream: Arc<TcpStream>,
    deadline: Cell<Instant>,
}

impl Socket {
    pub fn new(stream: Arc<TcpStream>, patience: Duration) -> Self {
        Self {
            stream,
            deadline: Cell::new(Instant::now() + patience),
        }
    }

    /// Sets a new deadline.
    pub fn allow(&self, patience: Duration) {
        self.deadline.set(Instant::now() + patience);
    }

    /// A write succeeds even if the client has given up, so this is how to tell.
    pub fn has_hung_up(&self) -> bool {
        let hangup = PollFd::new(self.stream.as_fd(), PollFlags::from_bits_retain(POLLRDHUP));
        poll(&mut [hangup], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    }

    fn time_left(&self) -> io::Result<Duration> {
        match self
            .deadline
            .get()
            .saturating_duration_since(Instant::now())
        {
            Duration::ZERO => Err(io::ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }
}

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        (&*self.stream).read(buffer)
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        (&*self.stream).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A set of connections of which there may be only so many. A new one ends the oldest.
pub struct Quota {
    limit: usize,
    /// Oldest first.
    members: Mutex<VecDeque<Arc<TcpStream>>>,
}

/// Dropping it takes the connection out of its quota.
pub struct Membership<'a> {
    quota: &'a Quota,
    stream: Arc<TcpStream>,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            members: Mutex::default(),
        }
    }

    pub fn join(&self, stream: &Arc<TcpStream>) -> Membership<'_> {
        let mut members = self.members.lock().unwrap();
        members.push_back(stream.clone());
        let excess = members.len().saturating_sub(self.limit);
        for oldest in members.drain(..excess) {
            // A shutdown fails only if the connection has ended already.
            let _ = oldest.shutdown(Shutdown::Both);
        }
        Membership {
            quota: self,
            stream: stream.clone(),
        }
    }
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        let mut members = self.quota.members.lock().unwrap();
        members.retain(|it| !Arc::ptr_eq(it, &self.stream));
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_read_fails_at_the_deadline_and_a_hangup_is_seen() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = Socket::new(
            Arc::new(listener.accept().unwrap().0),
            Duration::from_millis(10),
        );
        assert!((&socket).read(&mut [0]).is_err() && !socket.has_hung_up());

        drop(client);
        socket.allow(Duration::from_secs(600));
        assert!((&socket).read(&mut [0]).unwrap() == 0 && socket.has_hung_up());
    }
}
