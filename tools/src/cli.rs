// SPDX-License-Identifier: GPL-2.0

//! The command line, from which the help, the man page and the completions are made too.
//!
//! An option may stand before or after the view. So one flat parser reads the arguments, and a tree
//! of the same options gives each view its own help.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{ensure, Result};
use clap::{error::ErrorKind, Arg, Args, Command, CommandFactory, Parser, ValueEnum};
use clap_complete::Shell;

use crate::{account::lines::Order, commands};

const NAME: &str = "ionic-rdma-jobs";
/// RoCE's 4791 plus 20000. IANA has not assigned it, and neither Linux nor Kubernetes hands it out.
const PORT: u16 = 24791;
/// The sections of the man page that no option has.
const MANUAL_END: &str = include_str!("manual.roff");

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ViewName {
    /// Rates and totals for each job, over all its processes and cards
    Jobs,
    /// Rates and totals for each peer's address. Datagram QPs share one line
    Peers,
    /// Rates and totals for each QP that exists
    Qps,
    /// The QPs that failed, oldest first, and how many records were dropped
    Failures,
    /// Each job's totals to the last digit, and its failures, for a log
    Summary,
    /// Each card's state, its traffic against the link's speed, its congestion and its errors
    Ports,
    /// One line that says whether the host is fit for jobs
    Check,
    /// The QPs that try and do not get through, and the processes that are stopped or blocked
    Stalls,
    /// What this host knows of its connections, for finding the host that hangs a job
    Snapshot,
    /// What holds a job up, from the snapshots of its hosts in files or on standard input
    Blame,
    /// Serves Prometheus
    Serve,
}

