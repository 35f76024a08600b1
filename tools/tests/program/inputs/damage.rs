// SPDX-License-Identifier: GPL-2.0

//! Input that cannot be used gets a message that names the cause.

use serde_json::{json, Value};

use super::{blame, forms::gzip, recording, sample, text_of, Snapshot, SAMPLE};

/// Gives `blame` the first three hosts in one file, and `last` in another.
#[track_caller]
fn assert_last_is_named(last: &str, message: &str) {
    let outcome = blame("--json", &[&text_of(&sample()[..3]), last]);
    let verdict: Value = serde_json::from_str(&outcome.output).unwrap();
    let [Value::String(problem)] = &verdict["problems"].as_array().unwrap()[..] else {
        panic!("{message}: {}", verdict["problems"]);
    };
    assert!(
        problem.starts_with("the snapshot of host4 in file1 "),
        "{problem}"
    );
    assert!(
        problem.contains(message),
        "{problem} does not say {message}"
    );
    assert!(outcome.notes.contains(problem));
    assert_eq!(outcome.status, 1);
    assert_eq!(verdict["hosts"], json!(["host1", "host2", "host3"]));
    assert_eq!(verdict["missing"], json!(["192.0.2.4"]));
}

#[test]
fn a_damaged_snapshot_is_named_and_the_rest_is_used() {
    for is_old in [true, false] {
        let lines = Snapshot {
            is_old,
            ..sample().remove(3)
        }
        .lines();
        let text = lines.concat();
        let without = |place: usize| [&lines[..place], &lines[place + 1..]].concat().concat();
        let nested = format!(r#""qpn":{}"#, "[".repeat(30_000));
        for (damaged, message) in [
            (without(lines.len() - 1), "no last line"),
            (without(3), "missing or changed"),
            (without(0), "missing or changed"),
            (text.replace("RTS", "ERR"), "lines are missing"),
            (
                text.replace(r#""qpn":"#, r#""qpn":-"#),
                "a qp line cannot be read",
            ),
            (
                text.replace(r#""qpn":"#, &nested),
                "a qp line cannot be read",
            ),
            (text.replace(r#""peer":"#, "\n"), "a qp line cannot be read"),
            (text.replace("snapshot/1", "snapshot/2"), "has version 2"),
        ] {
            assert_last_is_named(&damaged, message);
        }
    }
}

#[test]
fn no_order_or_copy_of_the_other_lines_hides_a_missing_one() {
    for (is_old, message) in [
        (true, "from 0.3.0 and has lost the order"),
        (false, "missing"),
    ] {
        let lines = Snapshot {
            is_old,
            ..sample().remove(3)
        }
        .lines();
        for missing in 0..lines.len() - 1 {
            let mut rest = lines.clone();
            rest[missing] = lines[missing + 1].clone();
            rest.sort();
            assert_last_is_named(&rest.concat(), message);
        }
    }
}

#[test]
fn a_qp_of_an_unknown_card_or_process_is_damage() {
    for (key, value) in [("card", json!("other")), ("process", json!(9))] {
        let mut last = sample().remove(3);
        last.each("qp").next().unwrap()[key] = value;
        assert_last_is_named(&text_of(&[last]), "missing or changed");
    }
}

#[test]
fn input_without_a_snapshot_gives_no_verdict() {
    for (options, content, message) in [
        (
            "",
            &b"srun: error: no such job\n"[..],
            "file0 has no snapshot",
        ),
        ("", b"", "file0 has no snapshot"),
        (
            "/no/such/file",
            b"",
            "cannot read /no/such/file: No such file",
        ),
        ("/", b"", "cannot read /: Is a directory"),
        ("", b"\x28\xb5\x2f\xfd\x04\x58", "pipe it through zstdcat"),
        ("", b"\xfd7zXZ\0\0\x04", "pipe it through xzcat"),
    ] {
        let outcome = blame(options, &[content]);
        assert_eq!((outcome.status, outcome.output.as_str()), (1, ""));
        assert!(outcome.notes.contains(message), "{}", outcome.notes);
    }
}

#[test]
fn what_comes_before_the_damage_in_a_gzip_file_is_used() {
    let text = recording(SAMPLE);
    let cut = [gzip(&text), gzip(&text)[..20].to_vec()].concat();
    let outcome = blame("", &[cut]);
    assert_eq!(outcome.output, blame("", &[text]).output);
    assert!(outcome
        .notes
        .contains("cannot read file0: its gzip data is damaged"));
    assert_eq!(outcome.status, 1);
}
