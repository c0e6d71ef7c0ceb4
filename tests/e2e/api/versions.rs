//! Schedulers and agents of different releases. The test plays the older of the two.

use std::net::{TcpListener, TcpStream};

use kernq_jobs::device::{Backend, Condition, Device, Lane, Node};
use kernq_jobs::link::{self, Assignment, Hello, Inventory, Order, Report, Return};
use kernq_jobs::task::JobKey;
use kernq_tests::{Cluster, Daemon, PATIENCE, Site};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::{scheduler_alone, sweep};

struct Peer(WebSocket<TcpStream>);

impl Peer {
    fn send(&mut self, messages: &[impl Serialize]) {
        self.0.send(Message::Binary(link::encode(messages).into())).unwrap();
    }

    /// Reads on, and keeps the link alive, until `pick` gives something.
    fn find<M: DeserializeOwned, T>(&mut self, mut pick: impl FnMut(M) -> Option<T>) -> T {
        let began = std::time::Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "it never came");
            let messages = link::decode(&self.0.read().unwrap().into_data()).unwrap();
            if let Some(found) = messages.into_iter().find_map(&mut pick) {
                return found;
            }
            self.send(&[0_u8; 0]);
        }
    }
}

fn first_release_agent(cluster: &Cluster) -> Peer {
    let address = cluster.url.strip_prefix("http://").unwrap();
    let mut request = format!("ws://{address}{}", link::PATH).into_client_request().unwrap();
    let bearer = format!("Bearer {}", cluster.read("scheduler/agent.token").trim());
    request.headers_mut().insert("authorization", bearer.parse().unwrap());
    let stream = TcpStream::connect(address).unwrap();
    let mut agent = Peer(tungstenite::client(request, stream).unwrap().0);
    let backends = vec![Backend::Opencl, Backend::Command];
    let device = Device { id: "old/cpu".into(), backends, ..Device::default() };
    agent.send(&[Report::Hello(Box::new(Hello {
        version: 1,
        node: Node { name: "old".into(), ..Node::default() },
        secret: "old".into(),
        inventory: Inventory { devices: vec![device], problems: Vec::new() },
        store: None,
        held: Vec::new(),
        running: Vec::new(),
        time_left: None,
    }))]);
    agent.find(|order| matches!(order, Order::Welcome { version: 1, .. }).then_some(()));
    agent
}

#[test]
fn an_old_agent_gets_only_the_jobs_that_it_can_run_in_full() {
    let mut cluster = scheduler_alone();
    let mut old = first_release_agent(&cluster);
    let kernel = cluster.submit(&sweep(1), &[]);
    cluster.kernq(&["explain", &kernel.to_string()]).says("too old").says("upgrade kernq");
    let command = cluster.submit("command = ['true']\noutputs = []", &[]);
    let first = old.find(|order| match order {
        Order::Define { id, job, .. } => Some((id, job.version)),
        _ => None,
    });
    assert_eq!(first, (command, 1));

    cluster.add_agent("new", &[]);
    assert_eq!(cluster.wait(kernel)["state"], "succeeded");
}

#[test]
fn an_agent_does_no_work_for_an_older_scheduler_and_says_why() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    site.write("token", "secret");
    let args = ["agent", "--name", "a", "--data", "a", "--server", &url, "--token-file", "token"];
    let _agent = Daemon::spawn(&mut site.command(&args), site.path("agent.log"));
    let mut scheduler = Peer(tungstenite::accept(listener.accept().unwrap().0).unwrap());
    scheduler.send(&[Order::Welcome { version: 1, store: "old".into(), epoch: 1 }]);
    let device = scheduler.find(|report| match report {
        Report::Inventory(inventory) => inventory.devices.into_iter().find(|it| it.host_cpu),
        _ => None,
    });
    assert_eq!(device.condition, Condition::Unavailable);
    assert!(device.reason.unwrap().contains("upgrade kernq on the scheduler"));

    let lane = Lane::whole(device.id, Backend::Opencl);
    let work = Assignment { job: JobKey { id: 1, generation: 0 }, lane, tasks: [0].into() };
    let define = Order::Define { id: 1, user: "ada".into(), job: Default::default() };
    scheduler.send(&[define, Order::Run(work)]);
    let is_declined = scheduler.find(|report| match report {
        Report::Returned { why, .. } => Some(why == Return::Declined),
        Report::Results(_) => Some(false),
        _ => None,
    });
    assert!(is_declined);
}
