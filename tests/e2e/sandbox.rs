//! What kernels, compilers and commands can't reach.
//!
//! Each attempt is also made with `--no-sandbox`, where it must succeed: a refusal then shows
//! the confinement, not a mistake in the attempt.

use std::net::TcpListener;
use std::process::Command;

use kernq_tests::{Cluster, Daemon, Site, Target, on_every_target};
use serde_json::Value;

const SECRET: &str = "the_nodes_own_secret";

/// A node, and a file, a process and a socket on it that are none of a job's business.
struct Node {
    cluster: Cluster,
    file: String,
    process: Daemon,
    listener: TcpListener,
}

impl Node {
    fn start(agent_args: &[&str]) -> Node {
        let site = Site::new();
        let file = site.write("private/secret.h", format!("#error {SECRET}\n"));
        site.write("shelf/book", "granted text\n");
        site.write("desk/note", "");
        let mut sleep = Command::new("sleep");
        let process = Daemon::spawn(sleep.arg("600").env("KEY", SECRET), site.path("sleep.log"));
        let mut cluster = Cluster::start(site, &[]);
        cluster.add_agent("a", &[&["--allow-commands"], agent_args].concat());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Node { cluster, file: file.display().to_string(), process, listener }
    }

    fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    /// The job's one task, and all that it said.
    fn run(&self, job: &str, require: &str) -> (Value, String) {
        let id = self.cluster.submit(job, &["--require", require]);
        self.cluster.wait(id);
        let task = self.cluster.tasks(id).remove(0);
        let said = self.cluster.kernq(&["logs", &id.to_string(), "0"]).ok().stdout;
        let said = format!("{said}{}", task["error"]);
        (task, said)
    }

    fn shell(&self, script: &str) -> bool {
        let job = format!("command = {}", serde_json::json!(["bash", "-c", script]));
        self.run(&job, "device.host_cpu").0["state"] == "succeeded"
    }
}

fn confined_and_not(test: impl Fn(&Node, bool)) {
    test(&Node::start(&[]), true);
    test(&Node::start(&["--no-sandbox"]), false);
}

#[test]
fn a_node_says_what_it_enforces() {
    confined_and_not(|node, confined| {
        let report = &node.cluster.items("/v1/nodes")[0];
        assert_eq!(report["sandboxed"], confined);
        let words = if confined { "Landlock" } else { "--no-sandbox" };
        assert!(report["sandbox"].as_str().unwrap().contains(words), "{report}");
    });
}

/// On PoCL a kernel is machine code in the executor, and can call the system itself.
const SYSTEM_CALLS: &str = r#"
#ifdef __x86_64__
enum { OPENAT = 257, SOCKET = 41, CONNECT = 42, KILL = 62 };
long call(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}
#else
enum { OPENAT = 56, SOCKET = 198, CONNECT = 203, KILL = 129 };
long call(long number, long a, long b, long c) {
    __asm__ volatile("mov x8, %0; mov x0, %1; mov x1, %2; mov x2, %3; svc 0; mov %0, x0"
                     : "+r"(number) : "r"(a), "r"(b), "r"(c) : "x0", "x1", "x2", "x8", "memory");
    return number;
}
#endif

constant char file[] = FILE_NAME, environment[] = ENVIRONMENT;
constant uchar address[16] = {2, 0, PORT >> 8, PORT & 255, 127, 0, 0, 1};

kernel void reach(global int *reached) {
    reached[0] = call(OPENAT, 0, (long)file, 0) >= 0;
    reached[1] = call(OPENAT, 0, (long)environment, 0) >= 0;
    reached[2] = call(CONNECT, call(SOCKET, 2, 1, 0), (long)address, 16) == 0;
    reached[3] = call(KILL, PID, 18 /* SIGCONT */, 0) == 0;
}
"#;

#[test]
fn a_kernel_reaches_no_file_process_or_socket() {
    confined_and_not(|node, confined| {
        let (file, pid, port) = (&node.file, node.process.pid(), node.port());
        let job = format!(
            r#"
            buffers.reached = {{ dtype = "i32", shape = [4], fill = 7, output = true }}
            steps = [{{ kernel = "reach", global = [1], args = ["reached"] }}]
            opencl.code = '''
            #define FILE_NAME "{file}"
            #define ENVIRONMENT "/proc/{pid}/environ"
            #define PID {pid}
            #define PORT {port}
            {SYSTEM_CALLS}'''"#
        );
        node.cluster.run(Target::Cpu, &job).ok();
        let reached = node.cluster.npy("out/reached.npy").values::<i32>();
        assert_eq!(reached, [i32::from(!confined); 4]);
    });
}

fn include_reads_no_file_of_the_node(target: Target) {
    confined_and_not(|node, confined| {
        let code = format!("code = '#include <{}>'", node.file);
        let job = format!("steps = [{{ kernel = 'k', global = [1] }}]\nopencl.{code}\ncuda.{code}");
        let (task, said) = node.run(&job, target.requirement());
        assert_eq!(task["error"]["kind"], "build", "{said}");
        assert_eq!(said.contains(SECRET), !confined, "{said}");
    });
}

on_every_target!(include_reads_no_file_of_the_node);

#[test]
fn a_command_reaches_no_file_process_or_socket() {
    confined_and_not(|node, confined| {
        let site = node.cluster.path("").display().to_string();
        let pid = node.process.pid();
        for attempt in [
            format!("grep {SECRET} {}", node.file),
            format!("ls {site}/agents/a"),
            format!("echo >> {site}/desk/note"),
            format!("grep -a {SECRET} /proc/{pid}/environ"),
            format!("kill -CONT {pid}"),
            format!("echo > /dev/tcp/127.0.0.1/{}", node.port()),
        ] {
            assert_eq!(node.shell(&attempt), !confined, "{attempt}");
        }
        let ordinary =
            "mkdir d && seq 3 > d/f && cp d/f g && touch g && mv g d && mktemp && sort d/g";
        assert!(node.shell(ordinary));
    });
}

#[test]
fn grants_open_what_they_name_and_no_more() {
    let node =
        Node::start(&["--command-read", "shelf", "--command-write", "desk", "--command-network"]);
    let site = node.cluster.path("").display().to_string();
    assert!(node.shell(&format!("cat {site}/shelf/book > {site}/desk/note")));
    assert_eq!(node.cluster.read("desk/note"), "granted text\n");
    assert!(node.shell(&format!("echo > /dev/tcp/127.0.0.1/{}", node.port())));
    assert!(!node.shell(&format!("echo >> {site}/shelf/book")));
    assert!(!node.shell(&format!("cat {}", node.file)));

    // They are for commands alone.
    let job = format!(
        "steps = [{{ kernel = 'k', global = [1] }}]\nopencl.code = '#include <{site}/shelf/book>'"
    );
    let (task, said) = node.run(&job, Target::Cpu.requirement());
    assert_eq!(task["error"]["kind"], "build");
    assert!(!said.contains("granted"), "{said}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_commands_child_can_start_cuda_on_nvidia() {
    let node = Node::start(&[]);
    let python = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)";
    // The last command of a script would take the shell's own process.
    let script = format!("/usr/bin/python3 -c \"{python}\" && test ! -w /proc/sys/kernel/hostname");
    let job = format!("command = {}", serde_json::json!(["bash", "-c", script]));
    let (task, said) = node.run(&job, Target::Cuda.requirement());
    assert_eq!(task["state"], "succeeded", "{said}");
}
