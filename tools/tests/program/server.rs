// SPDX-License-Identifier: GPL-2.0

//! Who gets which series from the exporter, and what clients that misbehave cost the others.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use crate::host::{debugfs, pci, process, Host};

const TOKEN: &str = "0123456789abcdef";
const BEARER: &str = "Bearer 0123456789abcdef";

struct Exporter {
    child: Child,
    port: u16,
}

fn set_token(host: &Host, text: impl AsRef<[u8]>, mode: u32) {
    host.write("token", text);
    fs::set_permissions(host.root.join("token"), Permissions::from_mode(mode)).unwrap();
}

/// A scrape has a time limit, which it would miss on what the guests of `make test` leave idle.
fn restore_priority(child: &Child) {
    let mut chrt = Command::new("chrt");
    chrt.args(["--other", "--all-tasks", "--pid", "0"]);
    // Only root may, and the tests are worth running either way.
    chrt.arg(child.id().to_string()).output().unwrap();
}

impl Exporter {
    fn start(host: &Host, options: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        drop(listener);
        set_token(host, format!("{TOKEN}\n"), 0o640);
        let mut command = host.command(&format!(
            "serve --address 127.0.0.1 --port {port} {options}"
        ));
        command.arg("--token-file").arg(host.root.join("token"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        restore_priority(&child);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(child.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(10));
        }
        Self { child, port }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).unwrap()
    }

