// SPDX-License-Identifier: GPL-2.0

//! Which job a cgroup belongs to, and what people call that job.
//!
//! The outermost job in a path has all that is below it, because its user can make any cgroup there.
//! The exception is a scheduler that runs in a pod or a container. Its jobs are named below that pod
//! or container, so they cannot pass for the host's.

use serde::{Deserialize, Serialize};

use super::file::Row;

/// How the units begin that hold a container.
const CONTAINER_UNITS: [&str; 7] = [
    "cri-containerd-",
    "crio-",
    "docker-",
    "libpod-",
    "machine-",
    "nerdctl-",
    "systemd-nspawn@",
];
const SLURM_UNIT: &str = "slurmstepd.scope";
const PBS_UNIT: &str = "pbs_jobs.service";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Slurm,
    Pbs,
    K8s,
    Systemd,
    /// Any other cgroup is a job by itself.
    Cgroup,
    /// A module of the kernel.
    Kernel,
}

impl Manager {
    pub fn word(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::Pbs => "pbs",
            Self::K8s => "k8s",
            Self::Systemd => "systemd",
            Self::Cgroup => "cgroup",
            Self::Kernel => "kernel",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub manager: Manager,
    /// What the cgroup's path calls it.
    pub name: String,
    pub cgroup: String,
    /// The pod or container in which its scheduler runs.
    pub outer: Option<Box<Job>>,
}

impl Job {
    fn new(manager: Manager, name: &str, cgroup: &str) -> Self {
        Self {
            manager,
            name: name.to_owned(),
            cgroup: cgroup.to_owned(),
            outer: None,
        }
    }

    pub fn of_module(module: &str) -> Self {
        Self::new(Manager::Kernel, &format!("[{module}]"), "")
    }

    /// A job of the host's own Slurm, whose cgroup is not known.
    pub fn of_slurm(name: &str) -> Self {
        Self::new(Manager::Slurm, name, "")
    }

    pub fn of_row(row: &Row) -> Self {
        if row.has("pid") && row.number("pid") == 0 {
            return Self::of_module(&row.text("process"));
        }
        Self::of_cgroup(&row.text("cgroup"))
    }

    pub fn of_cgroup(cgroup: &str) -> Self {
        let parts: Vec<&str> = cgroup.split('/').skip(1).collect();
        let prefixes = || (1..=parts.len()).map(|length| &parts[..length]);
        let outermost = prefixes().find_map(|path| pod(path).or_else(|| unit(path)));
        let Some((mut job, above)) = prefixes().find_map(scheduled) else {
            return outermost.unwrap_or_else(|| Self::plain(cgroup));
        };
        match outermost {
            Some(outer) if outer.cgroup.len() < job.cgroup.len() => {
                if !outer.is_container() {
                    return outer;
                }
                job.outer = Some(Box::new(outer));
            }
            _ if above.is_empty() => {}
            _ => job.outer = Some(Box::new(Self::plain(&joined(above)))),
        }
        job
    }

    fn plain(cgroup: &str) -> Self {
        let name = if cgroup.is_empty() { "/" } else { cgroup };
        Self::new(Manager::Cgroup, name, cgroup)
    }

    fn is_container(&self) -> bool {
        let mut prefixes = CONTAINER_UNITS.iter();
        self.manager == Manager::K8s || prefixes.any(|it| self.name.starts_with(it))
    }

    /// Returns whether a cgroup below its own can be another job's.
    pub fn can_hold_jobs(&self) -> bool {
        !self.has_subtree() || self.is_container()
    }

    /// Tells it from every other job.
    pub fn key(&self) -> String {
        let own = format!("{}:{}", self.manager.word(), self.name);
        match &self.outer {
            Some(outer) => format!("{own}/{}", outer.key()),
            None => own,
        }
    }

