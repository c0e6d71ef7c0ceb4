//! What a name in a job's expression can stand for.

use crate::dtype::Layout;
use crate::expr::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Slot {
    Task,
    Axis(usize),
    /// By the depth of its loop.
    Counter(usize),
    Buffer(usize, Fact),
    /// The time of the task's kernels.
    Seconds,
}

impl Slot {
    pub(super) fn axis(self) -> Option<usize> {
        if let Self::Axis(axis) = self { Some(axis) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fact {
    Shape,
    Size,
    Bytes,
}

impl Fact {
    pub(super) fn of(self, layout: &Layout) -> Value {
        match self {
            Self::Shape => Value::List(layout.shape.iter().map(|side| (*side).into()).collect()),
            Self::Size => layout.elements().into(),
            Self::Bytes => layout.bytes().into(),
        }
    }
}
