//! What a second job leaves in the folder of a first.

use std::fs;
use std::path::Path;

use kernq_tests::{Cluster, Daemon, Site, until};

/// Task `k` returns a picture that is all `shade`; the one with `k = bad` fails.
fn sweep(tasks: u32) -> String {
    format!(
        r#"
        params = {{ bad = -1, shade = 1 }}
        sweep.k = {{ start = 0, end = {tasks} }}
        opencl.code = "kernel void put(global uchar *y, int shade) {{ y[0] = y[1] = shade; }}"
        buffers.y = {{ dtype = "u8", shape = [1, 2], output = true }}
        [[steps]]
        kernel = "put"
        groups = [1]
        local = ["k == bad ? 1000000 : 1"]
        args = ["y", {{ i32 = "shade" }}]
        "#
    )
}

/// All that is not hidden in `out`: the files, and the empty folders.
fn listing(site: &Site) -> Vec<String> {
    fn walk(path: &Path, root: &Path, found: &mut Vec<String>) {
        let entries: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().collect();
        entries.iter().for_each(|entry| walk(&entry.path(), root, found));
        let name = path.strip_prefix(root).unwrap().to_str().unwrap();
        found.extend((entries.is_empty() && !name.starts_with('.')).then(|| name.to_owned()));
    }
    let mut found = Vec::new();
    walk(&site.path("out"), &site.path("out"), &mut found);
    found.sort();
    found
}

#[test]
fn no_old_output_passes_for_a_new_one() {
    let cluster = Cluster::with_agent(&[]);
    cluster.write("job.toml", sweep(4));
    cluster.kernq(&["run", "job.toml", "--png"]).ok();
    cluster.write("job.toml", sweep(3));
    cluster.kernq(&["run", "job.toml", "--set", "bad=1", "--set", "shade=2"]).exits(1);
    assert_eq!(listing(&cluster), ["0/y.npy", "2/y.npy"]);
    assert_eq!(cluster.npy("out/2/y.npy").values::<u8>(), [2, 2]);

    cluster.kernq(&["fetch", "1", "--stack"]).ok();
    assert_eq!(listing(&cluster), ["tasks.npy", "y.npy"]);
    cluster.kernq(&["fetch", "1", "--name-by", "slip"]).exits(2);
    assert_eq!(listing(&cluster), ["tasks.npy", "y.npy"]);
    cluster.kernq(&["fetch", "2", "--png"]).ok();
    assert_eq!(listing(&cluster), ["0/y.npy", "0/y.png", "2/y.npy", "2/y.png"]);

    let failed = cluster.submit(&sweep(1), &["--set", "bad=0"]);
    cluster.wait(failed);
    cluster.kernq(&["fetch", &failed.to_string(), "--stack"]).exits(2);
    assert_eq!(listing(&cluster), [""; 0]);
}

#[test]
fn a_run_that_is_killed_leaves_no_old_output() {
    let cluster = Cluster::with_agent(&[]);
    cluster.write("job.toml", sweep(2));
    cluster.kernq(&["run", "job.toml"]).ok();
    cluster.kernq(&["run", "job.toml", "--set", "slip=1"]).exits(2);
    assert_eq!(listing(&cluster).len(), 2, "a job that is refused costs no files");
    let mut command = cluster.command(&["run", "job.toml", "--require", "false"]);
    let mut run = Daemon::spawn(&mut command, cluster.path("run.log"));
    until("it waits", || run.log().contains("waiting: "));
    run.kill();
    assert_eq!(listing(&cluster), [""; 0]);
}

#[test]
fn what_kernq_did_not_write_is_never_lost() {
    let cluster = Cluster::with_agent(&[]);
    cluster.write("job.toml", sweep(5));
    cluster.kernq(&["run", "job.toml"]).ok();
    // The same size and time as the output that it replaces.
    let path = cluster.path("out/4/y.npy");
    let (mut edited, time) =
        (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
    *edited.last_mut().unwrap() = 9;
    for name in ["0/y.npy", "1/y.npy", "4/y.npy", "3/notes.txt"] {
        let file = fs::File::open(cluster.write(&format!("out/{name}"), &edited)).unwrap();
        file.set_modified(time).unwrap();
    }
    cluster.write("job.toml", sweep(3));
    cluster.kernq(&["run", "job.toml", "--set", "bad=1"]).exits(1).says("y.npy.old");
    let kept = ["0/y.npy.old", "1/y.npy.old", "3/notes.txt", "4/y.npy"];
    assert_eq!(listing(&cluster), ["0/y.npy", kept[0], kept[1], "2/y.npy", kept[2], kept[3]]);

    // As in a folder that has no record, a file of unknown origin has the failed task's place.
    cluster.write("out/1/y.npy", &edited);
    cluster.kernq(&["fetch", "2"]).ok();
    assert!(!cluster.path("out/1/y.npy").exists());
    for name in kept.iter().chain(&["1/y.npy.old2"]) {
        assert_eq!(fs::read(cluster.path("out").join(name)).unwrap(), edited, "{name}");
    }
}

#[test]
fn an_output_that_the_next_job_reads_stays() {
    let site = Site::new();
    site.write("job.toml", sweep(1));
    site.kernq(&["run", "job.toml"]).ok();
    let next = r#"
        opencl.code = "kernel void keep(global uchar *z) {}"
        buffers.z = { file = "out/y.npy", output = true }
        steps = [{ kernel = "keep", global = [1], args = ["z"] }]
    "#;
    site.write("next.toml", next);
    site.kernq(&["run", "next.toml"]).ok();
    assert_eq!(listing(&site), ["y.npy", "z.npy"]);
    site.kernq(&["run", "job.toml", "--set", "bad=0"]).exits(1);
    assert_eq!(listing(&site), ["z.npy"]);
}

#[test]
fn another_jobs_outputs_stay_unless_they_are_namesakes() {
    let site = Site::new();
    site.write("wide.toml", sweep(3));
    site.write(
        "other/wide.toml",
        sweep(1).replace("buffers.y", "buffers.z").replace("[\"y\"", "[\"z\""),
    );
    site.write("narrow.toml", sweep(2));
    site.kernq(&["run", "wide.toml", "--png"]).ok();
    site.kernq(&["run", "other/wide.toml"]).ok();
    assert_eq!(listing(&site).len(), 7);
    site.kernq(&["run", "narrow.toml", "--set", "bad=0"]).exits(1);
    assert_eq!(listing(&site), ["1/y.npy", "z.npy"]);
}

#[test]
fn a_failed_task_has_no_old_file_under_a_glob_or_a_named_folder() {
    let site = Site::new();
    let job = "command = ['sh', '-c', 'test {s} != {bad} && echo {s} > r.txt']
        outputs = '*.txt'
        params.bad = 0
        sweep.s = [10, 20]";
    site.write("job.toml", job);
    for has_record in [true, false] {
        site.kernq(&["run", "job.toml", "--name-by", "s"]).ok();
        if !has_record {
            fs::remove_file(site.path("out/.kernq-outputs")).unwrap();
        }
        site.kernq(&["run", "job.toml", "--name-by", "s", "--set", "bad=20"]).exits(1);
        assert!(site.path("out/10/r.txt").exists() && !site.path("out/20/r.txt").exists());
    }
}
