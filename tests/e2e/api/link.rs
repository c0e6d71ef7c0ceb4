//! The link, with an agent that the test plays itself, so that it can misbehave.

use std::net::TcpStream;

use kernq_jobs::device::{Backend, Device, Lane, Node};
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::link::{self, Assignment, Hello, Inventory, Order, Report, Results};
use kernq_jobs::results::{Batch, Output, Place, Record, Timing};
use kernq_jobs::task::{JobKey, TaskState};
use kernq_tests::{Npy, PATIENCE};
use serde_json::json;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::{Ask, Client, column, scheduler_alone, sweep};

struct Agent {
    socket: WebSocket<TcpStream>,
    orders: std::vec::IntoIter<Order>,
    name: &'static str,
}

impl Agent {
    /// A node with one device, or with none.
    fn dial(client: &Client, name: &'static str, secret: &str, has_device: bool) -> Self {
        let address = client.cluster.url.strip_prefix("http://").unwrap();
        let mut request = format!("ws://{address}{}", link::PATH).into_client_request().unwrap();
        let bearer = format!("Bearer {}", client.token).parse().unwrap();
        request.headers_mut().insert("authorization", bearer);
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) = tungstenite::client(request, stream).unwrap();
        let mut agent = Self { socket, orders: Vec::new().into_iter(), name };
        let device = Device {
            id: format!("{name}/gpu"),
            backends: vec![Backend::Opencl],
            ..Device::default()
        };
        agent.send(Report::Hello(Box::new(Hello {
            version: link::VERSION,
            node: Node { name: name.into(), ..Node::default() },
            secret: secret.into(),
            inventory: Inventory {
                devices: Vec::from_iter(has_device.then_some(device)),
                problems: vec![],
            },
            store: None,
            held: Vec::new(),
            running: Vec::new(),
            time_left: None,
        })));
        agent
    }

    fn send(&mut self, report: Report) {
        self.socket.send(Message::Binary(link::encode(&[report]).into())).unwrap();
    }

    /// `None` once the scheduler has closed the link. Heartbeats are answered meanwhile.
    fn next(&mut self) -> Option<Order> {
        while self.orders.len() == 0 {
            let Ok(Message::Binary(frame)) = self.socket.read() else { return None };
            self.orders = link::decode(&frame).unwrap().into_iter();
            if self.orders.len() == 0 {
                self.socket.send(Message::Binary(frame)).ok()?;
            }
        }
        self.orders.next()
    }

    fn is_welcome(&mut self) -> bool {
        matches!(self.next(), Some(Order::Welcome { .. }))
    }

    fn work(&mut self) -> Assignment {
        loop {
            if let Order::Run(work) = self.next().unwrap() {
                return work;
            }
        }
    }

    /// Reports that task 0 gave `[value, value]` under `name`, and waits for the acknowledgement.
    fn report(&mut self, job: JobKey, name: &str, value: u8) {
        let layout = Some(Layout::new(DType::U8, vec![2]));
        let record = Record {
            index: 0,
            state: TaskState::Succeeded,
            attempts: 1,
            started_us: i64::MAX,
            timing: Timing { total_ns: u64::MAX, ..Timing::default() },
            outputs: vec![Output { name: name.into(), layout, bytes: 2, place: Place::Packed(0) }],
            error: None,
            log: String::new(),
            extra: None,
        };
        self.send(Report::Results(Results {
            sequence: value.into(),
            job,
            lane: Lane::whole(format!("{}/gpu", self.name), Backend::Opencl),
            model: "made up".into(),
            batch: Batch {
                records: vec![record],
                payload: vec![value; 2].into(),
                ..Batch::default()
            },
        }));
        while !matches!(self.next().unwrap(), Order::Ack { sequence } if sequence == u64::from(value))
        {
        }
    }
}

#[test]
fn a_name_belongs_to_its_agent_while_that_is_online() {
    let cluster = scheduler_alone();
    let client = Client::new(&cluster, "fleet", "agent");
    let mut first = Agent::dial(&client, "a", "mine", true);
    assert!(first.is_welcome());
    let refusal = Agent::dial(&client, "a", "other", true).next();
    assert!(matches!(refusal, Some(Order::Refused { reason }) if reason.contains("--name")));
    assert!(!Agent::dial(&client, "a/b", "mine", true).is_welcome());

    let mut again = Agent::dial(&client, "a", "mine", true);
    assert!(again.is_welcome());
    assert!(first.next().is_none());
    assert_eq!(column(&cluster.get("/v1/nodes"), "state"), json!(["online"]));

    client.revoke();
    assert!(again.next().is_none());
}

#[test]
fn an_agent_reaches_only_what_is_assigned_to_it_and_the_first_result_stays() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let [worker, other] = ["one", "two"].map(|name| Client::new(&cluster, name, "agent"));
    let mut idle = Agent::dial(&other, "b", "b", false);
    let mut agent = Agent::dial(&worker, "a", "a", true);
    let id = admin.submit(&sweep(2));
    let job = agent.work().job;

    let private = format!("/v1/blobs/{}", Digest::of(b"private"));
    admin.put(&private).body("private").gives(201);
    worker.get(&private).refuses(403, "?job=");
    worker.get(&format!("{private}?job={id}")).refuses(404, "no blob");
    let output = format!("/v1/blobs/{}?job={id}", Digest::of(b"output"));
    worker.put(&output).body("output").gives(201);
    other.get(&output).refuses(403, "not assigned");

    idle.report(job, "y", 1);
    assert_eq!(cluster.job(id)["tasks"]["succeeded"], 0);
    agent.report(job, "y", 2);
    agent.report(job, "y", 3);
    let stored = admin.get(&format!("/v1/jobs/{id}/tasks/0/outputs/y")).answers(200);
    assert_eq!(Npy::parse(&stored.bytes().unwrap()).data, [2, 2]);
    assert_eq!(cluster.tasks(id)[0]["node"], "a");

    admin.post(&format!("/v1/jobs/{id}/cancel")).gives(200);
    worker.get(&output).refuses(403, "not assigned");
}

#[test]
fn nonsense_fails_its_task_or_ends_its_link_and_nothing_else() {
    let cluster = scheduler_alone();
    let mut agent = Agent::dial(&Client::new(&cluster, "fleet", "agent"), "a", "a", true);
    let id = Client::admin(&cluster).submit(&sweep(1));
    let job = agent.work().job;
    agent.report(job, "../../y", 1);
    let task = &cluster.tasks(id)[0];
    assert_eq!((&task["state"], &task["outputs"]), (&json!("failed"), &json!({})));

    agent.socket.send(Message::Binary(vec![0xc1; 9].into())).unwrap();
    while agent.next().is_some() {}
    assert_eq!(column(&cluster.get("/v1/nodes"), "state"), json!(["offline"]));
}
