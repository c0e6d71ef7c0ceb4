//! Nothing that an agent sends is believed further than this.
//!
//! A report that no kernq agent would send ends the link. A record that makes no sense fails its
//! task instead: it may be a kernel's doing, and the agent would send it again on every link.

use anyhow::{bail, ensure};
use kernq_jobs::device::Lane;
use kernq_jobs::link::{Hello, Inventory, Results};
use kernq_jobs::results::{MAX_LOG_BYTES, Output, Place, Record};
use kernq_jobs::task::{ErrorKind, TaskError, TaskSet, TaskState};

use crate::limits::{DEVICES_PER_NODE, NAME_BYTES};

/// All that a node says of itself, which the scheduler keeps in memory.
const DESCRIPTION_BYTES: usize = 4 << 20;

const MAX_DIMENSIONS: usize = 32;
const MAX_PATH_BYTES: usize = 4096;

/// Whether a name is fit for a log line or a table cell.
pub fn is_plain_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

pub fn hello(hello: &mut Hello) -> anyhow::Result<()> {
    hello.node.link_version = hello.version;
    let name = &hello.node.name;
    ensure!(hello.version >= 1, "there is no link version {}", hello.version);
    ensure!(
        is_plain_name(name) && !name.contains('/') && !matches!(&**name, "." | ".."),
        "a node's name is 1 to {NAME_BYTES} bytes, with no `/` or control character"
    );
    ensure!(!hello.secret.is_empty(), "the agent has no secret");
    ensure_small(&hello.node)?;
    for work in &hello.held {
        ensure_own_lane(name, &work.lane)?;
    }
    inventory(name, &mut hello.inventory)
}

/// Also sorts the devices by id.
pub fn inventory(node: &str, inventory: &mut Inventory) -> anyhow::Result<()> {
    ensure_small(inventory)?;
    let devices = &mut inventory.devices;
    ensure!(devices.len() <= DEVICES_PER_NODE, "a node has at most {DEVICES_PER_NODE} devices");
    for device in &mut *devices {
        ensure_own(node, &device.id)?;
        node.clone_into(&mut device.node);
        device.gflops = device.gflops.filter(|gflops| gflops.is_normal() && *gflops > 0.0);
    }
    devices.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(pair) = devices.windows(2).find(|pair| pair[0].id == pair[1].id) {
        bail!("two devices have the id `{}`", pair[0].id);
    }
    Ok(())
}

pub fn results(node: &str, results: &mut Results) -> anyhow::Result<()> {
    ensure_own_lane(node, &results.lane)?;
    results.model.truncate(results.model.floor_char_boundary(NAME_BYTES));
    let batch = &mut results.batch;
    let mut seen = TaskSet::new();
    batch.records.retain(|record| seen.insert(record.index));
    batch.filtered -= seen;
    for record in &mut batch.records {
        record.log.truncate(record.log.floor_char_boundary(2 * MAX_LOG_BYTES));
        if let Some(error) = &mut record.error {
            error.message.truncate(error.message.floor_char_boundary(MAX_LOG_BYTES));
        }
        if let Some(flaw) = flaw(record, batch.payload.len() as u64) {
            let message = format!("the result that {node} sent is unusable: {flaw}");
            record.error = Some(TaskError::new(ErrorKind::Crash, message));
            record.state = TaskState::Failed;
            record.outputs.clear();
            record.extra = None;
        }
    }
    Ok(())
}

pub fn progress(node: &str, results: &Results) -> anyhow::Result<()> {
    ensure_own_lane(node, &results.lane)?;
    let flaw = results.batch.records.iter().find_map(checkpoint_flaw);
    flaw.map_or(Ok(()), |flaw| bail!(flaw))
}

fn checkpoint_flaw(record: &Record) -> Option<&'static str> {
    record.checkpoint().iter().find_map(|file| output_flaw(file, 0))
}

fn flaw(record: &Record, payload_bytes: u64) -> Option<&'static str> {
    match (record.state, &record.error) {
        (TaskState::Succeeded | TaskState::Cancelled, None)
        | (TaskState::Failed, Some(_))
        | (TaskState::Skipped, _) => {}
        (TaskState::Pending, None)
            if record.extra.as_ref().is_some_and(|it| it.stopped.is_some()) => {}
        _ => return Some("its state is not one in which a task ends"),
    }
    record
        .outputs
        .iter()
        .find_map(|output| output_flaw(output, payload_bytes))
        .or_else(|| checkpoint_flaw(record))
}

fn output_flaw(output: &Output, payload_bytes: u64) -> Option<&'static str> {
    let leaves = |part| matches!(part, "" | "." | "..");
    let name = &output.name;
    if name.len() > MAX_PATH_BYTES || name.contains('\0') || name.split(['/', '\\']).any(leaves) {
        return Some("an output's name is not a path inside its folder");
    }
    if let Some(layout) = &output.layout
        && (layout.shape.len() > MAX_DIMENSIONS || layout.bytes() != output.bytes)
    {
        return Some("an output's size does not match its shape");
    }
    match output.place {
        Place::Packed(offset) if offset.saturating_add(output.bytes) > payload_bytes => {
            Some("an output lies outside its batch")
        }
        _ => None,
    }
}