impl ViewName {
    /// Returns whether the view heeds the option with this id.
    fn heeds(self, option: &str) -> bool {
        use ViewName::*;
        match option {
            "job" => matches!(
                self,
                Jobs | Qps | Failures | Summary | Stalls | Snapshot | Blame
            ),
            "by" => self == Jobs,
            "sort" => matches!(self, Jobs | Peers | Qps),
            "counter" => matches!(self, Jobs | Peers | Qps | Failures),
            "files" | "exit_status" | "picture" => self == Blame,
            "device" | "root" => self != Blame,
            "interval" | "watch" => !matches!(self, Serve | Blame),
            "json" => self != Serve,
            "address" | "port" | "token_file" | "tls_cert" | "tls_key" | "max_series"
            | "enable_totals" => self == Serve,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum By {
    /// One table of jobs. This is the default, except for --json without --job
    Job,
    /// A table of jobs for each card
    Card,
    /// A table of processes for each card
    Process,
}

#[derive(Args)]
pub struct Options {
    /// The files that blame reads. - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Show only this RDMA device or PCI function. It can be repeated
    #[arg(short, long, value_name = "NAME")]
    pub device: Vec<String>,
    /// Show only this job: its id, a pod's NAMESPACE/NAME, a unit, a cgroup, or a shell pattern
    #[arg(long, value_name = "ID", value_parser = job)]
    pub job: Option<String>,
    /// What a line of the view jobs is
    #[arg(long)]
    pub by: Option<By>,
    /// What comes first
    #[arg(short, long, value_name = "ORDER", default_value = "busiest")]
    pub sort: Order,
    /// Add a column for one of the card's per-QP counters
    #[arg(short, long, value_name = "NAME")]
    pub counter: Vec<String>,
    /// The time over which rates are taken, and between the views of --watch
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    pub interval: Duration,
    /// Show the view again after each interval, also while a card is gone
    #[arg(short, long)]
    pub watch: bool,
    /// Print one line of JSON, with every counter by name and their sums by meaning
    #[arg(short, long)]
    pub json: bool,
    /// Have blame exit with 3 if it blames someone, and with 4 if it has only candidates
    #[arg(long)]
    pub exit_status: bool,
    /// Have blame draw who waits when, and the traffic between the hosts, in this SVG file
    #[arg(long, value_name = "FILE")]
    pub picture: Option<PathBuf>,
    /// Where to serve
    #[arg(long, default_value = "localhost")]
    pub address: String,
    /// The port to serve on
    #[arg(long, default_value_t = PORT, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// Only a client that sends this file's text as a bearer token gets the series of jobs and peers
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/ionic-rdma-jobs.token"
    )]
    pub token_file: PathBuf,
    /// Serve TLS with the chain of certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM file that has the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Serve at most this many series. The jobs and peers with the least harm are summed in (other)
    #[arg(long, value_name = "NUMBER", default_value_t = 10_000)]
    pub max_series: usize,
    /// Set the driver's parameter job_totals to 1, at the start and after each load of the driver
    #[arg(long)]
    pub enable_totals: bool,
    /// The folder that has the host's sys, proc, run and var
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    pub root: PathBuf,
}

fn job(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(text.trim().to_owned())
}

fn interval(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(
        (0.1..=3600.0).contains(&seconds),
        "it must be from 0.1 to 3600"
    );
    Ok(Duration::from_secs_f64(seconds))
}

#[derive(Clone, Copy, ValueEnum)]
enum Generated {
    Man,
    Bash,
    Fish,
    Zsh,
}

/// Show whose RDMA traffic it was, and why a QP failed or a job hangs
///
/// It reads what the driver ionic_rdma_rs keeps in debugfs, so it needs root, except for stalls and
/// snapshot. The views of traffic need the driver's parameter job_totals to be 1.
#[derive(Parser)]
#[command(name = NAME, version, disable_help_flag = true)]
#[command(args_override_self = true, infer_long_args = true)]
struct Arguments {
    /// What to show. The default is jobs
    view: Option<ViewName>,
    #[command(flatten)]
    options: Options,
    /// Print the man page, or the completions for a shell
    #[arg(long, value_name = "WHAT")]
    generate: Option<Generated>,
    /// Print the help, or that of a view
    #[arg(short, long)]
    help: bool,
}

fn word_of(view: ViewName) -> String {
    let value = view.to_possible_value().expect("no view is hidden");
    value.get_name().to_owned()
}

fn flat_option(id: &str) -> Option<Arg> {
    let flat = Arguments::command();
    let mut options = flat.get_arguments();
    options.find(|it| it.get_id() == id).cloned()
}

/// Returns the help and the options of one view.
fn subcommand(view: ViewName, name: &'static str) -> Command {
    let all = Options::augment_args(Command::new(name));
    let own = all
        .get_arguments()
        .filter(|it| view.heeds(it.get_id().as_str()));
    let about = view
        .to_possible_value()
        .and_then(|it| it.get_help().cloned());
    let help = flat_option("help");
    let command = Command::new(name).about(about.unwrap_or_default());
    command.args(own).args(help).disable_help_flag(true)
}

/// Returns the command with a subcommand for each view. Its own options are those of `jobs`.
fn tree() -> Command {
    let flat = Arguments::command();

    let views = ViewName::value_variants().iter();
    subcommand(ViewName::Jobs, NAME)
        .about(flat.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .args(flat_option("generate"))
        .subcommands(views.map(|&view| subcommand(view, word_of(view).leak())))
        .subcommand_value_name("VIEW")
        .subcommand_help_heading("Views")
        .disable_help_subcommand(true)
}

fn help(view: Option<ViewName>) -> String {
    let mut tree = tree();
    tree.build();
    let own = view.and_then(|view| tree.find_subcommand(word_of(view)).cloned());
    own.unwrap_or(tree).render_help().to_string()
}

fn generate(what: Generated) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let shell = match what {
        Generated::Bash => Shell::Bash,
        Generated::Fish => Shell::Fish,
        Generated::Zsh => Shell::Zsh,
        Generated::Man => {
            let page = clap_mangen::Man::new(Arguments::command()).section("8");
            page.render(&mut text)?;
            text.extend(MANUAL_END.bytes());
            return Ok(text);
        }
    };
    clap_complete::generate(shell, &mut tree(), NAME, &mut text);
    // The script for bash spells a name with hyphens in two ways, and then finds no view's options.
    let [wrong, right] = ["__subcmd__", "__"].map(|hyphen| NAME.replace('-', hyphen));
    Ok(String::from_utf8_lossy(&text)
        .replace(&wrong, &right)
        .into())
}

/// Ends the program with the status 2 for an option whose lack would make the result a wrong one.
fn check_filters(view: ViewName, options: &Options) {
    let filters = [
        ("job", "--job", options.job.is_some()),
        ("by", "--by", options.by.is_some()),
        ("exit_status", "--exit-status", options.exit_status),
        ("picture", "--picture", options.picture.is_some()),
        ("files", "a file", !options.files.is_empty()),
    ];
    for (option, title, is_given) in filters {
        if is_given && !view.heeds(option) {
            let views = ViewName::value_variants().iter().copied();
            let views: Vec<String> = views.filter(|it| it.heeds(option)).map(word_of).collect();
            let message = format!("{title} is only for {}", views.join(", "));
            tree().error(ErrorKind::ArgumentConflict, message).exit();
        }
    }
}

pub fn run() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if arguments.help {
        io::stdout().write_all(help(arguments.view).as_bytes())?;
    } else if let Some(what) = arguments.generate {
        io::stdout().write_all(&generate(what)?)?;
    } else {
        let view = arguments.view.unwrap_or(ViewName::Jobs);
        check_filters(view, &arguments.options);
        return commands::run(view, arguments.options);
    }
    Ok(ExitCode::SUCCESS)
}