    fn ask(&self, authorization: Option<&str>) -> TcpStream {
        let header = authorization.map_or(String::new(), |it| format!("Authorization: {it}\r\n"));
        let mut stream = self.connect();
        let request = format!("GET /metrics HTTP/1.0\r\n{header}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn get(&self, authorization: Option<&str>) -> String {
        std::io::read_to_string(self.ask(authorization)).unwrap()
    }

    fn next_note(&mut self) -> String {
        let notes = BufReader::new(self.child.stderr.as_mut().unwrap());
        notes.lines().next().unwrap().unwrap()
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn series(page: &str) -> impl Iterator<Item = (&str, f64)> {
    let lines = page.lines().filter(|it| it.starts_with("ionic_rdma_"));
    lines
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|it| (it.0, it.1.parse().unwrap()))
}

/// Returns the sum of the series whose names and labels have all these parts.
fn sum(page: &str, parts: &[&str]) -> f64 {
    let matching = series(page).filter(|(name, _)| parts.iter().all(|it| name.contains(it)));
    matching.map(|(_, value)| value).sum()
}

fn host_with_a_secret() -> Host {
    let host = Host::new(1);
    host.set_totals(0, &process(1, "/secret.service", 5));
    host
}

/// Each of its peers has sent a byte, and the last has had a timeout.
fn host_with_peers(cards: usize, peers: u64) -> Host {
    let host = Host::new(cards);
    let row = |it| format!("peer peer=p{it} qps=1 row={it} counts=1,{}\n", it / peers);
    for card in 0..cards {
        host.set_totals(card, &(1..=peers).map(row).collect::<String>());
    }
    host
}

#[test]
fn only_the_token_gets_the_jobs() {
    let exporter = Exporter::start(&host_with_a_secret(), "");
    let public = exporter.get(None);
    assert!(public.contains("ionic_rdma_up 1") && !public.contains("secret"));
    assert!(exporter.get(Some(BEARER)).contains("secret"));
    for wrong in [
        "Bearer",
        &BEARER[..BEARER.len() - 1],
        &format!("Basic {TOKEN}"),
        "Bearer é",
    ] {
        assert!(exporter.get(Some(wrong)).starts_with("HTTP/1.1 403"));
    }
}

#[test]
fn a_new_token_is_taken_as_an_editor_saves_it() {
    let host = host_with_a_secret();
    let exporter = Exporter::start(&host, "");
    set_token(&host, format!("\u{feff}new-{TOKEN}\r\n"), 0o600);
    assert!(exporter
        .get(Some(&format!("Bearer new-{TOKEN}")))
        .contains("secret"));
    assert!(exporter.get(Some(BEARER)).starts_with("HTTP/1.1 403"));
}

#[test]
fn without_a_good_token_nobody_gets_the_jobs() {
    let host = host_with_a_secret();
    let mut exporter = Exporter::start(&host, "");
    for (text, mode, cause) in [
        (TOKEN.as_bytes(), 0o644, "open to every user"),
        (b"\n", 0o600, "fewer than 16"),
        (b"\xff\xfe0\0", 0o600, "UTF-8"),
    ] {
        set_token(&host, text, mode);
        for offered in [BEARER, "Bearer "] {
            assert!(exporter.get(Some(offered)).starts_with("HTTP/1.1 403"));
        }
        assert!(exporter.next_note().contains(cause));
    }
    fs::remove_file(host.root.join("token")).unwrap();
    assert!(exporter.get(Some(BEARER)).starts_with("HTTP/1.1 403"));
    assert!(exporter.next_note().contains("No such file"));
    assert!(exporter.get(None).contains("ionic_rdma_up 1"));
}

#[test]
fn a_series_has_the_versions_and_a_pod_has_its_name() {
    let host = Host::new(1);
    let uid = "0f".repeat(16);
    host.write(&format!("{}/infiniband/ionic_0/fw_ver", pci(0)), "1.117\n");
    host.write(&format!("var/log/pods/team_trainer_{uid}/0.log"), "");
    host.set_totals(0, &process(1, &format!("/kubepods/pod{uid}/0a1b"), 5));
    let page = Exporter::start(&host, "").get(Some(BEARER));
    let versions = r#"info{device="ionic_0",driver_version="0.3.0",firmware_version="1.117"}"#;
    assert_eq!(sum(&page, &[versions]), 1.0);
    let names = r#"namespace="team",pod="trainer""#;
    assert_eq!(sum(&page, &["by_job_tx_bytes", names]), 5.0);
}

#[test]
fn the_totals_are_switched_on_once_for_each_load_of_the_module() {
    const MODULE: &str = "sys/module/ionic_rdma_rs";
    let host = Host::new(1);
    let switch = format!("{MODULE}/parameters/job_totals");
    let switch_after = |exporter: &Exporter| {
        exporter.get(None);
        fs::read_to_string(host.root.join(&switch)).unwrap()
    };
    host.write(&switch, "0");
    assert_eq!(switch_after(&Exporter::start(&host, "")), "0");
    let exporter = Exporter::start(&host, "--enable-totals");
    assert_eq!(switch_after(&exporter), "1");
    host.write(&switch, "0");
    assert_eq!(switch_after(&exporter), "0");
    fs::rename(host.root.join(MODULE), host.root.join("unloaded")).unwrap();
    host.write(&switch, "0");
    assert_eq!(switch_after(&exporter), "1");
}

#[test]
fn by_default_there_are_at_most_10000_series_with_the_worst_peers_and_the_sum_of_the_rest() {
    let host = host_with_peers(2, 1023);
    let page = Exporter::start(&host, "").get(Some(BEARER));
    assert!((9900..=10_000).contains(&series(&page).count()));
    assert_eq!(sum(&page, &["by_peer_timeouts", "\"p1023\""]), 2.0);
    assert_eq!(sum(&page, &["by_peer_tx_bytes"]), 2046.0);
    assert_eq!(sum(&page, &["peer_qps"]), 2046.0);

    let page = Exporter::start(&host, "--max-series 20000").get(Some(BEARER));
    assert_eq!(sum(&page, &["by_peer_tx_bytes", "peer=\"p"]), 2046.0);
}

#[test]
fn silent_connections_keep_nobody_out() {
    let exporter = Exporter::start(&host_with_a_secret(), "");
    let mut idle: Vec<TcpStream> = (0..300).map(|_| exporter.connect()).collect();
    assert!(exporter.get(Some(BEARER)).contains("secret"));
    assert!(exporter.get(None).contains("ionic_rdma_up 1"));
    for stream in &mut idle[..300 - 128] {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

/// Has the next read of the card's totals wait, and returns what lets it go on.
fn hold_totals(host: &Host, card: usize) -> impl FnOnce() {
    let file = host.root.join(debugfs(card, "totals"));
    let text = fs::read(&file).unwrap();
    fs::remove_file(&file).unwrap();
    nix::unistd::mkfifo(&file, nix::sys::stat::Mode::S_IRWXU).unwrap();
    move || {
        let mut pipe = fs::File::create(&file).unwrap();
        fs::remove_file(&file).unwrap();
        fs::write(&file, &text).unwrap();
        pipe.write_all(&text).unwrap();
    }
}

#[test]
fn a_page_that_its_client_gave_up_on_is_not_taken_for_seen() {
    let host = Host::new(1);
    let exporter = Exporter::start(&host, "");
    exporter.get(Some(BEARER));
    host.set_totals(0, &process(1, "/short", 5));
    let release = hold_totals(&host, 0);
    let given_up = exporter.ask(Some(BEARER));
    given_up.shutdown(Shutdown::Write).unwrap();
    release();
    assert_eq!(std::io::read_to_string(given_up).unwrap(), "");
    let values = [(); 2].map(|_| sum(&exporter.get(Some(BEARER)), &["by_job_tx_bytes"]));
    assert_eq!(values, [0.0, 5.0]);
}

#[test]
fn a_card_with_slow_totals_is_healthy_and_holds_up_no_other() {
    let host = Host::new(2);
    host.set_totals(0, &process(1, "/slow", 100));
    host.set_totals(1, &process(1, "/quick", 1));
    let release = hold_totals(&host, 0);
    let exporter = Exporter::start(&host, "");
    let page = exporter.get(Some(BEARER));
    assert_eq!(sum(&page, &["by_job_tx_bytes"]), 1.0);
    assert_eq!(sum(&page, &["ionic_rdma_up"]), 1.0);
    assert!(sum(&page, &["job_totals_age_seconds", "ionic_0"]) >= 4.0);
    release();
    exporter.get(Some(BEARER));
    assert_eq!(
        sum(&exporter.get(Some(BEARER)), &["by_job_tx_bytes"]),
        101.0
    );
}
