//! A write on its way to the disk.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use crate::Result;

/// What becomes of a write while the disk is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Refuse,
    /// It waits its turn, through an outage too: the core has already acted on it.
    Wait,
    /// It is small, and it frees room or stops something.
    UseReserve,
}

/// A write that is already in line. Awaiting it tells that it is on disk; dropping it changes
/// nothing.
pub struct Commit<T>(BoxFuture<'static, Result<T>>);

impl<T> Commit<T> {
    pub(crate) fn new(done: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(done))
    }
}

impl<T> Future for Commit<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        self.0.as_mut().poll(context)
    }
}
