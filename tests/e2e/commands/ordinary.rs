//! Programs that people bring run under default flags, and a failure names its cause.

use std::os::unix::process::CommandExt;

use kernq_tests::{Cluster, Outcome, Site, until};

use super::shell;

const PYTHON: &str = "
import getpass, multiprocessing, os, pty, pwd, signal, socket, subprocess, ctypes
assert multiprocessing.Pool(2).map(abs, [-1, -2]) == [1, 2]
assert multiprocessing.Manager().list([3])[0] == 3
assert pwd.getpwuid(os.getuid()).pw_name == getpass.getuser()
server = socket.create_server((socket.gethostbyname(socket.gethostname()), 0))
socket.create_connection(server.getsockname()).close()
assert ctypes.CDLL(None).getifaddrs(ctypes.byref(ctypes.c_void_p())) == 0
assert os.isatty(pty.openpty()[1])
child = subprocess.Popen(['sleep', '60'])
child.terminate()
assert child.wait() == -signal.SIGTERM
";

const TOOLS: &str = r#"
/usr/bin/python3 -c "$PYTHON"
whoami; echo x > /tmp/x; echo x > /dev/shm/x; cat /etc/passwd > /dev/null; echo x > /dev/stdout
echo x > a; chmod 741 a; cp -p a b; [ "$(stat -c %a b)" = 741 ]
git init -q repo; git -C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
/usr/bin/python3 -m venv /tmp/venv
/tmp/venv/bin/pip install -q --no-index --force-reinstall /usr/share/python-wheels/setuptools-*.whl
"#;

fn ordinary_programs_run(cluster: &Cluster) {
    let (task, log) = shell(cluster, TOOLS, &["--env", &format!("PYTHON={PYTHON}")]);
    assert_eq!(task["state"], "succeeded", "{log}");
}

#[test]
fn they_run_under_default_flags() {
    ordinary_programs_run(&Cluster::with_agent(&["--allow-commands"]));
}

#[test]
#[ignore = "needs root"]
fn as_root_they_run_under_an_agent_with_no_privilege() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    std::fs::copy(kernq_tests::built("kernq"), cluster.path("kernq")).unwrap();
    Outcome::of(
        cluster.program("sh").args(["-c", "cp scheduler/agent.token .; chown 4242 . agent.token"]),
    )
    .ok();
    let mut agent = cluster.program(cluster.path("kernq"));
    agent.args(["agent", "--allow-commands", "--data", "data", "--token-file", "agent.token"]);
    cluster.spawn_agent("a", agent.uid(4242).gid(4242));
    until("it joins", || !cluster.items("/v1/devices").is_empty());
    ordinary_programs_run(&cluster);
}

#[test]
fn a_failure_that_the_sandbox_causes_names_the_flag() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let data = cluster.write("data/x", "x");
    for (script, flag) in [
        (format!("cat {}", data.display()), "--command-read"),
        ("touch /usr/bin/x".into(), "--command-write"),
        // The command's namespace has no route, so nothing is sent.
        ("bash -c 'echo > /dev/udp/192.0.2.1/9'".into(), "--command-network"),
    ] {
        let (task, log) = shell(&cluster, &script, &[]);
        assert!(task["error"]["message"].as_str().unwrap().contains(flag), "{task}\n{log}");
    }
    let (task, _) = shell(&cluster, "cat missing", &[]);
    assert_eq!(task["error"]["message"], "`sh` ended with exit status: 1");
}

#[test]
fn a_program_that_cannot_start_says_why() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    cluster.write("dos.sh", "#!/bin/sh\r\ntrue\r\n");
    cluster.write("odd.sh", "#!/no/such/shell\n");
    std::fs::copy("/bin/true", cluster.write("own/true", "")).unwrap();
    let path = format!("PATH={}:/usr/bin", cluster.path("own").display());
    for (args, cause) in [
        (&["--", "./dos.sh"][..], "Unix line endings"),
        (&["--", "./odd.sh"], "its interpreter `/no/such/shell`"),
        (&["--", "odd.sh"], "write `./odd.sh`"),
        (&["--", "./absent.sh"], "not among the job's `inputs`"),
        (&["--", "absent"], "not on the node's PATH"),
        (&["--env", &path, "--", "true"], "own/true from commands; --command-read"),
    ] {
        cluster.kernq(&[&["run"], args].concat()).exits(1).says(cause);
    }
}

#[test]
fn with_no_server_a_command_reads_what_its_user_can_and_writes_where_it_is_let() {
    let mut site = Site::new();
    Outcome::of(site.program("/usr/bin/python3").args(["-m", "venv", "--without-pip", "venv"]))
        .ok();
    site.set_env("PATH", format!("{}:/usr/bin:/bin", site.path("venv/bin").display()));
    let (note, venv) = (site.write("notes/a", "old"), site.path("venv"));
    site.kernq(&["run", "--", "python3", "-c", "import sys; print(sys.prefix)"])
        .ok()
        .says(venv.to_str().unwrap());
    let script = format!("cat {0} && echo new > {0}", note.display());
    site.kernq(&["run", "--", "sh", "-c", &script]).exits(1).says("old").says("--command-write");
    site.kernq(&["run", "--command-write", "notes", "--", "sh", "-c", &script]).ok();
    assert_eq!(site.read("notes/a"), "new\n");
}
