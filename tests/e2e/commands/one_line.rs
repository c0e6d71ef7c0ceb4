//! Commands with no job file, and the files that commands take and leave.

use kernq_tests::{Cluster, Daemon, Site, until};
use serde_json::json;

#[test]
fn words_that_name_files_become_inputs_and_new_files_are_kept() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    cluster
        .write("train.sh", "echo rate $1; cat ${2#--data=} lib/* > model; ls data; echo >> lib/b");
    for (name, text) in
        [("data/0.1.txt", "x"), ("data/0.01.txt", "y"), ("lib/a", "a"), ("lib/b", "b")]
    {
        cluster.write(name, text);
    }
    let ran = cluster.kernq(&[
        "run",
        "--sweep",
        "lr=0.1,0.01",
        "--input",
        "lib",
        "--",
        "sh",
        "train.sh",
        "{lr}",
        "--data=data/{lr}.txt",
    ]);
    let ran = ran.ok().says("[0] rate 0.1\n").says("[1] 0.01.txt\n");
    assert!(!ran.stdout.contains("[1] 0.1.txt"), "a task got another's input");
    assert_eq!([cluster.read("out/0/model"), cluster.read("out/1/model")], ["xab", "yab"]);
    let task = &cluster.tasks(1)[1];
    assert_eq!(task["params"], json!({ "lr": 0.01 }));
    assert_eq!(Vec::from_iter(task["outputs"].as_object().unwrap().keys()), ["lib/b", "model"]);
    assert_eq!(cluster.job(1)["name"], "train");
}

#[test]
fn values_reach_the_command_as_they_were_typed() {
    let ran = Site::new().kernq(&[
        "run",
        "--sweep",
        "v=007,1e-3,1.10",
        "--output",
        "r-{v}",
        "--",
        "sh",
        "-c",
        "echo {v} | tee r-{v}",
    ]);
    ran.ok().says("[0] 007\n").says("[1] 1e-3\n").says("[2] 1.10\n").says("out/2/r-1.10");
}

#[test]
fn an_empty_list_of_outputs_keeps_nothing_and_a_flood_fails() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let id = cluster.submit("command = ['touch', 'a']\noutputs = []", &[]);
    cluster.wait(id);
    assert_eq!(cluster.tasks(id)[0]["outputs"], json!({}));
    for (flood, words) in [
        ("mkdir d; seq -f d/%g 10005 | xargs touch", "only 10000 of the 10006 files"),
        ("truncate -s 11G model.pt", "`model.pt` is not"),
    ] {
        let (task, _) = super::shell(&cluster, &format!("{flood}; echo 1 > result"), &[]);
        assert!(task["error"]["kind"] == "limit" && task["outputs"]["result"].is_object());
        assert!(task["error"]["message"].as_str().unwrap().contains(words), "{}", task["error"]);
    }
}

#[test]
fn run_passes_output_on_as_it_comes() {
    let site = Site::new();
    let script =
        format!("echo early; until [ -e {} ]; do sleep 0.02; done", site.path("go").display());
    let mut run =
        Daemon::spawn(&mut site.command(&["run", "--", "sh", "-c", &script]), site.path("log"));
    until("it has printed", || run.log().contains("early\n"));
    site.write("go", "");
    assert!(run.wait().success());
    assert_eq!(run.log().matches("early").count(), 1);
}

#[test]
fn a_progress_bar_stays_one_line() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let ran = cluster.kernq(&["run", "--", "printf", r"start\r\n\r10%%\r50%%\r100%%\nend\n"]).ok();
    assert!(ran.stdout.starts_with("start\n100%\nend\n"), "{ran:?}");
    assert_eq!(cluster.kernq(&["logs", "1"]).ok().stdout, "start\n100%\nend\n");
}
