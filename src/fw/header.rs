// SPDX-License-Identifier: GPL-2.0

//! Header templates: the Ethernet, IP and UDP headers that the card puts in front of each packet.
//!
//! The card fills in lengths and checksums.

/// The UDP port of RoCEv2.
/// C: `ROCE_V2_UDP_DPORT`.
pub(crate) const ROCE_PORT: u16 = 4791;

codes! {
    /// Which headers a template has, so that the card finds the fields that it fills in.
    ///
    /// C: `enum ionic_tfp_csum_profiles`.
    CsumProfile {
        /// C: `IONIC_TFP_CSUM_PROF_ETH_IPV4_UDP`.
        Ipv4 = 0,
        /// C: `IONIC_TFP_CSUM_PROF_ETH_QTAG_IPV4_UDP`.
        VlanIpv4 = 1,
        /// C: `IONIC_TFP_CSUM_PROF_ETH_IPV6_UDP`.
        Ipv6 = 2,
        /// C: `IONIC_TFP_CSUM_PROF_ETH_QTAG_IPV6_UDP`.
        VlanIpv6 = 3,
    }
}

/// Where packets go, and how they are marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    /// The source MAC address.
    pub(crate) smac: [u8; 6],
    /// The destination MAC address.
    pub(crate) dmac: [u8; 6],
    /// The whole tag, priority included.
    pub(crate) vlan_tag: Option<u16>,
    /// The addresses are IPv4, in their last four bytes.
    pub(crate) ipv4: bool,
    /// The source IP address.
    pub(crate) saddr: [u8; 16],
    /// The destination IP address.
    pub(crate) daddr: [u8; 16],
    /// The DSCP and ECN bits.
    pub(crate) traffic_class: u8,
    /// The flow label, which only IPv6 has.
    pub(crate) flow_label: u32,
    /// The hop limit, or IPv4's time to live.
    pub(crate) hop_limit: u8,
    /// The UDP source port.
    pub(crate) udp_sport: u16,
}

/// The headers for one [`Path`].
pub(crate) struct HeaderTemplate {
    bytes: [u8; Self::MAX_LEN],
    len: usize,
    profile: CsumProfile,
}

impl HeaderTemplate {
    /// Ethernet, VLAN, IPv6 and UDP.
    /// C: `IB_ETH_BYTES + IB_VLAN_BYTES + IB_GRH_BYTES + IB_UDP_BYTES`.
    pub(crate) const MAX_LEN: usize = 14 + 4 + 40 + 8;

    /// Builds the headers.
    pub(crate) fn new(path: &Path) -> Self {
        /// C: `IPPROTO_UDP`.
        const UDP: u8 = 17;
        /// C: `IP_DF >> 8`.
        const DONT_FRAGMENT: u8 = 0x40;

        let mut template = Self {
            bytes: [0; Self::MAX_LEN],
            len: 0,
            profile: match (path.ipv4, path.vlan_tag) {
                (true, None) => CsumProfile::Ipv4,
                (true, Some(_)) => CsumProfile::VlanIpv4,
                (false, None) => CsumProfile::Ipv6,
                (false, Some(_)) => CsumProfile::VlanIpv6,
            },
        };
        template.put(&path.dmac).put(&path.smac);
        if let Some(tag) = path.vlan_tag {
            template.put(&[0x81, 0x00]).put(&tag.to_be_bytes());
        }
        // The lengths are placeholders, with the values that the card gets from the C driver.
        if path.ipv4 {
            template
                .put(&[0x08, 0x00])
                .put(&[0x45, path.traffic_class, 0xff, 0xff])
                .put(&[0, 0, DONT_FRAGMENT, 0])
                .put(&[path.hop_limit, UDP, 0, 0])
                .put(&path.saddr[12..])
                .put(&path.daddr[12..]);
        } else {
            let first = 6 << 28 | u32::from(path.traffic_class) << 20 | path.flow_label & 0xf_ffff;
            template
                .put(&[0x86, 0xdd])
                .put(&first.to_be_bytes())
                .put(&[0, EMPTY_DATAGRAM, UDP, path.hop_limit])
                .put(&path.saddr)
                .put(&path.daddr);
        }
        template
            .put(&path.udp_sport.to_be_bytes())
            .put(&ROCE_PORT.to_be_bytes())
            .put(&[0, EMPTY_DATAGRAM, 0, 0]);
        template
    }

    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    /// Returns the headers.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Returns which headers they are.
    pub(crate) fn profile(&self) -> CsumProfile {
        self.profile
    }
}

/// The bytes of UDP header, BTH, DETH and ICRC.
/// C: `IB_UDP_BYTES + IB_BTH_BYTES + IB_DETH_BYTES + IB_ICRC_BYTES`.
const EMPTY_DATAGRAM: u8 = 8 + 12 + 8 + 4;
