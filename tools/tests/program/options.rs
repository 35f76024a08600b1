// SPDX-License-Identifier: GPL-2.0

//! The help, the man page and the completions.

use std::{collections::BTreeSet, process::Command};

use crate::host::Host;

const VIEWS: &str = "jobs peers qps failures summary ports check stalls snapshot blame serve";

fn long_options(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    let options = words.filter(|word| word.len() > 2 && word.starts_with("--"));
    options.map(str::to_owned).collect()
}

#[test]
fn each_view_has_its_own_help() {
    let host = Host::new(0);
    let serve = long_options(&host.output("serve --help"));
    assert!(serve.contains("--tls-cert") && !serve.contains("--sort"));
    let peers = long_options(&host.output("-h peers"));
    assert!(peers.contains("--sort") && !peers.contains("--job"));
}

#[test]
fn the_man_page_has_every_view_and_every_option() {
    let host = Host::new(0);
    let page = host.output("--generate man").replace("\\-", "-");
    let mut options = long_options(&host.output("--help"));
    for view in VIEWS.split(' ') {
        assert!(page.contains(&format!("\n{view}: ")), "{view}");
        options.extend(long_options(&host.output(&format!("{view} --help"))));
    }
    assert_eq!(long_options(&page), options);
}

#[test]
fn bash_completes_views_and_their_options() {
    let script = Host::new(0).output("--generate bash");
    for (words, expected) in [("sum", "summary\n"), ("serve --max", "--max-series\n")] {
        let complete = format!(
            "{script}
            COMP_WORDS=(ionic-rdma-jobs {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            read -r -a rule < <(complete -p ionic-rdma-jobs)
            ${{rule[-2]}} ionic-rdma-jobs \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"
            echo \"${{COMPREPLY[@]}}\""
        );
        let done = Command::new("bash")
            .args(["-c", &complete])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(done.stdout).unwrap(), expected);
    }
}

#[test]
fn the_version_is_that_of_the_package() {
    let changelog = include_str!("../../../debian/changelog");
    let version = changelog.split(['(', ')']).nth(1).unwrap();
    let expected = format!("ionic-rdma-jobs {version}\n");
    assert_eq!(Host::new(0).output("--version"), expected);
}
