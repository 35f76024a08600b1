// SPDX-License-Identifier: GPL-2.0

//! The text that a snapshot travels as. `docs/blame.md` describes it.

use flate2::Crc;
use percent_encoding::{utf8_percent_encode, AsciiSet, NON_ALPHANUMERIC};
use serde::Serialize;
use serde_json::{json, Value};

use super::json::to_text;
use crate::model::snapshot::Snapshot;

const MARK: &str = "ionic-snapshot/1";
const ESCAPED_IN_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Writes a record's kind and its object, without zeros and empty texts.
fn body(kind: &str, record: &impl Serialize) -> String {
    let mut value = json!(record);
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, it| *it != 0 && *it != false && *it != "" && *it != json!([]));
    }
    format!("{kind} {}", to_text(&value))
}

/// Each line says whose it is, since `srun` and `pdsh` mix the lines of all hosts. The last has the
/// CRC-32 of the kinds and objects of those before it.
pub fn to_lines(snapshot: &Snapshot, id: u32) -> String {
    let mut bodies = vec![body("host", &snapshot.host)];
    bodies.extend(snapshot.cards.iter().map(|it| body("card", it)));
    bodies.extend(snapshot.addresses.iter().map(|it| body("address", it)));
    bodies.extend(snapshot.processes.iter().map(|it| body("process", it)));
    bodies.extend(snapshot.qps.iter().map(|it| body("qp", it)));
    bodies.extend(snapshot.foreign.iter().map(|it| body("foreign", it)));
    let unconnected = snapshot.unconnected.iter();
    bodies.extend(unconnected.map(|it| body("unconnected", it)));
    let mut crc = Crc::new();
    for body in &bodies {
        crc.update(body.as_bytes());
    }
    bodies.push(body("end", &json!({"crc": crc.sum()})));

    let host = utf8_percent_encode(&snapshot.host.name, ESCAPED_IN_HOST);
    let line = |body| format!("{MARK} {host}/{id:08x} {body}");
    bodies.iter().map(line).collect::<Vec<_>>().join("\n")
}
