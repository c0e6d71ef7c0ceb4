//! The systemd units that `kernq service install` writes, judged by systemd's own tools.

mod wine;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use kernq_tests::{Cluster, Daemon, Outcome, PATIENCE, Site};

fn install(site: &Site, args: &[&str]) {
    site.kernq(&[&["service", "install"], args, &["--root", "root"]].concat()).ok();
}

#[test]
fn the_units_are_valid_and_hardened() {
    let mut site = Site::new();
    site.set_env("KERNQ_TOKEN", "secret");
    let exposed = ["service", "install", "scheduler", "--listen", "0.0.0.0:7410", "--root", "root"];
    site.kernq(&exposed).exits(2).says("--tls-auto");
    install(&site, &["scheduler", "--data", "/srv/100% kernq"]);
    install(&site, &["agent", "--allow-commands", "--command-read", "/home/some env"]);
    for role in ["scheduler", "agent"] {
        let name = format!("kernq-{role}.service");
        // systemd-analyze looks for the binary on this machine, not under the root.
        let unit = site.read(&format!("root/etc/systemd/system/{name}"));
        let binary = site.path("root/usr/local/bin/kernq");
        let unit =
            site.write(&name, unit.replace("/usr/local/bin/kernq", binary.to_str().unwrap()));
        let analyze =
            |args: &[&str]| Outcome::of(site.program("systemd-analyze").args(args).arg(&unit));
        let verified = analyze(&["verify", "--man=no"]).ok();
        assert!(!verified.stderr.contains("kernq"), "{}", verified.stderr);
        analyze(&[
            "security",
            "--offline=true",
            if role == "agent" { "--threshold=40" } else { "--threshold=30" },
        ])
        .ok();
    }
}

#[test]
fn an_installed_agent_joins_and_reports_to_systemd() {
    let cluster = Cluster::start(Site::new(), &[]);
    let flags = ["--name", "desk", "--label", "room=lab", "--token-file", "scheduler/agent.token"];
    install(&cluster, &[&["agent"], &flags[..]].concat());
    let token = cluster.path("root/etc/kernq/agent.token");
    assert_eq!(token.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let unit = cluster.read("root/etc/systemd/system/kernq-agent.service");
    assert!(!unit.contains(cluster.read("scheduler/agent.token").trim()));

    let systemd = UnixDatagram::bind(cluster.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let start = "WATCHDOG_PID=$$ exec \"$0\" agent --config root/etc/kernq/agent.toml \
        --data data --token-file root/etc/kernq/agent.token";
    let mut command = cluster.program("sh");
    command.args(["-c", start]).arg(kernq_tests::built("kernq")).env_remove("KERNQ_SERVER");
    command.env("NOTIFY_SOCKET", cluster.path("notify")).env("WATCHDOG_USEC", "300000");
    let _agent = Daemon::spawn(&mut command, cluster.path("agent.log"));
    for want in ["READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(message[..length].trim_ascii(), want.as_bytes());
    }
    let node = kernq_tests::eventually("it joins", || cluster.items("/v1/nodes").pop());
    assert_eq!((&node["name"], &node["labels"]["room"]), (&"desk".into(), &"lab".into()));

    cluster.kernq(&["service", "status", "agent", "--root", "root"]).ok();
    cluster.kernq(&["service", "uninstall", "agent", "--root", "root"]).ok();
    cluster.kernq(&["service", "status", "agent", "--root", "root"]).exits(2).says("not installed");
}

#[test]
fn a_folder_in_other_use_is_not_handed_to_a_service() {
    let mut site = Site::new();
    site.set_env("KERNQ_TOKEN", "secret");
    std::fs::create_dir_all(site.path("root/scratch/ada")).unwrap();
    for (role, flag) in [("scheduler", "--data"), ("agent", "--data"), ("agent", "--cache")] {
        let args = ["service", "install", role, flag, "/scratch", "--root", "root"];
        site.kernq(&args).exits(2).says("holds other files");
    }
    assert!(!site.path("root/etc").exists());
}
