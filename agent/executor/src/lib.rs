//! The executor: a child process that owns one device's context and runs one user's tasks on it.
//!
//! A lane drives it through [`protocol`] and watches it through [`progress`]. Inside, `session`
//! serves requests with an `engine`, which runs tasks on the context of any backend.

mod builds;
mod digesting;
mod engine;
mod outbox;
mod printed;
pub mod progress;
pub mod protocol;
mod router;
mod session;

use std::io::{self, BufReader, Read};
use std::process::ExitCode;

use kernq_backends::DeviceUser;
use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_os::frames;

use self::engine::Host;
use self::outbox::Outbox;
use self::protocol::{Reply, Request};
use self::session::Session;

/// The whole life of an executor process.
pub fn child_main() -> ExitCode {
    let outbox =
        match kernq_os::end_when_orphaned().and(kernq_os::join_parent()).and_then(Outbox::start) {
            Ok(outbox) => outbox,
            Err(error) => {
                eprintln!("the executor cannot start: {error}");
                return ExitCode::FAILURE;
            }
        };
    let mut requests = BufReader::with_capacity(64 << 10, io::stdin().lock());
    let Err(error) = serve(&mut requests, &outbox) else { kernq_os::exit_now(0) };
    outbox.reply(Reply::Broken(error.to_string()));
    kernq_os::exit_now(1)
}

fn serve(requests: &mut impl Read, outbox: &Outbox) -> Result<()> {
    let Request::Start(setup) = frames::receive(requests)? else {
        return Err(Error::Broken("an executor must be started before it is used".into()));
    };
    let host = Host::enter(&setup, outbox)?;
    kernq_backends::open(
        &setup.locator,
        &setup.toolkit,
        setup.is_sanitized,
        Serve { host: &host, requests },
    )
}

struct Serve<'a, R> {
    host: &'a Host<'a>,
    requests: &'a mut R,
}

impl<R: Read> DeviceUser for Serve<'_, R> {
    fn run(self, device: impl DeviceContext) -> Result<()> {
        Session::new(self.host, device).serve(self.requests)
    }
}
