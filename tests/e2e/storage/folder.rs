//! A scheduler on its own data folder.

use std::io::Write as _;

use kernq_tests::{Cluster, Site, until};
use reqwest::Method;

use super::{Servers, assert_right, from_script, start_on_copy, sweep};

#[test]
fn a_backup_of_a_running_sweep_is_restored_and_finished() {
    let mut cluster = Cluster::with_agent(&[]);
    let done = cluster.submit(&sweep(3, 100_000), &[]);
    assert_right(&cluster, done);
    let running = cluster.submit(&sweep(5000, 64), &[]);
    until("the sweep has results", || cluster.job(running)["tasks"]["succeeded"] != 0);
    cluster.kernq(&["backup", "copy", "--data", "scheduler"]).ok().says("2 jobs");
    cluster.kernq(&["backup", "copy", "--data", "scheduler"]).exits(2).says("is not empty");
    cluster.kernq(&["backup", "other", "--data", "agents"]).exits(2).says("holds no SQLite");
    cluster.agents.clear();

    let mut restored = start_on_copy(&cluster.path("copy"), &[]);
    assert_eq!(restored.admin_token, cluster.admin_token);
    assert_eq!(restored.tasks(done), cluster.tasks(done));
    assert_right(&restored, done);
    restored.add_agent("b", &[]);
    assert_right(&restored, running);
}

#[test]
fn keep_deletes_jobs_and_their_files() {
    let has_files = |site: &Site| {
        let mut find = site.program("find");
        let find = find.args(["scheduler/blobs", "-type", "f", "-size", "+0"]);
        !find.output().unwrap().stdout.is_empty()
    };
    let mut cluster = Cluster::with_agent(&[]);
    for job in [sweep(2, 100_000), sweep(100, 10_000)] {
        assert_right(&cluster, cluster.submit(&job, &[]));
    }
    cluster.scheduler.kill();
    assert!(has_files(&cluster));

    let cluster = start_on_copy(&cluster.path("scheduler"), &["--keep", "1s"]);
    until("all is gone", || cluster.items("/v1/jobs").is_empty() && !has_files(&cluster));
    cluster.kernq(&["status", "1"]).exits(2).says("no job");
}

#[test]
fn s3_without_keys_is_refused() {
    let site = Site::new();
    let mut scheduler = site.command(&["scheduler", "--data", "d", "--blobs", "s3://bucket"]);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        scheduler.env_remove(name);
    }
    // Should the refusal ever fail, these keep every request on this machine.
    let nobody = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", nobody.local_addr().unwrap());
    scheduler.env("AWS_METADATA_ENDPOINT", &address).env("AWS_ENDPOINT_URL", &address);
    let mut scheduler = kernq_tests::Daemon::spawn(&mut scheduler, site.path("log"));
    assert_eq!(scheduler.wait().code(), Some(2));
    assert!(scheduler.log().contains("AWS_ACCESS_KEY_ID"));
}

#[test]
#[ignore = "needs scripts/with-servers, for a small disk"]
fn work_resumes_after_the_servers_small_disk_was_full() {
    let (site, disk) =
        (Site::new(), tempfile::tempdir_in(from_script("KERNQ_TEST_SMALL_DISK")).unwrap());
    std::os::unix::fs::symlink(&disk, site.path("scheduler")).unwrap();
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &[]);
    let old = cluster.submit(&sweep(500, 8192), &[]);
    cluster.wait(old);
    cluster.kernq(&["drain", "a"]).ok();
    let jobs = [sweep(100, 8192), sweep(3, 100_000)].map(|job| cluster.submit(&job, &[]));
    let doomed = cluster.submit(&sweep(1, 1), &["--require", "node.name == 'nobody'"]);
    let mut filler = tempfile::tempfile_in(&disk).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    filler.set_len(filler.metadata().unwrap().len() - (128 << 10)).unwrap();
    cluster.kernq(&["resume", "a"]).ok();
    while filler.write_all(&[1; 4096]).is_ok() {}

    until("a submission is refused", || {
        let request =
            cluster.request(Method::POST, "/v1/jobs").header("content-type", "application/toml");
        request.body(sweep(1, 1)).send().unwrap().status() == 507
    });
    cluster.kernq(&["cancel", &doomed.to_string()]).ok();
    assert_eq!(cluster.job(doomed)["state"], "cancelled");
    assert_ne!(cluster.job(jobs[0])["state"], "succeeded");
    assert_right(&cluster, old);

    cluster.kernq(&["delete", &old.to_string()]).ok();
    assert_right(&cluster, jobs[0]);
    assert_right(&cluster, jobs[1]);
    assert_right(&cluster, cluster.submit(&sweep(2, 1), &[]));
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_data_folder_migrates_to_servers() {
    let (mut cluster, servers) = (Cluster::with_agent(&[]), Servers::new());
    let done = [sweep(2, 100_000), sweep(300, 1024)].map(|job| cluster.submit(&job, &[]));
    done.iter().for_each(|id| assert_right(&cluster, *id));
    cluster.agents.clear();
    let (waiting, tasks) = (cluster.submit(&sweep(10, 1), &[]), cluster.tasks(done[1]));
    let migrate = [&["migrate", "--data", "scheduler"], &servers.args()[..]].concat();
    cluster.kernq(&migrate).exits(2).says("another scheduler is using");
    cluster.scheduler.kill();
    cluster.kernq(&migrate).ok().says("3 jobs");
    cluster.kernq(&["scheduler", "--data", "scheduler"]).exits(2).says("has moved to PostgreSQL");

    std::fs::remove_dir_all(cluster.path("scheduler/blobs")).unwrap();
    let mut moved = start_on_copy(&cluster.path("scheduler"), &servers.args());
    assert_eq!(moved.tasks(done[1]), tasks);
    moved.add_agent("b", &[]);
    [done[0], done[1], waiting].iter().for_each(|id| assert_right(&moved, *id));
}
