// SPDX-License-Identifier: GPL-2.0

//! Sorts a list of a few hundred items. The host tests build this file too.
//!
//! The sort of `core` is recursive, and each of its calls can take 4 KiB of the kernel's stack.

/// Sorts `items` by insertion, which is fastest if they are nearly in order.
pub(super) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for next in 1..items.len() {
        let next_key = key(&items[next]);
        let before = items[..next].iter().rposition(|it| key(it) <= next_key);
        let place = before.map_or(0, |before| before + 1);
        items[place..=next].rotate_right(1);
    }
}
