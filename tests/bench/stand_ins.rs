//! A thousand agents that speak the real link on real sockets, and make up their results.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use kernq_jobs::device::{Backend, Device, Node};
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::link::{self, Assignment, Hello, Inventory, Order, Report as Up, Results, Return};
use kernq_jobs::results::{Batch, Output, Place, Record, Timing};
use kernq_jobs::task::{TaskSet, TaskState};
use kernq_tests::{Cluster, Site, until};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::process::{cpu_seconds, peak_mb};
use crate::report::{Report, seconds};
use crate::rig;

const LANES: usize = 8;
const MODEL: &str = "stand-in";

/// With 8,000 lanes, tasks of this length offer 200,000 results a second.
const TASK_TIME: Duration = Duration::from_millis(40);

/// With such tasks, a real agent's frame holds the results of this many lanes.
const LANES_PER_FRAME: usize = 4;

pub fn thousand(report: &mut Report) {
    for per_batch in [5, 1] {
        measure(report, &Cluster::start(Site::new(), &[]), 1000, per_batch);
    }
}

pub fn sizing_on_postgres(report: &mut Report) {
    for agents in [10, 100, 1000] {
        measure(report, &rig::scheduler_on_postgres(true), agents, 1);
    }
}

/// A real agent sends a result of this length by itself, and shorter ones several to a batch.
fn measure(report: &mut Report, cluster: &Cluster, agents: usize, per_batch: u32) {
    let name = format!("{agents} agents, {per_batch} to a batch");
    let tasks = agents as u32 * 1000;
    let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    let token = cluster.read("scheduler/agent.token").trim().to_owned();
    for n in 0..agents {
        runtime.spawn(stand_in(cluster.url.clone(), token.clone(), format!("node{n}"), per_batch));
        std::thread::sleep(Duration::from_millis(1));
    }
    until("all have joined", || cluster.items("/v1/nodes?limit=10000").len() == agents);
    let (mut id, pid) = (0, cluster.scheduler.pid());
    let before = cpu_seconds(pid);
    let time = seconds(|| {
        id = cluster.submit(&rig::counting_sweep(tasks.into()), &[]);
        rig::succeeded(cluster, id);
    });
    report.figure(&name, f64::from(tasks) / time, "results/s");
    let cores = (cpu_seconds(pid) - before) / time;
    report.figure(&format!("{name}, scheduler's processor"), cores, "cores");
    let peak = peak_mb(pid).unwrap();
    report.figure(&format!("{name}, scheduler's peak memory"), peak, "MB");
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    assert!(cluster.npy("out/out.npy").values::<u32>().into_iter().eq(0..tasks));
}

async fn stand_in(url: String, token: String, name: String, per_batch: u32) {
    let address = url.trim_start_matches("http://");
    let mut request = format!("ws://{address}{}", link::PATH).into_client_request().unwrap();
    request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let config = Some(WebSocketConfig::default().read_buffer_size(4096));
    let connected = tokio_tungstenite::client_async_with_config(request, stream, config).await;
    let (mut socket, _) = connected.unwrap();
    let mut agent = StandIn::default();
    let (mut reports, mut spoke) = (vec![hello(&name)], Instant::now());
    let tick = TASK_TIME * per_batch / (LANES / LANES_PER_FRAME) as u32;
    let first = Instant::now() + tick.mul_f64(fastrand::f64());
    let mut ticks = tokio::time::interval_at(first, tick);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        if !reports.is_empty() || spoke.elapsed() > link::HEARTBEAT {
            socket.send(Message::binary(link::encode(&reports))).await.unwrap();
            spoke = Instant::now();
        }
        reports = tokio::select! {
            _ = ticks.tick() => agent.work(per_batch),
            frame = socket.next() => {
                let orders = link::decode(&frame.unwrap().unwrap().into_data()).unwrap();
                orders.into_iter().flat_map(|order| agent.obey(order)).collect()
            }
        };
    }
}

fn hello(name: &str) -> Up {
    let device = |n| Device {
        id: format!("{name}/0000:0{n}:00.0"),
        node: name.into(),
        name: MODEL.into(),
        model: MODEL.into(),
        memory: Some(1 << 34),
        gflops: Some(1e4),
        backends: vec![Backend::Opencl],
        ..Default::default()
    };
    Up::Hello(Box::new(Hello {
        version: link::VERSION,
        node: Node { name: name.into(), os: "linux".into(), sandboxed: true, ..Default::default() },
        secret: name.into(),
        inventory: Inventory { devices: (1..=LANES).map(device).collect(), problems: Vec::new() },
        store: None,
        held: Vec::new(),
        running: Vec::new(),
        time_left: None,
    }))
}

#[derive(Default)]
struct StandIn {
    /// By device.
    queues: BTreeMap<String, VecDeque<Assignment>>,
    sequence: u64,
    next_lane: usize,
}

impl StandIn {
    fn obey(&mut self, order: Order) -> Option<Up> {
        match order {
            Order::Run(work) => {
                self.queues.entry(work.lane.device.clone()).or_default().push_back(work);
            }
            Order::Recall(mut work) => {
                let mut returned = TaskSet::new();
                for held in self.queues.entry(work.lane.device.clone()).or_default() {
                    returned |= &held.tasks & &work.tasks;
                    held.tasks -= &work.tasks;
                }
                work.tasks = returned;
                return Some(Up::Returned { work, why: Return::Recalled });
            }
            Order::Refused { reason } => panic!("{reason}"),
            _ => {}
        }
        None
    }

    /// Ends this many tasks on each of the lanes whose turn it is.
    fn work(&mut self, tasks: u32) -> Vec<Up> {
        let mut reports = Vec::new();
        let first = self.next_lane;
        self.next_lane = (first + LANES_PER_FRAME) % LANES;
        for queue in self.queues.values_mut().skip(first).take(LANES_PER_FRAME) {
            let Some(Assignment { job, lane, .. }) = queue.front().cloned() else { continue };
            let held = queue.iter().flat_map(|work| &work.tasks);
            let done: TaskSet = held.take(tasks as usize).collect();
            queue.retain_mut(|work| {
                work.tasks -= &done;
                !work.tasks.is_empty()
            });
            self.sequence += 1;
            let (sequence, model, batch) = (self.sequence, MODEL.into(), batch(&done));
            reports.push(Up::Results(Results { sequence, job, lane, model, batch }));
        }
        reports
    }
}

fn batch(tasks: &TaskSet) -> Batch {
    let nanoseconds = TASK_TIME.as_nanos() as u64;
    let started_us = jiff::Timestamp::now().as_microsecond();
    let record = |(position, index)| Record {
        extra: None,
        index,
        state: TaskState::Succeeded,
        attempts: 1,
        started_us,
        timing: Timing { kernel_ns: nanoseconds, total_ns: nanoseconds, ..Default::default() },
        outputs: vec![Output {
            name: "out".into(),
            layout: Some(Layout::new(DType::U32, vec![1])),
            bytes: 4,
            place: Place::Packed(4 * position as u64),
        }],
        error: None,
        log: String::new(),
    };
    Batch {
        records: tasks.iter().enumerate().map(record).collect(),
        payload: tasks.iter().flat_map(u32::to_le_bytes).collect(),
        ..Default::default()
    }
}
