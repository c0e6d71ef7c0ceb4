use super::BASE;
use crate::dtype::DType;
use crate::fault::Fault;
use crate::job::Job;
use crate::testing::Folder;
use crate::{Overrides, Plan};

fn resolve(query: &[(&str, &str)]) -> Result<Job, Vec<Fault>> {
    let overrides = Overrides::from_query(query.iter().copied())?;
    let sent = overrides.to_query();
    let received = Overrides::from_query(sent.iter().map(|(key, value)| (*key, value.as_str())));
    assert_eq!(received.as_ref(), Ok(&overrides));
    let keys = "params = { gain = 0.5, tag = 'a', n = 2 }\nzip = [['x', 'z']]\n\
                sweep = { i.end = 'n', z = { start = 10, end = 30, step = 10 } }\n\
                buffers = { x.files = '*.npy', y = { dtype = 'f32', shape = 4, fill = 1 } }";
    let folder = Folder::default().with_zeros("a.npy", DType::U8, &[1]);
    folder.with_zeros("b.npy", DType::U8, &[2]).resolve(&format!("{BASE}{keys}"), &overrides)
}

/// The number of tasks, and the params of the last.
fn last(query: &[(&str, &str)]) -> String {
    let plan = Plan::new(&resolve(query).unwrap()).unwrap();
    let values = plan.params(plan.task_count() - 1).into_iter().map(|(_, value)| value.to_string());
    format!("{}: {}", plan.task_count(), values.collect::<Vec<_>>().join(" "))
}

#[test]
fn set_keeps_a_params_type_and_pins_axes() {
    assert_eq!(last(&[]), "4: 0.5 1 2 a b.npy 20");
    assert_eq!(last(&[("set", "gain=3"), ("set", "tag=0_7=x")]), "4: 3.0 1 2 0_7=x b.npy 20");
    assert_eq!(last(&[("set", "n=1_000")]), "2000: 0.5 999 1000 a b.npy 20");
    assert_eq!(last(&[("set", "i=77")]), "2: 0.5 77 2 a b.npy 20");
    assert_eq!(last(&[("set", "x=a.npy")]), "2: 0.5 1 2 a a.npy 10");
    let pinned = resolve(&[("set", "z=20")]).unwrap();
    assert!(pinned.buffers[0].contents.inputs().iter().map(|input| input.layout.bytes()).eq([2]));
}

#[test]
fn the_rest_replace_their_keys() {
    let query =
        [("queue", "ci"), ("priority", "-2"), ("label", "a=b"), ("from", "y=1"), ("wait", "1s")];
    let job = resolve(&[&query[..], &[("require", "device.fp64")]].concat()).unwrap();
    assert_eq!((job.queue.as_str(), job.priority, job.labels["a"].as_str()), ("ci", -2, "b"));
    assert_eq!((job.require.as_deref(), &job.after[..]), (Some("device.fp64"), &[1][..]));
}

#[test]
fn mistakes_name_their_flag() {
    for (key, value, want) in [
        ("set", "gian=1", "--set: the job has no param or axis `gian`; did you mean `gain`?"),
        ("set", "n=many", "--set: `many` is not a number"),
        ("set", "n", "--set: `n` is not NAME=VALUE"),
        ("set", "z=15", "--set: `15` is not among the values of the axis `z`"),
        ("from", "y=last", "--from: `last` is not a job's id"),
        ("priority", "high", "--priority: `high` is not an integer"),
        ("require", "1", "--require: the expression gives a number, but must give a boolean"),
    ] {
        let faults = resolve(&[(key, value)]).unwrap_err();
        assert_eq!(faults.iter().map(Fault::to_string).collect::<Vec<_>>(), [want]);
    }
}
