//! An S3 server that is slow, or that hangs.

use kernq_tests::{Cluster, Site, until};
use reqwest::Method;

use super::{Servers, assert_right, sweep};
use crate::chaos::proxy::Way;

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_hung_bucket_holds_up_only_the_results_that_go_there_on_servers() {
    let servers = Servers::new();
    let mut cluster = Cluster::start(Site::new(), &servers.args());
    let (large, small) = (cluster.submit(&sweep(20, 4096), &[]), cluster.submit(&sweep(3, 1), &[]));
    servers.bucket.stall(Some(Way::Both));
    cluster.add_agent("a", &[]);
    until("the large outputs are on their way", || cluster.job(large)["state"] == "running");

    assert_eq!(cluster.wait(small)["state"], "succeeded");
    let later = cluster.submit(&sweep(3, 1), &[]);
    assert_eq!(cluster.wait(later)["state"], "succeeded");
    cluster.kernq(&["delete", &later.to_string()]).ok();
    assert_eq!(cluster.job(large)["state"], "running");

    servers.bucket.stall(None);
    assert_right(&cluster, large);
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn an_upload_may_take_over_a_minute_on_servers() {
    let servers = Servers::new();
    let cluster = Cluster::start(Site::new(), &servers.args());
    let content = vec![7_u8; 2 << 20];
    let path = format!("/v1/blobs/{}", kernq_jobs::digest::Digest::of(&content));
    servers.bucket.slow_uploads_to(content.len() as u32 / 66);

    let upload = cluster.request(Method::PUT, &path).timeout(std::time::Duration::from_secs(110));
    upload.body(content.clone()).send().unwrap().error_for_status().unwrap();
    assert_eq!(cluster.request(Method::GET, &path).send().unwrap().bytes().unwrap(), content);
}
