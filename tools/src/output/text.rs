// SPDX-License-Identifier: GPL-2.0

//! Names, numbers and times as people read them.

use std::{collections::BTreeMap, sync::Mutex};

use jiff::{tz::TimeZone, Timestamp};

use crate::host::wall_clock;

/// A name may hold a newline or an escape code, which must not reach the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            '\t' | '\n' | '\r' => shown.extend(character.escape_debug()),
            _ if character.escape_debug().len() == 1 => shown.push(character),
            ..='\u{ff}' => shown += &format!("\\x{:02x}", u32::from(character)),
            _ => shown.extend(character.escape_unicode()),
        }
    }
    shown
}

/// Writes a number with at most four digits, and a prefix.
pub fn short(mut number: f64) -> String {
    for prefix in ["", "k", "M", "G", "T"] {
        if number < 9999.5 {
            return format!("{number:.0}{prefix}");
        }
        number /= 1000.0;
    }
    format!("{number:.0}P")
}

/// A lookup may ask a server, so each user is looked up once.
pub fn user_name(uid: u64) -> String {
    static NAMES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap();
    let name = || look_up(uid).unwrap_or_else(|| uid.to_string());
    names.entry(uid).or_insert_with(name).clone()
}

#[cfg(not(target_feature = "crt-static"))]
fn look_up(uid: u64) -> Option<String> {
    let uid = nix::unistd::Uid::from_raw(uid.try_into().ok()?);
    Some(nix::unistd::User::from_uid(uid).ok()??.name)
}

/// A static glibc would load the host's modules of NSS, and can crash in those of another version.
#[cfg(target_feature = "crt-static")]
fn look_up(uid: u64) -> Option<String> {
    let users = std::fs::read_to_string("/etc/passwd").ok()?;
    let mut users = users.lines().map(|it| it.split(':').collect::<Vec<_>>());
    let user = users.find(|it| it.get(2) == Some(&uid.to_string().as_str()))?;
    Some(user[0].to_owned())
}

/// Writes seconds since 1970 as the local time in `strftime`'s `form`. 0 stands for no time.
pub fn local_time(seconds: u64, form: &str) -> String {
    match i64::try_from(seconds).map(Timestamp::from_second) {
        Ok(Ok(time)) if seconds != 0 => {
            time.to_zoned(TimeZone::system()).strftime(form).to_string()
        }
        _ => "-".to_owned(),
    }
}

/// Writes the time, or the day if it is more than a day ago.
pub fn clock(seconds: u64) -> String {
    let is_recent = wall_clock().as_secs().saturating_sub(seconds) < 24 * 3600;
    local_time(seconds, if is_recent { "%H:%M" } else { "%b%d" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        let shown = printable("ü \"a'\\\n\x1b[1m\u{9b}\u{202e}");
        assert_eq!(shown, "ü \"a'\\\\n\\x1b[1m\\x9b\\u{202e}");
    }

    #[test]
    fn a_number_keeps_four_digits() {
        let numbers = [0.0, 9999.4, 9999.5, 1.8e19].map(short);
        assert_eq!(numbers, ["0", "9999", "10k", "18000P"]);
    }
}