fn ensure_own_lane(node: &str, lane: &Lane) -> anyhow::Result<()> {
    ensure!(lane.devices().count() <= DEVICES_PER_NODE, "a lane has too many devices");
    lane.devices().try_for_each(|device| ensure_own(node, device))
}

fn ensure_own(node: &str, device: &str) -> anyhow::Result<()> {
    let local = device.strip_prefix(node).and_then(|rest| rest.strip_prefix('/'));
    ensure!(
        local.is_some_and(is_plain_name),
        "the ids of this node's devices start with `{node}/`"
    );
    Ok(())
}

fn ensure_small(description: &impl serde::Serialize) -> anyhow::Result<()> {
    let bytes = rmp_serde::to_vec(description)?.len();
    ensure!(
        bytes <= DESCRIPTION_BYTES,
        "a node describes itself in {DESCRIPTION_BYTES} bytes at most"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use kernq_jobs::device::{Backend, Device, Lane};
    use kernq_jobs::dtype::{DType, Layout};
    use kernq_jobs::link::{self, Assignment, Report, Return};
    use kernq_jobs::results::{Batch, Timing};
    use kernq_jobs::task::JobKey;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn one_result(change: impl FnOnce(&mut Record)) -> Results {
        let layout = Some(Layout::new(DType::F32, vec![2]));
        let mut record = Record {
            index: 0,
            state: TaskState::Succeeded,
            attempts: 1,
            started_us: 0,
            timing: Timing::default(),
            outputs: vec![Output { name: "y".into(), layout, bytes: 8, place: Place::Packed(0) }],
            error: None,
            log: String::new(),
            extra: None,
        };
        change(&mut record);
        Results {
            sequence: 1,
            job: JobKey { id: 1, generation: 0 },
            lane: Lane::whole("a/cpu", Backend::Opencl),
            model: String::new(),
            batch: Batch { records: vec![record], payload: vec![0; 8].into(), ..Batch::default() },
        }
    }

    fn state_after(change: impl FnOnce(&mut Record)) -> TaskState {
        let mut sent = one_result(change);
        results("a", &mut sent).unwrap();
        sent.batch.records[0].state
    }

    #[test]
    fn a_record_that_makes_no_sense_fails_its_task() {
        assert_eq!(state_after(|_| {}), TaskState::Succeeded);
        let changes: [fn(&mut Record); 7] = [
            |record| record.state = TaskState::Running,
            |record| record.outputs[0].name = "../y".into(),
            |record| record.outputs[0].name = "/y".into(),
            |record| record.outputs[0].name = "..\\y".into(),
            |record| record.outputs[0].bytes = 4,
            |record| record.outputs[0].place = Place::Packed(1),
            |record| record.outputs[0].place = Place::Packed(u64::MAX),
        ];
        assert_eq!(changes.map(state_after), [TaskState::Failed; 7]);
    }

    #[test]
    fn a_node_lists_only_its_own_devices_and_each_once() {
        let accepts = |ids: &[&str]| {
            let devices = ids.iter().map(|id| Device { id: (*id).into(), ..Device::default() });
            inventory("a", &mut Inventory { devices: devices.collect(), problems: vec![] }).is_ok()
        };
        assert!(accepts(&["a/cpu", "a/0000:65:00.0"]));
        assert!(!accepts(&["ab/cpu"]));
        assert!(!accepts(&["a/cpu", "a/gpu", "a/cpu"]));
    }

    fn good_frame() -> Vec<u8> {
        let sent = one_result(|_| {});
        let tasks = (0..100).chain([70_000]).collect();
        let work = Assignment { job: sent.job, lane: sent.lane.clone(), tasks };
        let devices = vec![Device { id: "a/cpu".into(), ..Device::default() }];
        link::encode(&[
            Report::Results(sent),
            Report::Returned { work, why: Return::TooBig { bytes: 1 } },
            Report::Inventory(Inventory { devices, problems: vec![] }),
        ])
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7410),
            failure_persistence: None,
            cases: ProptestConfig::default().cases.max(4000),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_frame_is_refused_or_keeps_its_outputs_inside_its_batch(
            edits in proptest::collection::vec(any::<(Index, u8)>(), 1..4),
        ) {
            let mut frame = good_frame();
            for (at, byte) in edits {
                *at.get_mut(&mut frame) = byte;
            }
            for report in link::decode(&frame).unwrap_or_default() {
                match report {
                    Report::Inventory(mut sent) => drop(inventory("a", &mut sent)),
                    Report::Results(mut sent) => {
                        if results("a", &mut sent).is_err() {
                            continue;
                        }
                        let Batch { records, payload, .. } = sent.batch;
                        for output in records.iter().flat_map(|record| &record.outputs) {
                            let Place::Packed(offset) = output.place else { continue };
                            let rest = payload.get(offset as usize..);
                            prop_assert!(rest.is_some_and(|rest| rest.len() as u64 >= output.bytes));
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}
