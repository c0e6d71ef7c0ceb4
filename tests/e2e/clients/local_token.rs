//! The tokens in a user's own data folder go to that folder's scheduler alone.

use kernq_tests::{Cluster, Daemon, Site, private_address, until};

use super::wire::{Wire, address_of};

const DATA: &str = "home/.local/share/kernq/scheduler";

/// What every token starts with, and the header that would carry one.
const SECRETS: [&str; 2] = ["kq_", "Bearer"];

fn own_scheduler(site: &Site, address: &str, args: &[&str]) -> (Daemon, String) {
    let mut command = site.command(&["scheduler", "--listen", address]);
    let mut scheduler = Daemon::spawn(command.args(args), site.path("scheduler.log"));
    let url = scheduler.wait_for("listening on ");
    (scheduler, url)
}

fn agent(site: &Site, name: &str, args: &[&str]) -> Daemon {
    let mut command = site.command(&["agent", "--name", name, "--data", name]);
    Daemon::spawn(command.args(args), site.path(format!("{name}.log")))
}

#[track_caller]
fn assert_no_token(wire: &Wire) {
    assert!(wire.bytes_up() > 0, "nobody spoke to it");
    assert_eq!(SECRETS.map(|secret| wire.times_heard(secret)), [0, 0]);
}

#[test]
fn a_stranger_on_loopback_gets_no_token() {
    let site = Site::new();
    let (_own, _) = own_scheduler(&site, &private_address(), &[]);
    let impostor = Wire::impostor("127.0.0.1:0");
    let other = Cluster::start(Site::new(), &[]);
    let other = (Wire::relay(&other.url), other);
    let named = format!("{DATA}/admin.token");
    std::thread::scope(|scope| {
        for url in [&impostor.url, &other.0.url] {
            let (site, named) = (&site, &named);
            let refused = move |args: &[&str]| drop(site.kernq(args).exits(3).says("not proved"));
            scope.spawn(move || refused(&["jobs", "--server", url]));
            scope.spawn(move || refused(&["jobs", "--server", url, "--token-file", named]));
            scope.spawn(move || refused(&["login", url]));
        }
    });
    agent(&site, "a", &["--server", &impostor.url]).wait_for("not proved");
    assert_no_token(&impostor);
    assert_no_token(&other.0);
}

#[test]
fn a_relay_to_the_real_scheduler_sees_no_token() {
    let site = Site::new();
    let (_own, url) = own_scheduler(&site, &private_address(), &[]);
    let relay = Wire::relay(&url);
    let mut agent = agent(&site, "a", &["--server", &relay.url]);
    agent.wait_for("joined ");
    assert_eq!(site.kernq(&["nodes", "--json", "--server", &relay.url]).ok().items().len(), 1);
    assert_no_token(&relay);
}

#[test]
fn whoever_takes_the_port_of_a_stopped_scheduler_gets_no_token() {
    let site = Site::new();
    let (mut own, url) = own_scheduler(&site, &private_address(), &[]);
    site.kernq(&["login", &url]).ok();
    site.kernq(&["service", "install", "agent", "--server", &url, "--root", "root"]).ok();
    let installed = site.read("root/etc/kernq/agent.toml").replace("\"/etc/", "\"root/etc/");
    site.write("installed.toml", installed);
    let mut agents = [
        agent(&site, "a", &["--server", &url]),
        agent(&site, "b", &["--config", "installed.toml"]),
    ];
    agents.iter_mut().for_each(|agent| drop(agent.wait_for("joined ")));
    site.write("job.toml", "command = ['true']\nrequire = 'false'");
    let mut run = Daemon::spawn(&mut site.command(&["run", "job.toml"]), site.path("run.log"));
    run.wait_for("waiting: ");

    own.kill();
    let impostor = Wire::impostor(address_of(&url));
    until("they all have tried", || impostor.connections() > 20);
    assert_no_token(&impostor);
    agents.iter_mut().for_each(|agent| drop(agent.wait_for("not proved")));
    drop(impostor);
    until("the port is free", || std::net::TcpListener::bind(address_of(&url)).is_ok());

    let _own = own_scheduler(&site, address_of(&url), &[]);
    until("the agents are back", || {
        agents.iter().all(|it| it.log().matches("joined ").count() > 1)
    });
    site.kernq(&["cancel", "1"]).ok();
    assert_eq!(run.wait().code(), Some(1), "{}", run.log());
}

#[test]
fn a_scheduler_with_tls_needs_no_login_either() {
    let site = Site::new();
    let (_own, url) = own_scheduler(&site, &private_address(), &["--tls-auto", "one.example"]);
    site.kernq(&["jobs", "--server", &url]).ok();
    // Another scheduler's authority vouches for loopback too, but that one is not the folder's.
    let other = Cluster::start(Site::new(), &["--tls-auto", "two.example"]);
    let ca = other.path("scheduler/ca.pem");
    let args = ["jobs", "--server", &other.url, "--ca", ca.to_str().unwrap()];
    site.kernq(&args).exits(3).says("not proved");
}
