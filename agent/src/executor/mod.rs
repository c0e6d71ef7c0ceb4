//! The executor: a child process that owns one device's context and runs one user's tasks on it.
//!
//! A lane drives it through [`protocol`] and watches it through [`progress`]. Inside, `session`
//! serves requests with an `engine`, which runs tasks on a `driver`: `cuda` or `opencl`.

mod builds;
mod cuda;
mod driver;
mod engine;
mod includes;
mod opencl;
mod outbox;
mod printed;
pub mod progress;
pub mod protocol;
mod router;
mod session;
mod shape;
mod signature;
mod source;
mod toolkit;

use std::io::{self, BufReader, Read};
use std::process::ExitCode;

use kernq_jobs::device::Backend;

use self::cuda::Cuda;
use self::driver::{Error, Result};
use self::engine::Host;
use self::opencl::OpenCl;
use self::outbox::Outbox;
use self::protocol::{Reply, Request};
use self::session::Session;
pub use self::toolkit::Toolkit;
use crate::process::os;

/// The whole life of an executor process.
pub fn child_main() -> ExitCode {
    let outbox = match os::end_when_orphaned().and(os::join_parent()).and_then(Outbox::start) {
        Ok(outbox) => outbox,
        Err(error) => {
            eprintln!("the executor cannot start: {error}");
            return ExitCode::FAILURE;
        }
    };
    let mut requests = BufReader::with_capacity(64 << 10, io::stdin().lock());
    let Err(error) = serve(&mut requests, &outbox) else { os::exit_now(0) };
    outbox.reply(&Reply::Broken(error.to_string()));
    os::exit_now(1)
}

fn serve(requests: &mut impl Read, outbox: &Outbox) -> Result<()> {
    let Request::Start(setup) = protocol::receive(requests)? else {
        return Err(Error::Broken("an executor must be started before it is used".into()));
    };
    let host = Host::enter(&setup, outbox)?;
    let lost = |error: crate::discovery::LocateError| Error::Broken(error.to_string());
    match setup.backend {
        Backend::Cuda => {
            let cuda =
                Cuda::open(setup.locator.cuda_device().map_err(lost)?, setup.toolkit.clone())?;
            Session::new(&host, cuda).serve(requests)
        }
        Backend::Opencl => {
            let opencl = OpenCl::open(setup.locator.opencl_device().map_err(lost)?)?;
            Session::new(&host, opencl).serve(requests)
        }
        Backend::Command => Err(Error::Broken("commands need no executor".into())),
    }
}
