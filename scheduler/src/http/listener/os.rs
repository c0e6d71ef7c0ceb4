//! What the service needs of the operating system, where systems differ.

/// Lifts the limit on open files as far as it goes: the usual 1,024 is fewer than a large fleet.
#[cfg(unix)]
pub fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Only macOS claims to have no maximum, and it refuses more than its `OPEN_MAX`.
    let current = maximum.or(Some(10_240));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

#[cfg(not(unix))]
pub fn allow_many_connections() {}
