//! What keeps a policy from doing harm by mistake: the spared display, and the checks before it
//! applies.

use kernq_tests::{Cluster, Outcome, Site, checkout};
use serde_json::{Value, json};

fn policy(cluster: &Cluster, verb: &str, text: &str) -> Outcome {
    cluster.write("policy.toml", text);
    cluster.kernq(&["policy", verb, "policy.toml"]).ok()
}

#[test]
fn every_policy_spares_the_display_unless_it_says_otherwise() {
    let mut site = Site::new();
    site.use_made_up_machine();
    let cards = [3, 7].map(|bus| json!({ "name": "gfx1030", "vendor": "amd", "amd": [bus, 0, 0] }));
    site.set_machine(&json!({
        "driver": [{ "platform": "AMD Accelerated Parallel Processing", "devices": cards }],
        "connectors": [{ "device": "0000:03:00.0", "name": "DP-1" }],
    }));
    site.write("job.toml", "opencl.code = ''\nsteps = [{ kernel = 'k', global = 1 }]");
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &["--sysfs", "sys"]);

    let shipped = std::fs::read_dir(checkout("config/policies")).unwrap();
    let shipped = shipped.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    let own = [
        ("rules = []", "not_now"),
        ("spare_display = 'deny'", "never"),
        ("spare_display = 'off'", "eligible"),
    ];
    let own = own.into_iter().map(|(text, verdict)| (text.to_owned(), verdict));
    for (text, verdict) in own.chain(shipped.map(|text| (text, "not_now"))) {
        policy(&cluster, "apply", &text);
        let lanes = cluster.kernq(&["explain", "job.toml", "--json"]).ok().items();
        let verdicts: Value = lanes.iter().map(|lane| lane["verdict"].clone()).collect();
        assert_eq!(verdicts, json!([verdict, "eligible"]), "{text}");
        let is_named = lanes[0]["reason"].as_str().unwrap().contains("spare_display");
        assert_eq!(is_named, verdict != "eligible", "{}", lanes[0]);
    }
}

#[test]
fn check_and_apply_point_out_a_label_that_no_node_has() {
    let cluster = Cluster::with_agent(&["--label", "room=office"]);
    let rule = |when: &str| format!("[[rules]]\nwhen = \"{when}\"\naction = 'deny'\n");
    for (when, warning) in [
        ("node.labels.rom == 'office'", "`rom=office`; did you mean `room`?"),
        ("'ofice' != node.labels['room']", "`room=ofice`; did you mean `office`?"),
        ("now.hour > 7 && node.labels.room in ['office', 'lab']", "`room=lab`"),
        ("has(node.labels.rack)", "`rack`"),
        ("node.labels.rack.startsWith('a')", "`rack`"),
    ] {
        for verb in ["check", "apply"] {
            let warning = format!("policy.toml:2: no node has the label {warning}");
            policy(&cluster, verb, &rule(when)).says(&warning);
        }
    }
    let sound = rule("node.labels.room in ['office', ''] && job.labels.use == 'test'");
    assert_eq!(policy(&cluster, "check", &sound).stderr, "");

    let alone = Site::new();
    alone.write("policy.toml", sound);
    alone.kernq(&["policy", "check", "policy.toml"]).ok().says("labels were not checked");
}

#[test]
fn diff_counts_a_job_that_a_new_max_timeout_would_kill() {
    let cluster = Cluster::with_agent(&["--allow-commands", "--exclude", "gpu"]);
    // The mean is below the limit, and one task above it.
    cluster.wait(cluster.submit("command = ['sleep', '{t}']\nsweep.t = [0, 0, 1.1, 0]", &[]));
    let diff = |limit| policy(&cluster, "diff", &format!("queues.default.max_timeout = '{limit}'"));
    diff("1s").says("1 could no longer run").says("max_timeout");
    diff("10m").says("would run as before");
}
