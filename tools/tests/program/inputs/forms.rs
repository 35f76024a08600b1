// SPDX-License-Identifier: GPL-2.0

//! The form of the input changes nothing.

use std::{fs, io::Write, path::Path, process::Command};

use flate2::{write::GzEncoder, Compression};
use serde_json::json;

use super::{blame, in_project, recording, sample, text_of, verdict, Snapshot, SAMPLE};
use crate::host::Outcome;

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn reordered(text: &str, change: impl FnOnce(&mut Vec<&str>)) -> String {
    let mut lines = text.lines().collect();
    change(&mut lines);
    lines.join("\n")
}

/// Mixes the hosts' lines at random, and keeps each host's in their order.
fn mixed(text: &str) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let lines: Vec<&str> = text.lines().collect();
    let hosts = lines.split_inclusive(|line| line.contains(" end {"));
    let mut hosts: Vec<_> = hosts.map(<[_]>::iter).collect();
    let mut mixed = Vec::new();
    while mixed.len() < lines.len() {
        let host = random.usize(..hosts.len());
        mixed.extend(hosts[host].next().copied());
    }
    mixed.join("\n")
}

fn journal(text: &str) -> String {
    each_line(text, |line| {
        json!({"MESSAGE": line, "_PID": "7"}).to_string()
    })
}

fn docker(text: &str) -> String {
    let entry = |line: &str| json!({"log": format!("{line}\n"), "stream": "stdout"}).to_string();
    each_line(text, entry)
}

fn forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let prefixed = |prefix| each_line(text, |line| format!("{prefix}{line}"));
    let shuffle = |lines: &mut Vec<&str>| fastrand::Rng::with_seed(1).shuffle(lines);
    let lines: Vec<&str> = text.lines().collect();
    let texts = [
        ("srun", prefixed(" 12: ")),
        ("pdsh", prefixed("node-3.example: ")),
        (
            "warnings",
            prefixed("srun: warning: can't run\n\nno newline: "),
        ),
        ("mixed", mixed(text)),
        ("sorted", reordered(text, |lines| lines.sort())),
        ("newest first", reordered(text, |lines| lines.reverse())),
        ("twice", text.repeat(2)),
        (
            "each line twice",
            each_line(text, |it| format!("{it}\n{it}")),
        ),
        (
            "twice, sorted",
            reordered(&text.repeat(2), |lines| lines.sort()),
        ),
        ("twice, shuffled", reordered(&text.repeat(2), shuffle)),
        (
            "cut, then whole",
            format!("{}\n{text}", &text[..text.len() / 3]),
        ),
        ("crlf", text.replace('\n', "\r\n")),
        ("cr", text.replace('\n', "\r")),
        ("trailing spaces", text.replace('\n', " \t\n")),
        ("bom", format!("\u{feff}{text}")),
        (
            "ansible -o",
            format!("h | CHANGED | (stdout) {} (stderr) {{}}", lines.join(r"\n")),
        ),
        (
            "playbook's lines",
            format!("{:#}", json!({"stdout_lines": lines})),
        ),
        ("playbook's text", json!({"stdout": text}).to_string()),
        ("journalctl -o json", journal(text)),
        ("docker", docker(text)),
        ("docker in the journal", journal(&docker(text))),
    ];
    let wide = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| wide.encode_utf16().flat_map(bytes).collect();
    let mut noise = vec![0; 200_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let (first, second) = text.split_at(text.len() / 2);
    let mut forms = vec![
        ("utf-16", utf16(u16::to_le_bytes)),
        ("utf-16-be", utf16(u16::to_be_bytes)),
        ("binary", [&noise, text.as_bytes()].concat()),
        ("gzip", gzip(text)),
        ("gzip's members", [gzip(first), gzip(second)].concat()),
    ];
    forms.extend(texts.map(|(form, text)| (form, text.into_bytes())));
    forms
}

#[track_caller]
fn assert_same(form: &str, content: &[u8], clean: &Outcome) {
    let found = blame("--json", &[content]);
    assert_eq!((found.status, found.notes.as_str()), (0, ""), "{form}");
    assert_eq!(found.output, clean.output, "{form}");
}

#[test]
fn each_form_gives_the_verdict_of_a_clean_file() {
    let old = recording(SAMPLE);
    assert_eq!(
        verdict("", &[&old])["findings"][0]["blamed"]["host"],
        "host3"
    );
    let clean = blame("--json", &[&old]);
    for text in [text_of(&sample()), old] {
        for (form, content) in forms(&text) {
            assert_same(form, &content, &clean);
        }
    }
}

