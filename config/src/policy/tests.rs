use std::fs;
use std::path::Path;

use kernq_jobs::job::{DEFAULT_TIMEOUT, NO_TIMEOUT};
use proptest::prelude::*;

use super::file::PolicyFile;
use super::*;

const EXAMPLE: &str = r#"strategy = "pack"
backends = ["opencl"]
timezone = "UTC"

[[rules]]
name = "big jobs on big cards"
when = "job.memory > 8 * GiB && device.memory >= 40 * GiB"
action = "prefer"
weight = -50

[[rules]]
when = "device.host_cpu"
action = "deny"

[queues.ci]
share = 3
max_running = 4
max_timeout = "10m"
users = ["build-bot"]
"#;

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The faults must be on just these lines, and say these words.
#[track_caller]
fn check(text: &str, expected: &[(u32, &str)]) {
    let faults = Policy::parse(text.as_bytes()).unwrap_err();
    let lines: Vec<_> = faults.iter().map(|fault| fault.line.unwrap_or(0)).collect();
    assert_eq!(lines, expected.iter().map(|(line, _)| *line).collect::<Vec<_>>(), "{faults:#?}");
    for (fault, (_, words)) in faults.iter().zip(expected) {
        assert!(fault.message.contains(words), "{fault:?} lacks {words:?}");
    }
}

#[test]
fn every_key_is_read() {
    let policy = Policy::parse(EXAMPLE.as_bytes()).unwrap();
    let summary = policy.summary();
    assert_eq!(summary.strategy, "pack");
    assert_eq!(summary.rules, ["big jobs on big cards", "device.host_cpu"]);
    assert_eq!(summary.queues, ["ci", "default"]);
    assert_eq!((policy.rules[0].action, policy.rules[0].weight), (Action::Prefer, -50.0));
    assert!(policy.backend_rank(Backend::Opencl) < policy.backend_rank(Backend::Cuda));
    assert_eq!((policy.queues["ci"].share, policy.queues["ci"].max_running), (3.0, Some(4)));
    assert!(policy.timezone.is_some());
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(Policy::parse(bytes).unwrap().text(), EXAMPLE);
    }
}

#[test]
fn all_faults_come_at_once_with_their_lines() {
    let text = r#"strategy = "fast"
backends = ["cuda", "cuda"]
timezone = "Mars/Olympus"
[[rules]]
when = "device.memroy > 0"
action = "deny"
weight = 2
[[rules]]
when = "device.memory"
action = "prefer"
weight = nan
[queues."night.ly"]
share = 0
max_timeout = "soon"
max_runing = 1
"#;
    let expected = [
        (1, "fastest"),
        (2, "twice"),
        (3, "Mars/Olympus"),
        (5, "device.memory"),
        (7, "only a `prefer` rule"),
        (9, "boolean"),
        (11, "finite"),
        (13, "above 0"),
        (14, "soon"),
        (15, "max_running"),
    ];
    check(text, &expected);
}

#[test]
fn a_broken_rule_hides_no_other_fault() {
    let text = r#"[[rules]]
when = "devise.fp64"
action = "forbid"
[[rules]]
action = "deny"
[[rules]]
when = "now.hour >"
"#;
    check(
        text,
        &[
            (2, "device.fp64"),
            (3, "deny"),
            (4, "when"),
            (6, "needs an `action`"),
            (7, "not a valid"),
        ],
    );
}

#[test]
fn a_queue_admits_by_user_and_timeout() {
    let policy = Policy::parse(EXAMPLE.as_bytes()).unwrap();
    let minutes = |count: u64| Duration::from_secs(60 * count);
    assert_eq!(policy.admit("default", "ada", None, false), Ok(DEFAULT_TIMEOUT));
    assert_eq!(policy.admit("default", "ada", Some(minutes(600)), false), Ok(minutes(600)));
    assert_eq!(policy.admit("ci", "build-bot", None, false), Ok(minutes(10)));
    assert_eq!(policy.admit("ci", "build-bot", Some(minutes(10)), false), Ok(minutes(10)));
    assert_eq!(policy.admit("default", "ada", None, true), Ok(NO_TIMEOUT));
    assert_eq!(policy.admit("ci", "build-bot", None, true), Ok(minutes(10)));
    let refusal = |queue, user, timeout| policy.admit(queue, user, timeout, false).unwrap_err();
    assert_eq!(refusal("ci", "build-bot", Some(minutes(11))).path, "timeout");
    assert!(refusal("ci", "ada", None).message.contains("not open to `ada`"));
    assert!(refusal("CI", "ada", None).message.contains("did you mean `ci`?"));
}

#[test]
fn the_shipped_and_documented_policies_have_no_faults() {
    let files = fs::read_dir(root().join("config/policies")).unwrap();
    let mut texts: Vec<_> = files.map(|f| fs::read_to_string(f.unwrap().path()).unwrap()).collect();
    let manual = fs::read_to_string(root().join("docs/policy.md")).unwrap();
    let blocks = manual.split("```toml").skip(1).filter_map(|rest| rest.split("```").next());
    texts.extend(blocks.map(str::to_owned));
    texts.push(Policy::built_in().text().to_owned());
    assert!(texts.len() > 5);
    for text in texts {
        let spared = Policy::parse(text.as_bytes()).map(|policy| policy.spare_display);
        assert!(matches!(spared, Ok(SpareDisplay::Avoid | SpareDisplay::Deny)), "{spared:?}{text}");
    }
}

#[test]
fn the_schema_is_current() {
    let schema = serde_json::to_string_pretty(&schemars::schema_for!(PolicyFile)).unwrap() + "\n";
    let path = root().join("schemas/policy.schema.json");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(&path, &schema).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    assert!(stored == schema, "run this test with UPDATE_SCHEMAS=1 to write the new schema");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7410),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_place(
        at in 0..EXAMPLE.len(),
        cut in 0..20_usize,
        insert in "[\\[\\]\"'=.,\n a-z0-9&|(){}-]{0,8}",
    ) {
        let mut text = EXAMPLE.to_owned();
        text.replace_range(at..(at + cut).min(EXAMPLE.len()), &insert);
        for fault in Policy::parse(text.as_bytes()).err().into_iter().flatten() {
            prop_assert!(fault.line.is_some(), "{fault:?}");
        }
    }
}
