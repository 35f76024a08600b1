// SPDX-License-Identifier: GPL-2.0

//! The text that a snapshot travels as. `docs/blame.md` describes it.

use crc32fast::Hasher;
use percent_encoding::{utf8_percent_encode, AsciiSet, NON_ALPHANUMERIC};
use serde::Serialize;
use serde_json::{json, Value};

use super::json::to_text;
use crate::model::snapshot::{End, Snapshot};

pub const MARK: &str = "ionic-snapshot/";
pub const VERSION: &str = "1";
const ESCAPED_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Writes a record's kind and its object, without zeros and empty texts.
fn body(kind: &str, record: &impl Serialize) -> String {
    let mut value = json!(record);
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, it| *it != 0 && *it != false && *it != "" && *it != json!([]));
    }
    format!("{kind} {}", to_text(&value))
}

fn bodies(snapshot: &Snapshot) -> Vec<String> {
    let mut bodies = vec![body("host", &snapshot.host)];
    bodies.extend(snapshot.cards.iter().map(|it| body("card", it)));
    bodies.extend(snapshot.addresses.iter().map(|it| body("address", it)));
    bodies.extend(snapshot.processes.iter().map(|it| body("process", it)));
    bodies.extend(snapshot.qps.iter().map(|it| body("qp", it)));
    bodies.extend(snapshot.foreign.iter().map(|it| body("foreign", it)));
    let unconnected = snapshot.unconnected.iter();
    bodies.extend(unconnected.map(|it| body("unconnected", it)));
    bodies.extend(snapshot.progress.iter().map(|it| body("progress", it)));
    bodies
}

/// Drops the CRCs that come twice, and returns the sum of the rest.
pub fn distinct_sum(crcs: &mut Vec<u32>) -> u64 {
    crcs.sort_unstable();
    crcs.dedup();
    crcs.iter().copied().map(u64::from).sum()
}

fn end_after(bodies: &[String]) -> End {
    let mut crc = Hasher::new();
    let mut crcs = Vec::new();
    for body in bodies {
        crc.update(body.as_bytes());
        crcs.push(crc32fast::hash(body.as_bytes()));
    }
    End {
        crc: crc.finalize(),
        sum: distinct_sum(&mut crcs),
    }
}

pub fn end_of(snapshot: &Snapshot) -> End {
    end_after(&bodies(snapshot))
}

/// Each line says whose it is, since `srun` and `pdsh` mix the lines of all hosts.
pub fn to_lines(snapshot: &Snapshot, id: u32) -> String {
    let mut bodies = bodies(snapshot);
    bodies.push(body("end", &end_after(&bodies)));

    let host = utf8_percent_encode(&snapshot.host.name, ESCAPED_IN_HOST);
    let line = |body| format!("{MARK}{VERSION} {host}/{id:08x} {body}");
    bodies.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{name::Name, snapshot::Address};

    #[test]
    fn the_last_line_has_the_crc_of_all_lines_and_the_sum_of_the_different_ones() {
        let mut snapshot = Snapshot::default();
        snapshot.host.name = "a b".to_owned();
        let address = Address {
            card: Name::new("c"),
            ..Address::default()
        };
        snapshot.addresses = vec![address; 2];
        // The figures are from Python's zlib.
        let expected = r#"ionic-snapshot/1 a%20b/0000001f host {"name":"a b"}
ionic-snapshot/1 a%20b/0000001f address {"card":"c"}
ionic-snapshot/1 a%20b/0000001f address {"card":"c"}
ionic-snapshot/1 a%20b/0000001f end {"crc":487555192,"sum":4771169725}"#;
        assert_eq!(to_lines(&snapshot, 31), expected);
    }
}
