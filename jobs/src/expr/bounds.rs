//! What an expression can be while its slots range over many values.

use cel::common::ast::operators::*;

use super::node::{Node, Op};
use super::value::Value;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Bounds {
    Exactly(Value),
    /// Integers from the first to the second.
    Between(i128, i128),
    /// Anything, or an error.
    Unknown,
}

impl Bounds {
    pub(crate) fn between(low: i128, high: i128) -> Self {
        match (Value::checked(Some(low)), Value::checked(Some(high))) {
            (Ok(only), Ok(_)) if low == high => Self::Exactly(only),
            (Ok(_), Ok(_)) => Self::Between(low, high),
            _ => Self::Unknown,
        }
    }

    fn integers(&self) -> Option<(i128, i128)> {
        match *self {
            Self::Exactly(Value::Int(only)) => Some((only, only)),
            Self::Between(low, high) => Some((low, high)),
            _ => None,
        }
    }

    pub(crate) fn truth(&self) -> Option<bool> {
        if let Self::Exactly(Value::Bool(truth)) = self { Some(*truth) } else { None }
    }
}

impl<S: Copy> Node<S> {
    pub(super) fn bounds(&self, slots: &impl Fn(S) -> Bounds) -> Bounds {
        let truth = |truth| Bounds::Exactly(Value::Bool(truth));
        match self {
            Self::Constant(value) => Bounds::Exactly(value.clone()),
            Self::Slot(slot) => slots(*slot),
            Self::Apply(Op::Logic(settling), sides) => match sides[0].bounds(slots).truth() {
                left if left == Some(*settling) => truth(*settling),
                left => sides[1]
                    .bounds(slots)
                    .truth()
                    .filter(|it| it == settling || left.is_some())
                    .map_or(Bounds::Unknown, truth),
            },
            Self::Apply(Op::Choose, parts) => parts[0]
                .bounds(slots)
                .truth()
                .map_or(Bounds::Unknown, |first| parts[if first { 1 } else { 2 }].bounds(slots)),
            Self::Apply(Op::Call(function), operands) => {
                let exactly = |values: &[Value]| {
                    function.call(values).map_or(Bounds::Unknown, Bounds::Exactly)
                };
                match (operands[0].bounds(slots), operands.get(1).map(|it| it.bounds(slots))) {
                    (Bounds::Exactly(a), None) => exactly(&[a]),
                    (Bounds::Exactly(a), Some(Bounds::Exactly(b))) => exactly(&[a, b]),
                    (a, b) => a
                        .integers()
                        .zip(b.and_then(|b| b.integers()))
                        .and_then(|(a, b)| of_integers(function.name(), a, b))
                        .unwrap_or(Bounds::Unknown),
                }
            }
            _ => Bounds::Unknown,
        }
    }
}

fn of_integers(name: &str, (a, b): (i128, i128), (c, d): (i128, i128)) -> Option<Bounds> {
    let decide = |always: bool, never: bool| {
        (always || never).then_some(Bounds::Exactly(Value::Bool(always)))
    };
    let are_natural = a >= 0 && c > 0;
    let (low, high) = match name {
        LESS => return decide(b < c, a >= d),
        LESS_EQUALS => return decide(b <= c, a > d),
        GREATER => return decide(a > d, b <= c),
        GREATER_EQUALS => return decide(a >= d, b < c),
        EQUALS => return decide(false, b < c || a > d),
        NOT_EQUALS => return decide(b < c || a > d, false),
        ADD => (a + c, b + d),
        SUBSTRACT => (a - d, b - c),
        MULTIPLY => {
            let corners =
                [a.checked_mul(c)?, a.checked_mul(d)?, b.checked_mul(c)?, b.checked_mul(d)?];
            (corners.into_iter().min()?, corners.into_iter().max()?)
        }
        DIVIDE if are_natural => (a / d, b / c),
        MODULO if are_natural && a / d == b / c => (a - a / d * d, b - a / d * c),
        MODULO if are_natural => (0, b.min(d - 1)),
        "min" => (a.min(c), b.min(d)),
        "max" => (a.max(c), b.max(d)),
        _ => return None,
    };
    Some(Bounds::between(low, high))
}
