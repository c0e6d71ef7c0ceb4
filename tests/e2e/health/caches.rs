//! The agent's caches stay within their limit, and what is damaged in them is never used.

use std::fs;
use std::path::{Path, PathBuf};

use kernq_tests::{Cluster, Target, until, write_npy};

/// Doubles each of the files `in/*.npy`.
const DOUBLE: &str = r#"
    opencl.code = "kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }"
    buffers.x = { files = "in/*.npy", output = true }
    steps = [{ kernel = "twice", global = ["x.size"], args = ["x"] }]"#;

/// 400 kB, which also makes each output a blob of its own.
const ELEMENTS: usize = 100_000;

#[track_caller]
fn assert_doubles(cluster: &Cluster, files: i32) {
    for n in 0..files {
        let file = cluster.write(&format!("in/{n:02}.npy"), "");
        write_npy(file, "<i4", &[ELEMENTS as u64], &vec![n + 1; ELEMENTS]);
    }
    cluster.run(Target::Cpu, DOUBLE).ok();
    for n in 0..files {
        let doubled = cluster.npy(&format!("out/{n}/x.npy")).values::<i32>();
        assert!(doubled == vec![2 * (n + 1); ELEMENTS], "file {n}");
    }
    fs::remove_dir_all(cluster.path("out")).unwrap();
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Overwrites the second half of every file.
fn damage(folder: &Path) {
    let files = files_in(folder);
    assert!(!files.is_empty(), "nothing is cached in {}", folder.display());
    for file in files {
        let mut bytes = fs::read(&file).unwrap();
        let half = bytes.len() / 2;
        bytes[half..].fill(0x5a);
        fs::write(file, bytes).unwrap();
    }
}

#[test]
fn a_sweep_may_read_more_than_the_cache_holds() {
    let cluster = Cluster::with_agent(&["--cache-size", "2MB"]);
    assert_doubles(&cluster, 12);
    until("the cache is trimmed and no output is left", || {
        let files = ["agents/a/inputs", "agents/a/work"].map(|it| files_in(&cluster.path(it)));
        let sizes = files.iter().flatten().flat_map(fs::metadata).map(|file| file.len());
        (1..2_000_000).contains(&sizes.sum::<u64>())
    });
}

#[test]
fn a_damaged_input_is_fetched_again() {
    let mut cluster = Cluster::with_agent(&[]);
    assert_doubles(&cluster, 2);
    damage(&cluster.path("agents/a/inputs"));
    assert_doubles(&cluster, 2);
    assert!(cluster.agent("a").log().contains("is corrupt"));

    damage(&cluster.path("agents/a/inputs"));
    restart_agent(&mut cluster);
    assert_doubles(&cluster, 2);
}

#[test]
fn a_damaged_program_is_compiled_again() {
    let mut cluster = Cluster::with_agent(&[]);
    assert_doubles(&cluster, 2);
    restart_agent(&mut cluster);
    damage(&cluster.path("agents/a/cache/builds"));
    assert_doubles(&cluster, 2);
}

fn restart_agent(cluster: &mut Cluster) {
    cluster.agent("a").kill();
    cluster.add_agent("a", &[]);
}