#[test]
fn no_order_of_a_recordings_lines_changes_its_verdict() {
    for file in fs::read_dir(in_project("tests/tool/snapshots")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let text = recording(&name);
        let shuffle = |lines: &mut Vec<&str>| fastrand::Rng::with_seed(2).shuffle(lines);
        let shuffled = reordered(&text_of(&Snapshot::all_in(&text)), shuffle);
        assert_same(&name, shuffled.as_bytes(), &blame("--json", &[text]));
    }
}

/// The files are what Debian's pdsh 2.34, ClusterShell 1.9.1 and ansible-core 2.14 printed when
/// they ran, on one machine, a command that prints each host's part of `SAMPLE` and a warning.
#[test]
fn the_output_of_real_launchers_is_read() {
    let clean = blame("--json", &[recording(SAMPLE)]);
    for name in [
        "pdsh",
        "clush",
        "clush-b",
        "ansible-o",
        "ansible-playbook-v",
    ] {
        let file = in_project(&format!("tests/tool/launchers/{name}.txt"));
        assert_same(name, &fs::read(file).unwrap(), &clean);
    }
}

#[test]
fn a_file_of_megabytes_is_read_also_if_it_is_one_line() {
    let mut snapshots = sample();
    for number in 0..1500 {
        snapshots[0].add("later", json!({"number": number, "text": "x".repeat(900)}));
    }
    let text = text_of(&snapshots);
    let clean = blame("--json", &[recording(SAMPLE)]);
    assert_same("lines", text.as_bytes(), &clean);
    assert_same("ansible -o", text.replace('\n', r"\n").as_bytes(), &clean);
    assert_same(
        "playbook",
        json!({"stdout": text}).to_string().as_bytes(),
        &clean,
    );
    // The first mark lies across the end of a block of any likely size.
    let late = "x".repeat((1 << 20) - 5) + &recording(SAMPLE);
    assert_same("after a long line", late.as_bytes(), &clean);
}

#[test]
fn the_kinds_and_keys_of_later_releases_are_skipped() {
    let mut snapshots = sample();
    for snapshot in &mut snapshots {
        snapshot.add("timeline", json!({"of": [1, {"2": null}]}));
        for (_, object) in &mut snapshot.records {
            object["later"] = json!({"steps": "}\"\\", "share": -0.5});
        }
    }
    let sorted = reordered(&text_of(&snapshots), |lines| lines.sort());
    assert_eq!(verdict("", &[sorted]), verdict("", &[recording(SAMPLE)]));
}

#[test]
fn a_file_for_each_host_and_the_manuals_pipes_give_the_same() {
    let files: Vec<String> = sample().chunks(1).map(text_of).collect();
    let text = blame("", &files).output;
    assert!(text.contains("blame host3 ionic_2 (192.0.2.3): nothing that it sends arrives."));

    let manual = fs::read_to_string(in_project("docs/blame.md")).unwrap();
    let blocks = manual.split("```sh\n").skip(1);
    let pipes: Vec<&str> = blocks.map(|it| it.split_once("```").unwrap().0).collect();
    assert_eq!(pipes.len(), 3);
    let folder = Path::new(env!("CARGO_BIN_EXE_ionic-rdma-jobs")).parent();
    let sample = in_project(&format!("tests/tool/snapshots/{SAMPLE}"));
    for command in pipes
        .into_iter()
        .chain(["srun | gzip | ionic-rdma-jobs blame -"])
    {
        let script = format!(
            "PATH=$0:$PATH; sample=$1; job='*'; srun() {{ cat \"$sample\"; }}; pdsh() {{ srun; }}
            sacct() {{ echo hosts; }}; kubectl() {{ echo hosts; }}; {command}"
        );
        let mut shell = Command::new("bash");
        shell.args(["-c", &script]).args([folder.unwrap(), &sample]);
        assert_eq!(Outcome::of(&mut shell).output, text);
    }
}

#[test]
fn text_from_another_host_stays_text() {
    let odd = "a b\n\x1b[2J\u{202e}%/ ionic-snapshot/1 host9/1 end {} \"";
    let mut snapshots = sample();
    for snapshot in &mut snapshots {
        let name = &mut snapshot.records[0].1["name"];
        *name = json!(format!("{}{odd}", name.as_str().unwrap()));
        snapshot.each("process").next().unwrap()["job"] = json!(odd);
    }
    let text = text_of(&snapshots);
    for form in [&text, &journal(&text)] {
        let blamed = &verdict("", &[form])["findings"][0]["blamed"];
        assert_eq!(blamed["host"], format!("host3{odd}"));
    }
    let output = blame("", &[text]).output;
    assert!(
        output.chars().all(|it| matches!(it, '\n' | ' '..='~')),
        "{output:?}"
    );
    let clean = blame("", &[recording(SAMPLE)]).output;
    assert_eq!(output.lines().count(), clean.lines().count());
}
