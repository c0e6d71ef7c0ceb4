//! What the core tells people: verdicts, targets, time left, and what a policy would change.

use std::time::Duration;

use jiff::Timestamp;
use kernq_jobs::api::Verdict::{self, Eligible, Never, NotNow};
use kernq_jobs::device::{Backend, Condition, Device, Node};
use kernq_jobs::spec::Each;

use super::scenario::{GIB, JobPlan, Scenario};
use super::world::{moment, new_core, policy, simulate};
use crate::{Core, PastJob, Profile, diff};

/// A core with one node for each of two like devices. `edit` changes the first.
fn core_with(policy: &str, edit: impl Fn(&mut Node, &mut Device)) -> Core {
    let scenario = Scenario { nodes: vec![vec![0]; 2], ..Scenario::with_seconds(&[1.0]) };
    let mut core = new_core(policy, 0.0);
    for at in 0..2 {
        let (mut node, mut device) = (scenario.node(at), scenario.device(at, 0));
        if at == 0 {
            edit(&mut node, &mut device);
        }
        core.on_connected(node, vec![device], None, moment(0.0));
    }
    core
}

fn job(edit: impl FnOnce(&mut Profile)) -> Profile {
    let mut profile = JobPlan::new(0, 1).profile();
    edit(&mut profile);
    profile
}

fn rule(name: &str, when: &str, action: &str) -> String {
    format!("[[rules]]\nname = '{name}'\nwhen = \"{when}\"\naction = '{action}'\n")
}

#[track_caller]
fn check(core: &Core, job: &Profile, verdict: Verdict, words: &str) {
    let first = core.explain_profile(job, moment(0.0)).items.remove(0);
    assert!(first.verdict == verdict && first.reason.contains(words), "{first:?}");
}

#[test]
fn needs_are_named() {
    let plain = core_with("", |_, device| device.fp64 = false);
    check(&plain, &job(|_| ()), Eligible, "idle");
    check(&plain, &job(|job| job.needs.fp64 = true), Never, "fp64");
    check(&plain, &job(|job| job.needs.fp16 = true), Never, "fp16");
    check(&plain, &job(|job| job.needs.images = true), Never, "images");
    check(&plain, &job(|job| job.needs.nvcc = true), Eligible, "");
    check(&plain, &job(|job| job.least_memory = 8 * GIB), Eligible, "");
    check(&plain, &job(|job| job.least_memory = 9 * GIB), Never, "9.0 GiB");
    check(&plain, &job(|job| job.needs.backends = vec![Backend::Cuda]), Never, "no opencl program");
    check(&plain, &job(|job| job.needs.require = Some("device.fp64".into())), Never, "require");
    let cuda = core_with("", |_, device| device.backends = vec![Backend::Cuda]);
    check(&cuda, &job(|job| job.needs.nvcc = true), Never, "nvcc");
    check(&cuda, &job(|job| job.needs.images = true), Eligible, "");
}

#[test]
fn a_summary_leaves_out_backends_that_the_job_never_meant_to_use() {
    let core = core_with("", |_, device| device.backends.push(Backend::Command));
    let summary = core.explain_profile(&job(|job| job.needs.fp16 = true), moment(0.0)).summary;
    assert_eq!(
        summary,
        "no device can run it: the job needs fp16, which the device lacks (2 lanes)"
    );
}

#[test]
fn a_node_without_a_sandbox_serves_only_admins() {
    let core = core_with("", |node, _| node.admins_only = true);
    check(&core, &job(|_| ()), Never, "admins");
    check(&core, &job(|job| job.needs.admin = true), Eligible, "");
}

#[test]
fn rules_are_named_and_tell_not_now_from_never() {
    let busy = |_: &mut Node, device: &mut Device| device.foreign_load = Some(true);
    let taken = rule("taken", "device.foreign_load", "deny");
    let cases = [
        (taken.clone(), NotNow, "\"taken\""),
        (rule("night", "now.hour < 6", "deny"), NotNow, "\"night\""),
        (taken + &rule("closed", "node.labels.room == ''", "deny"), Never, "\"closed\""),
        (rule("odd", "1 / job.priority > 0", "deny"), Never, "could not be evaluated"),
        (rule("spare", "node.name == 'n0'", "avoid"), NotNow, "\"spare\""),
        (rule("spare", "true", "avoid"), Eligible, "no other lane"),
        (rule("extra", "true", "overflow"), Eligible, "\"extra\""),
        (rule("liked", "true", "prefer"), Eligible, "weight +1"),
    ];
    for (policy, verdict, words) in cases {
        check(&core_with(&policy, busy), &job(|_| ()), verdict, words);
    }
}