    /// Returns whether the cgroups below its own are its too.
    pub fn has_subtree(&self) -> bool {
        !matches!(self.manager, Manager::Cgroup | Manager::Kernel)
    }
}

fn joined(path: &[&str]) -> String {
    path.iter().flat_map(|part| ["/", part]).collect()
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// From Slurm 26 on, a cgroup has this id in place of the job's number.
fn is_sluid(text: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    let digits = text.strip_prefix('s').unwrap_or_default();
    digits.len() == 13 && digits.bytes().all(is_digit)
}

/// Returns the job of Slurm or PBS whose cgroup is `path`, and what is above its scheduler's slice.
fn scheduled<'a>(path: &'a [&'a str]) -> Option<(Job, &'a [&'a str])> {
    let is_user = |part: &str| part.strip_prefix("uid_").is_some_and(is_number);
    let (manager, mut above, last) = match *path {
        [ref above @ .., unit, last] if unit.ends_with(SLURM_UNIT) => (Manager::Slurm, above, last),
        [ref above @ .., top, user, last] if top.starts_with("slurm") && is_user(user) => {
            (Manager::Slurm, above, last)
        }
        [ref above @ .., PBS_UNIT, "jobid" | "jobs", last] => (Manager::Pbs, above, last),
        _ => return None,
    };
    let name = match last.strip_prefix("job_") {
        Some(number) if is_number(number) => number,
        _ => last,
    };
    let is_job = match manager {
        // The driver ends a path that it has cut with three dots.
        Manager::Pbs => name.starts_with(|c: char| c.is_ascii_digit()) && !name.contains("..."),
        _ => is_number(name) || is_sluid(name),
    };
    while let [rest @ .., slice] = above {
        if !slice.ends_with(".slice") {
            break;
        }
        above = rest;
    }
    is_job.then(|| (Job::new(manager, name, &joined(path)), above))
}

/// Returns the pod whose cgroup is `path`. A static pod has a hash in place of a uid.
fn pod(path: &[&str]) -> Option<Job> {
    let (last, above) = path.split_last()?;
    let stem = match last.split_once(".slice") {
        Some((stem, rest)) if rest.is_empty() || rest.starts_with(':') => stem,
        _ => last,
    };
    let (before, uid) = stem.rsplit_once("pod")?;
    let is_of_kubelet = match *above {
        _ if !before.is_empty() => before.contains("kubepods") && before.ends_with('-'),
        [.., top, "burstable" | "besteffort"] | [.., top] => top.ends_with("kubepods"),
        [] => false,
    };
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'_' | b'-');
    let is_uid = (32..=36).contains(&uid.len()) && uid.bytes().all(is_digit);
    (is_of_kubelet && is_uid).then(|| Job::new(Manager::K8s, &uid.replace('_', "-"), &joined(path)))
}

/// Returns the unit of systemd whose cgroup is `path`, unless it is there to hold other jobs.
fn unit(path: &[&str]) -> Option<Job> {
    let (&last, above) = path.split_last()?;
    let is_unit = last.ends_with(".service") || last.ends_with(".scope");
    let holds_jobs = last.ends_with(SLURM_UNIT) || [PBS_UNIT, "containerd.service"].contains(&last);
    let is_in_slices = above.iter().all(|part| part.ends_with(".slice"));
    (is_unit && is_in_slices && !holds_jobs)
        .then(|| Job::new(Manager::Systemd, last, &joined(path)))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
}

/// A job with the names that its cgroup's path lacks.
#[derive(Clone, Debug)]
pub struct NamedJob {
    pub job: Job,
    /// Slurm's number for a job that has a SLUID.
    pub number: Option<String>,
    /// The pod that it is, or runs in.
    pub pod: Option<Pod>,
}

impl NamedJob {
    /// Returns the job that is right below the host: the pod or container, if it runs in one.
    fn top(&self) -> &Job {
        self.job.outer.as_deref().unwrap_or(&self.job)
    }

    /// Returns its name, given one for its pod or container and one for itself.
    fn path(&self, top: &str, own: &str) -> String {
        match self.job.outer {
            Some(_) => format!("{top}/{own}"),
            None if self.job.manager == Manager::K8s => top.to_owned(),
            None => own.to_owned(),
        }
    }

    fn own_id(&self) -> &str {
        self.number.as_ref().unwrap_or(&self.job.name)
    }

    fn top_title(&self) -> String {
        match &self.pod {
            Some(pod) => format!("{}/{}", pod.namespace, pod.name),
            None => self.top().name.clone(),
        }
    }

    /// What programs call it.
    pub fn id(&self) -> String {
        self.path(&self.top().name, self.own_id())
    }

    /// What tables call it: the id, with a pod's namespace and name in place of its uid.
    pub fn title(&self) -> String {
        self.path(&self.top_title(), self.own_id())
    }

    pub fn pod_uid(&self) -> Option<&str> {
        let top = self.top();
        (top.manager == Manager::K8s).then_some(&top.name)
    }

    /// Returns whether `--job` asks for it. The name of a pod or container asks for its jobs too.
    pub fn matches(&self, pattern: &str) -> bool {
        let top = &self.top().name;
        let mut names = vec![self.id(), self.title(), self.path(top, &self.job.name)];
        if self.job.outer.is_some() {
            names.extend([top.clone(), self.top_title()]);
        }
        names.iter().map(String::as_str).any(matcher(pattern))
    }
}

/// Returns a test of whether a name is `pattern`, or fits it as a shell would have it.
pub fn matcher(pattern: &str) -> impl Fn(&str) -> bool + '_ {
    let compiled = glob::Pattern::new(pattern);
    move |name| name == pattern || compiled.as_ref().is_ok_and(|it| it.matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCOPE: &str = "/system.slice/slurmstepd.scope";
    const UID: &str = "3a61e77f-1538-476b-8231-5af9eed40fdc";

    fn named(cgroup: &str) -> NamedJob {
        NamedJob {
            job: Job::of_cgroup(cgroup),
            number: None,
            pod: None,
        }
    }

    #[track_caller]
    fn assert_job(own: &str, below: &str, manager: Manager, id: &str) {
        let found = named(&format!("{own}{below}"));
        assert_eq!((found.job.manager, found.id().as_str()), (manager, id));
        assert_eq!(found.job.cgroup, own);
        assert_eq!(found.job, Job::of_cgroup(own));
    }

    #[test]
    fn a_job_of_slurm_has_all_that_is_below_its_cgroup() {
        let below = format!("/step_0/user/kubepods/pod{UID}{SCOPE}/job_1");
        for (own, id) in [
            (format!("{SCOPE}/job_4711").as_str(), "4711"),
            (&format!("{SCOPE}/s8C2DEFG4HJK00"), "s8C2DEFG4HJK00"),
            ("/system.slice/node1_slurmstepd.scope/job_7", "7"),
            ("/slurm/uid_1000/job_4711", "4711"),
            ("/slurm_node1/uid_0/job_47", "47"),
        ] {
            assert_job(own, &below, Manager::Slurm, id);
        }
    }

    #[test]
    fn each_job_of_pbs_is_its_own() {
        for (own, id) in [
            ("/pbs_jobs.service/jobid/3101.head", "3101.head"),
            ("/system.slice/pbs_jobs.service/jobs/3102", "3102"),
        ] {
            assert_job(own, "/task", Manager::Pbs, id);
        }
    }

    #[test]
    fn a_pod_is_known_under_each_cgroup_driver() {
        let slice = format!("pod{}.slice", UID.replace('-', "_"));
        for own in [
            format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{slice}"),
            format!("/kubepods.slice/kubepods-{slice}"),
            format!("/kubepods/besteffort/pod{UID}"),
            format!("/kubepods/pod{UID}"),
            format!("/system.slice/containerd.service/kubepods-{slice}:cri-containerd:0a1b"),
        ] {
            assert_job(&own, "/crio-0a1b.scope", Manager::K8s, UID);
        }
    }

    #[test]
    fn a_scheduler_in_a_container_cannot_pass_for_the_hosts() {
        for (container, name) in [
            (format!("/kubepods/pod{UID}/0a1b").as_str(), UID),
            ("/system.slice/docker-0a1b.scope", "docker-0a1b.scope"),
            ("/docker/0a1b", "/docker/0a1b"),
        ] {
            let own = format!("{container}{SCOPE}/job_81");
            assert_job(&own, "/step_0", Manager::Slurm, &format!("{name}/81"));
            let job = named(&own);
            assert!(!job.matches("81") && job.matches(name));
            assert_ne!(job.job.key(), named(&format!("{SCOPE}/job_81")).job.key());
        }
    }

    #[test]
    fn a_user_cannot_make_a_job_below_its_own_unit() {
        let own = "/user.slice/user-7.slice/user@7.service";
        for below in [format!("{SCOPE}/job_1"), format!("/kubepods/pod{UID}")] {
            assert_job(own, &below, Manager::Systemd, "user@7.service");
        }
    }

    #[test]
    fn any_other_cgroup_is_a_job_by_itself() {
        for path in [
            "/",
            "/job_1",
            SCOPE,
            "/lxc/a/b.service",
            &format!("{SCOPE}/job_47...@9"),
            "/pbs_jobs.service/jobid",
            "/pbs_jobs.service/jobid/31...@9",
        ] {
            assert_job(path, "", Manager::Cgroup, path);
        }
    }
}
