// SPDX-License-Identifier: GPL-2.0

//! Just enough of the rings and the RDMA core for the work queues to build.

pub(crate) mod hw {
    use crate::{fw::doorbell, prelude::Result};

    pub(crate) struct Bell;

    impl Bell {
        pub(crate) fn ring(&self, _: doorbell::Ring, _index: u16) {}
    }

    /// Its own geometry, and no memory.
    #[derive(Clone, Copy)]
    pub(crate) struct Ring(pub(crate) u16);

    impl Ring {
        pub(crate) fn geometry(&self) -> Self {
            *self
        }

        pub(crate) fn mask(self) -> u16 {
            self.0
        }

        pub(crate) fn next(self, index: u16) -> u16 {
            index.wrapping_add(1) & self.0
        }

        pub(crate) fn distance(self, from: u16, to: u16) -> u16 {
            to.wrapping_sub(from) & self.0
        }

        pub(crate) fn slot_mut(&mut self, index: u16) -> Result<&mut [u8]> {
            assert!(index <= self.0);
            Ok(&mut [])
        }
    }
}

pub(crate) mod verbs {
    pub(crate) struct Device;
}

pub(crate) mod rdma {
    pub(crate) mod request {
        use crate::prelude::Result;

        pub(crate) struct RequestId(pub(crate) usize);
        /// Its length.
        pub(crate) type Sge = u32;
        pub(crate) type ReceiveRequests<'a> = std::iter::Once<(RequestId, Result<&'a [Sge]>)>;
        pub(crate) type SendRequests<'a, T> = std::iter::Once<SendRequest<'a, T>>;

        pub(crate) struct SendRequest<'a, T> {
            pub(crate) device: &'a T,
            pub(crate) id: RequestId,
            pub(crate) signaled: bool,
            pub(crate) sequenced: bool,
        }

        impl<T> SendRequest<'_, T> {
            pub(crate) fn into_id(self) -> RequestId {
                self.id
            }
        }
    }

    pub(crate) mod completion {
        use super::request::RequestId;

        pub(crate) enum Status {
            LocalLength,
            LocalOperation,
            LocalProtection,
            Flushed,
            WindowBind,
            BadResponse,
            LocalAccess,
            RemoteInvalidRequest,
            RemoteAccess,
            RemoteOperation,
            RetriesExceeded,
            RnrRetriesExceeded,
            General,
        }

        #[derive(Clone, Copy)]
        pub(crate) struct SendOpcode;

        pub(crate) enum Message {
            Send,
            SendWithImmediate([u8; 4]),
            SendWithInvalidate(u32),
            WriteWithImmediate([u8; 4]),
        }

        pub(crate) struct Origin {
            pub(crate) mac: [u8; 6],
            pub(crate) ipv4: bool,
            pub(crate) tagged: bool,
            pub(crate) vlan_id: u16,
            pub(crate) priority: u8,
        }

        pub(crate) struct Received {
            pub(crate) message: Message,
            pub(crate) len: u32,
            pub(crate) source_qpn: u32,
            pub(crate) origin: Option<Origin>,
        }

        pub(crate) enum Outcome {
            Failed,
            Sent,
            Received(Received),
        }

        pub(crate) struct Completions<'a> {
            pub(crate) room: usize,
            pub(crate) list: &'a mut Vec<(usize, Outcome)>,
        }

        impl Completions<'_> {
            pub(crate) fn is_full(&self) -> bool {
                self.room == 0
            }

            fn push(&mut self, id: RequestId, outcome: Outcome) {
                self.room = self.room.checked_sub(1).expect("a completion is lost");
                self.list.push((id.0, outcome));
            }

            pub(crate) fn failed(&mut self, id: RequestId, _: Status, _: u32) {
                self.push(id, Outcome::Failed);
            }

            pub(crate) fn sent(&mut self, id: RequestId, _: SendOpcode, _: u32) {
                self.push(id, Outcome::Sent);
            }

            pub(crate) fn received(&mut self, id: RequestId, received: Received) {
                self.push(id, Outcome::Received(received));
            }
        }
    }
}
