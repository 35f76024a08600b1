// SPDX-License-Identifier: GPL-2.0

//! The frames of priority flow control (IEEE 802.1Qbb). All traffic is taken to have priority 0.
//!
//! A frame gives its time in quanta of 512 bits. A quantum lasts 1 µs here, since an emulated wire
//! is far slower than the speed that its card reports.

use std::time::Duration;

const DESTINATION: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 1];
/// The type of MAC control frames, the opcode, and the bit of priority 0.
const HEADER: [u8; 6] = [0x88, 0x08, 0x01, 0x01, 0, 1];
const MIN_FRAME: usize = 60;
pub(crate) const LONGEST: Duration = Duration::from_micros(u16::MAX as u64);

/// Returns a frame that asks the other end of the link to send nothing for `time`.
pub(crate) fn build(source: [u8; 6], time: Duration) -> Vec<u8> {
    let quanta = time.min(LONGEST).as_micros() as u16;
    let mut frame = [DESTINATION, source, HEADER].concat();
    frame.extend(quanta.to_be_bytes());
    frame.resize(MIN_FRAME, 0);
    frame
}

/// Returns the time that `frame` asks for, if it is a pause frame.
pub(crate) fn parse(frame: &[u8]) -> Option<Duration> {
    let quanta = frame.get(12..)?.strip_prefix(&HEADER)?.first_chunk()?;
    Some(Duration::from_micros(u16::from_be_bytes(*quanta).into()))
}
