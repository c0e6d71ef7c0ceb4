//! Downloads and logs that are cut, or whose scheduler restarts.

use std::fs;

use kernq_jobs::digest::Digest;
use kernq_tests::{Cluster, Site};
use reqwest::Method;

use super::wire::Wire;
use crate::cli::KEEP_X;

const BYTES: usize = 4 << 20;

/// No connection carries a tenth of the file.
const CUT_AFTER: usize = 300_001;

/// Runs a job that returns its input, and gives that.
fn run_echo(cluster: &Cluster) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    cluster.write("x.bin", &bytes);
    let job = cluster.wait(cluster.submit(KEEP_X, &[]));
    assert_eq!(job["state"], "succeeded", "{job}");
    bytes
}

#[test]
fn an_agent_gets_an_input_over_a_link_that_keeps_breaking() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let wire = Wire::cutting(&cluster.url, CUT_AFTER);
    cluster.add_agent("a", &["--server", &wire.url]);
    let sent = run_echo(&cluster);
    assert!(wire.bytes_down() < BYTES * 3 / 2, "{} bytes", wire.bytes_down());
    cluster.kernq(&["fetch", "1"]).ok();
    assert!(fs::read(cluster.path("out/x.npy")).unwrap().ends_with(&sent));
}

#[test]
fn fetch_goes_on_after_cuts_and_takes_no_damage_for_one() {
    let cluster = Cluster::with_agent(&[]);
    let sent = run_echo(&cluster);
    for form in [&["fetch", "1"][..], &["fetch", "1", "--stack"]] {
        let wire = Wire::cutting(&cluster.url, CUT_AFTER);
        cluster.kernq(&[form, &["--server", &wire.url]].concat()).ok();
        assert!(fs::read(cluster.path("out/x.npy")).unwrap().ends_with(&sent));
        assert!(wire.bytes_down() < BYTES * 3 / 2, "{} bytes", wire.bytes_down());
    }

    let hex = Digest::of(&sent).hex();
    let mut damaged = sent;
    damaged[5] ^= 1;
    cluster.write(&format!("scheduler/blobs/sha256/{}/{hex}", &hex[..2]), damaged);
    let wire = Wire::cutting(&cluster.url, CUT_AFTER);
    cluster.kernq(&["fetch", "1", "--server", &wire.url]).exits(3).says("missing or altered");
    assert!(!cluster.path("out/x.npy").exists());
}

#[test]
fn the_rest_is_served_only_to_a_part_that_fits() {
    let cluster = Cluster::start(Site::new(), &[]);
    let route = format!("/v1/blobs/{}", Digest::of(b"123456789abc"));
    cluster.request(Method::PUT, &route).body("123456789abc").send().unwrap();
    let ask = |header, value| {
        let answer = cluster.request(Method::GET, &route).header(header, value).send().unwrap();
        (answer.status().as_u16(), answer.text().unwrap())
    };
    assert_eq!(ask("range", "bytes=9-"), (206, "abc".into()));
    assert_eq!(ask("range", "bytes=12-").0, 416);
    // The check value of CRC-32, which is that of these nine digits.
    assert_eq!(ask("kernq-resume", "9,3421780262"), (200, "abc".into()));
    assert_eq!(ask("kernq-resume", "9,3421780263").0, 412);
    assert_eq!(ask("kernq-resume", "13,0").0, 412);
    assert_eq!(ask("kernq-resume", "nine").0, 400);
}
