// SPDX-License-Identifier: GPL-2.0

//! The statistics of an Ethernet port, which only an ioctl gives. `linux/ethtool.h` has the numbers.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::{
    errno::Errno,
    libc::{self, IFNAMSIZ, SIOCETHTOOL},
};

const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GSSET_INFO: u32 = 0x37;
const SS_STATS: u32 = 1;
const NAME_BYTES: usize = 32;

/// `struct ifreq`, with the member `ifr_data`.
#[repr(C)]
struct Request {
    name: [u8; IFNAMSIZ],
    data: *mut u8,
    rest_of_union: [u8; 16],
}

/// Returns the `length` bytes that the kernel puts behind a command's `header`. It puts none there if
/// the count in the header is not its own.
#[expect(unsafe_code, reason = "an ioctl takes a pointer")]
fn ask(socket: BorrowedFd<'_>, netdev: &str, header: &[u32], length: usize) -> io::Result<Vec<u8>> {
    let mut data: Vec<u8> = header.iter().flat_map(|it| it.to_ne_bytes()).collect();
    let start = data.len();
    data.resize(start + length, 0);
    let mut request = Request {
        name: std::array::from_fn(|at| netdev.as_bytes().get(at).copied().unwrap_or(0)),
        data: data.as_mut_ptr(),
        rest_of_union: [0; 16],
    };
    // SAFETY: `request` is as large as an `ifreq`. Each caller gives room for as many items as its
    // header asks for, which is not 0, and Linux writes no more than those.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), SIOCETHTOOL as _, &raw mut request) };
    Errno::result(status)?;
    Ok(data.split_off(start))
}

/// What a port's MAC has counted, for all functions and protocols.
#[derive(Clone, Copy, Default)]
pub struct MacCounts {
    /// The pause frames for the link and for a priority.
    pub tx_pauses: u64,
    pub rx_pauses: u64,
    pub rx_bytes: u64,
}

impl MacCounts {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            tx_pauses: self.tx_pauses.saturating_sub(earlier.tx_pauses),
            rx_pauses: self.rx_pauses.saturating_sub(earlier.rx_pauses),
            rx_bytes: self.rx_bytes.saturating_sub(earlier.rx_bytes),
        }
    }
}

/// Returns the counts of a port of the socket's namespace.
pub fn mac_counts(socket: BorrowedFd<'_>, netdev: &str) -> Option<MacCounts> {
    let [low, high] = match cfg!(target_endian = "little") {
        true => [1 << SS_STATS, 0],
        false => [0, 1 << SS_STATS],
    };
    let count = ask(socket, netdev, &[GSSET_INFO, 0, low, high], 4).ok()?;
    let count = u32::from_ne_bytes(*count.first_chunk()?);
    let items = Some(count as usize).filter(|&it| it != 0)?;
    let names = ask(
        socket,
        netdev,
        &[GSTRINGS, SS_STATS, count],
        items * NAME_BYTES,
    )
    .ok()?;
    let values = ask(socket, netdev, &[GSTATS, count], items * 8).ok()?;
    let value = |wanted: String| {
        let is_wanted = |name: &[u8]| name.starts_with(wanted.as_bytes());
        let place = names.chunks(NAME_BYTES).position(is_wanted)?;
        Some(u64::from_ne_bytes(*values[8 * place..].first_chunk()?))
    };
    let pauses = |way| {
        let link = value(format!("frames_{way}_pause\0"))?;
        Some(link.saturating_add(value(format!("frames_{way}_pripause\0"))?))
    };
    Some(MacCounts {
        tx_pauses: pauses("tx")?,
        rx_pauses: pauses("rx")?,
        rx_bytes: value("octets_rx_ok\0".to_owned())?,
    })
}
