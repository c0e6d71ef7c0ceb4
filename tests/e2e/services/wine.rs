//! Windows services and Windows' files, under Wine.
//!
//! Wine runs every service as the one user, and keeps of an access list only what a mode can hold.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kernq_tests::{Cluster, Site, Target, private_address, until};

const FULL_LOG_BYTES: usize = 10 << 20;

fn is_open_to_others(path: &Path) -> bool {
    path.metadata().unwrap().permissions().mode() & 0o007 != 0
}

fn assert_a_stop_lets_a_task_end(cluster: &Cluster, desktop: &Site, log: &Path) {
    let script = "@echo.> C:\\started\r\n:look\r\n@if not exist C:\\go goto look\r\n";
    cluster.write("wait.bat", script);
    let id = cluster.submit("command = ['./wait.bat']\ninputs = ['wait.bat']", &[]);
    until("the task runs", || desktop.drive_c("started").exists());
    desktop.wine(&["sc", "stop", "kernq-agent"]).ok();
    until("it leaves", || fs::read_to_string(log).unwrap().contains("taking no more work"));
    fs::write(desktop.drive_c("go"), "").unwrap();
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let has_stopped = || desktop.wine(&["sc", "query", "kernq-agent"]).stdout.contains("STOPPED");
    until("it stops", has_stopped);
    desktop.kernq(&["service", "status", "agent"]).exits(2).says("not running");
}

#[test]
#[ignore = "needs Wine"]
fn an_agent_is_installed_stopped_replaced_and_removed() {
    let cluster = Cluster::start(Site::new(), &[]);
    let desktop = Site::windows();
    // As PowerShell's `>` writes it.
    let token = format!("\u{feff}{}\r\n", cluster.read("scheduler/agent.token").trim());
    desktop.write("token", token.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let service = |action| desktop.kernq(&["service", action, "agent"]);
    desktop.write("wrong", "no-such-token");
    let install = |token, label| {
        let command = ["service", "install", "agent", "--allow-commands"];
        let flags = ["--server", &cluster.url, "--token-file", token, "--label", label];
        desktop.kernq(&[&command[..], &flags].concat())
    };
    let is_online_in = |room: &str| {
        let nodes = cluster.items("/v1/nodes");
        nodes.iter().any(|node| node["state"] == "online" && node["labels"]["room"] == room)
    };

    service("status").exits(2).says("not installed");
    install("wrong", "room=a").exits(2).says("refused this agent");
    install("token", "room=\"a\" & 100%").ok().says("joined");
    assert!(is_online_in("\"a\" & 100%"));
    service("status").ok().says(r"C:\ProgramData\kernq\agent\logs\agent.log");
    let entry =
        desktop.wine(&["reg", "query", r"HKLM\System\CurrentControlSet\Services\kernq-agent"]);
    entry
        .says(r#""C:\Program Files\kernq\kernq-agent.exe" service run agent"#)
        .says(r"NT SERVICE\kernq-agent")
        .says("Start    REG_DWORD    0x2");
    let folder = desktop.drive_c("ProgramData/kernq/agent");
    for private in ["", "data", "data/agent.secret", "logs"] {
        assert!(!is_open_to_others(&folder.join(private)), "{private}");
    }

    let log = folder.join("logs/agent.log");
    assert_a_stop_lets_a_task_end(&cluster, &desktop, &log);

    fs::write(&log, vec![b'\n'; FULL_LOG_BYTES]).unwrap();
    install("token", "room=b").ok();
    assert!(is_online_in("b"));
    assert_eq!(fs::read(folder.join("logs/agent.log.1")).unwrap().len(), FULL_LOG_BYTES);
    assert!(fs::read_to_string(&log).unwrap().starts_with("20"));

    let binary = desktop.drive_c("Program Files/kernq/kernq-agent.exe");
    service("uninstall").ok();
    assert!(!is_online_in("b") && !binary.exists() && folder.join("data/agent.secret").exists());
    service("status").exits(2).says("not installed");
}

#[test]
#[ignore = "needs Wine"]
fn a_scheduler_says_why_it_fails_and_keeps_its_tokens_private() {
    let desktop = Site::windows();
    let install = |flags: &[&str]| {
        let command = ["service", "install", "scheduler", "--listen", &private_address()];
        desktop.kernq(&[&command[..], flags].concat())
    };
    install(&["--blobs", "nowhere"]).exits(2).says("--blobs takes");
    desktop.kernq(&["service", "status", "scheduler"]).exits(2).says("not running");
    let flags = ["--data", r"C:\100% #1\données"];
    install(&flags).ok().says("To join a node");
    // This time it is running.
    let words = install(&flags).ok().stderr;
    let url = words.split("listening on ").nth(1).unwrap().lines().next().unwrap();

    desktop.kernq(&["login", url, "--token-file", r"C:\100% #1\données\admin.token"]).ok();
    desktop.kernq(&["nodes"]).ok();
    fs::create_dir(desktop.path("open")).unwrap();
    desktop.kernq(&[&["backup", "open"], &flags[..]].concat()).ok();
    let users = fs::read_dir(desktop.drive_c("users")).unwrap().map(|user| user.unwrap().path());
    let login = users.map(|home| home.join("AppData/Roaming/kernq/token")).find(|it| it.exists());
    let first = desktop.drive_c("100% #1/données/admin.token");
    for token in [first, login.unwrap(), desktop.path("open/admin.token")] {
        assert!(!is_open_to_others(&token), "{token:?}");
    }
    assert!(is_open_to_others(&desktop.path("open/kernq.db")), "no file shows others' rights");
}

#[test]
#[ignore = "needs Wine"]
fn backslashes_find_inputs_and_no_output_is_lost_to_its_name() {
    let desktop = Site::windows();
    desktop.write("data/deep/one.csv", "7\r\n");
    let job = r#"
        opencl.code = "kernel void f(global int *x, global int *y, global int *z) { *y = *x; *z = -*x; }"
        buffers.x = { files = 'data\d*\*.csv', dtype = "i32" }
        buffers.aux = { like = "x", output = true }
        buffers.AUX = { like = "x", output = true }
        steps = [{ kernel = "f", global = [1], args = ["x", "aux", "AUX"] }]"#;
    desktop.run(Target::Cpu, job).ok().says("names that this system can't hold");
    let mut saved: Vec<_> = fs::read_dir(desktop.path("out")).unwrap().flatten().collect();
    saved.retain(|file| !file.file_name().to_string_lossy().starts_with(".kernq-"));
    saved.sort_by_key(|file| file.file_name().to_ascii_lowercase());
    let names: Vec<_> = saved.iter().map(|file| file.file_name().to_ascii_lowercase()).collect();
    assert_eq!(names, ["_aux (2).npy", "_aux.npy"]);
    for file in saved {
        let name = file.file_name().into_string().unwrap();
        let want = if name.contains("aux") { 7 } else { -7 };
        assert_eq!(desktop.npy(&format!("out/{name}")).values::<i32>(), [want]);
    }
}
