//! Outputs and logs, in each form that they are served in.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use kernq_tests::{Cluster, Npy};
use reqwest::blocking::RequestBuilder;

use super::{Ask, Client, sweep};

fn npy(request: RequestBuilder) -> Npy {
    Npy::parse(&request.answers(200).bytes().unwrap())
}

fn untar(request: RequestBuilder) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(request.answers(200)).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        files.insert(entry.path().unwrap().display().to_string(), bytes);
    }
    files
}

#[test]
fn outputs_come_singly_stacked_and_archived() {
    let cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    let id = admin.submit(&format!("where = 'k != 1'\n{}", sweep(4)));
    cluster.wait(id);
    let get = |path: &str| admin.get(&format!("/v1/jobs/{id}/{path}"));

    assert_eq!(npy(get("tasks/2/outputs/y")).values::<i32>(), [2, 3]);
    get("tasks/2/outputs/z").refuses(404, "it has `y`");
    get("tasks/1/outputs/y").refuses(404, "skipped");

    let stacked = npy(get("outputs/y"));
    assert_eq!((stacked.values::<i32>(), &stacked.shape), (vec![0, 1, 2, 3, 3, 4], &vec![3, 2]));
    assert_eq!(npy(get("outputs/y?tasks=true")).values::<i64>(), [0, 2, 3]);

    let files = untar(get("outputs"));
    assert_eq!(Vec::from_iter(files.keys()), ["0/y.npy", "2/y.npy", "3/y.npy"]);
    assert_eq!(Npy::parse(&files["3/y.npy"]).values::<i32>(), [3, 4]);
    let files = untar(get("outputs?stack=true"));
    assert_eq!(Npy::parse(&files["y.npy"]), stacked);
    assert_eq!(Npy::parse(&files["tasks.npy"]).values::<i64>(), [0, 2, 3]);
}

#[test]
fn folders_named_by_an_axis_stay_apart_and_inside() {
    let cluster = Cluster::with_agent(&[]);
    let admin = Client::admin(&cluster);
    let long = "x".repeat(150);
    let job = sweep(1).replace("[sweep]", &format!("[sweep]\ntag = ['../a', '{long}']"));
    let id = admin.submit(&job.replace("shape = [2]", "shape = ['2 + task']"));
    cluster.wait(id);
    let get = |query: &str| admin.get(&format!("/v1/jobs/{id}/outputs?{query}"));
    let names = |query| Vec::from_iter(untar(get(query)).into_keys());
    assert_eq!(names("name_by=tag"), [".._a/y.npy".into(), format!("{long}/y.npy")]);
    assert_eq!(names("name_by=k"), ["0-0/y.npy", "0-1/y.npy"]);
    get("name_by=z").refuses(409, "`k`, `tag`");
    get("stack=true").refuses(409, "i32[2] in task 0 and i32[3] in task 1");
}

#[test]
fn a_log_is_followed_while_its_command_runs() {
    let mut cluster = super::scheduler_alone();
    let gate = cluster.write("gate/shut", "").with_file_name("open");
    let folder = gate.parent().unwrap().to_str().unwrap();
    cluster.add_agent("a", &["--allow-commands", "--command-read", folder]);
    let script = format!(
        "echo one; until [ -e {} ]; do sleep 0.05; done; echo two; mkdir d; printf hi > d/f.txt",
        gate.display()
    );
    let admin = Client::admin(&cluster);
    let id = admin.submit(&format!("command = ['sh', '-c', '{script}']\noutputs = ['d/f.txt']"));
    let get = |path: &str| admin.get(&format!("/v1/jobs/{id}/tasks/0/{path}"));
    let mut lines = BufReader::new(get("log?follow=true").answers(200)).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "one");
    assert_eq!(get("log").answers(200).text().unwrap(), "one\n");
    assert_eq!(cluster.tasks(id)[0]["state"], "running");

    std::fs::write(gate, "").unwrap();
    assert_eq!(Vec::from_iter(lines), ["two"]);
    assert_eq!(get("outputs/d/f.txt").answers(200).text().unwrap(), "hi");
}
