// SPDX-License-Identifier: GPL-2.0

//! Numbers in few bytes, since `blame` holds millions of QPs.

use std::ops::Not;

use serde::{Deserialize, Deserializer, Serialize};

/// Returns `value`, or the type's greatest if it does not fit.
pub fn capped<T: TryFrom<u64> + Default + Not<Output = T>>(value: u64) -> T {
    T::try_from(value).unwrap_or(!T::default())
}

pub fn read_capped<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<u64> + Default + Not<Output = T>,
{
    u64::deserialize(input).map(capped)
}

/// Milliseconds since 1970 in 48 bits, with the highest first so that times compare. 0 is no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "u64", into = "u64")]
pub struct Time([u16; 3]);

impl Time {
    pub fn ms(self) -> u64 {
        let [high, middle, low] = self.0.map(u64::from);
        high << 32 | middle << 16 | low
    }
}

impl From<u64> for Time {
    fn from(ms: u64) -> Self {
        Self([capped(ms >> 32), (ms >> 16) as u16, ms as u16])
    }
}

impl From<Time> for u64 {
    fn from(time: Time) -> Self {
        time.ms()
    }
}