#[test]
fn shipped_policies_spare_a_windows_gpu_until_its_display_is_known() {
    let policies = [
        include_str!("../../../../config/policy.toml"),
        include_str!("../../../../config/policies/cuda-on-nvidia.toml"),
        include_str!("../../../../config/policies/no-host-cpu.toml"),
        include_str!("../../../../config/policies/desktop-lab.toml"),
        include_str!("../../../../config/policies/shared-server.toml"),
    ];
    let cases = [
        ("windows", None, NotNow),
        ("windows", Some(true), NotNow),
        ("windows", Some(false), Eligible),
        ("linux", None, Eligible),
    ];
    for policy in policies {
        for (os, display, verdict) in cases {
            let core = core_with(policy, |node, device| {
                node.os = os.into();
                (device.display, device.display_known) = (display, display.is_some());
            });
            check(&core, &job(|_| ()), verdict, "");
        }
    }
}

#[test]
fn a_lane_that_opens_later_keeps_work_off_an_avoided_one() {
    let spare = rule("spare", "node.name == 'n0'", "avoid");
    let with = |when| core_with(&(spare.clone() + &rule("shut", when, "deny")), |_, _| ());
    check(&with("node.name == 'n1' && now.hour < 6"), &job(|_| ()), NotNow, "spare");
    check(&with("node.name == 'n1'"), &job(|_| ()), Eligible, "spare");
}

#[test]
fn targets_come_from_the_devices_in_service() {
    let count = |core: &Core, each| core.targets(&job(|_| ()), each).len();
    let both = core_with("", |_, device| device.backends.push(Backend::Cuda));
    assert_eq!((count(&both, Each::Model), count(&both, Each::Device)), (2, 3));
    let broken = core_with("", |_, device| device.condition = Condition::Unhealthy);
    check(&broken, &job(|_| ()), NotNow, "unhealthy");
    assert_eq!(count(&broken, Each::Device), 1);
    assert_eq!(count(&core_with(&rule("no", "true", "deny"), |_, _| ()), Each::Model), 0);
}

#[test]
fn time_left_follows_the_devices_at_work() {
    let mut scenario = Scenario::with_seconds(&[1.0, 2.0]);
    (scenario.jobs, scenario.until) = (vec![JobPlan::new(0, 150)], Some(20.0));
    let progress = simulate(&scenario).core.progress(0, moment(20.5)).unwrap();
    assert_eq!(progress.running.len(), 2);
    assert!(progress.time_left.unwrap().abs_diff(Duration::from_secs(80)).as_secs() < 2);
}

#[test]
fn a_diff_shows_moves_blocks_and_waits() {
    let past = |id, user: &str| PastJob {
        id,
        profile: job(|job| job.traits.user = user.to_owned()),
        submitted: Timestamp::UNIX_EPOCH,
        tasks: 1,
        task_seconds: Some(10.0),
        long_task: None,
    };
    let jobs = [past(1, "ada"), past(2, "ada"), past(3, "bob")];
    let fleet = core_with("", |_, _| ()).fleet();
    let under = |text: &str| diff(&fleet, &jobs, policy(""), policy(text));
    assert_eq!(under("").items, []);

    let items = under(&rule("shut", "node.name == 'n1' || job.user == 'bob'", "deny")).items;
    assert_eq!(items.iter().map(|item| item.id).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(items[0].lanes_after, ["n0/0 (opencl)"]);
    assert_eq!(
        (items[0].wait_seconds_before, items[0].wait_seconds_after),
        (Some(0.0), Some(10.0))
    );
    assert!(items[1].blocked.as_ref().unwrap().contains("shut"));

    let shut = || policy(&rule("shut", "true", "deny"));
    let blind = diff(&fleet, &jobs, shut(), shut()).summary;
    assert!(blind.starts_with("nothing to compare"), "{blind}");

    let weekend = under(&rule("days", "now.weekday != 'sat'", "deny"));
    let two_days = 2.0 * 24.0 * 3600.0;
    assert!((weekend.mean_wait_seconds_after - two_days).abs() < 100.0, "{weekend:?}");
    let closed = under("[queues.default]\nusers = ['ada']");
    assert!(closed.summary.contains("1 could no longer run"), "{closed:?}");
}
