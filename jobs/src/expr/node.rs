//! The lowered tree, and its evaluation.

use regex::Regex;

use super::function::Function;
use super::{Env, Value};

#[derive(Debug)]
pub(super) enum Node<S> {
    Constant(Value),
    Slot(S),
    /// Inside a comprehension: 0 is its item, 1 its result so far.
    Local(usize),
    Apply(Op, Vec<Node<S>>),
}

#[derive(Debug)]
pub(super) enum Op {
    Call(Function),
    /// `||` where true, `&&` where false: the value that settles the result.
    Logic(bool),
    Choose,
    List,
    /// Over keys and values in turn.
    Map,
    Matches(Box<Regex>),
    /// `b.at(i)`, for this buffer.
    Element(usize),
    /// Over the range, the first result, the condition to go on, the step, and the final result.
    Comprehension,
}

/// For computing the parts of a tree that hold no slot.
struct NoSlots;

impl<S> Env<S> for NoSlots {
    fn get(&self, _: S) -> Value {
        unreachable!("only nodes over constants are folded")
    }
}

impl<S: Copy> Node<S> {
    /// Computes the node now if it can. A failure waits, since a branch may never reach it.
    pub(super) fn apply(op: Op, operands: Vec<Self>) -> Self {
        let foldable = operands.iter().all(|operand| operand.constant().is_some());
        let node = Self::Apply(op, operands);
        if foldable { node.eval(&mut NoSlots, &[]).map_or(node, Self::Constant) } else { node }
    }

    pub(super) fn constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn reads_device(&self) -> bool {
        matches!(self, Self::Apply(op, operands) if matches!(op, Op::Element(_)) || operands.iter().any(Self::reads_device))
    }

    pub(super) fn collect_slots(&self, slots: &mut Vec<S>) {
        match self {
            Self::Slot(slot) => slots.push(*slot),
            Self::Apply(_, operands) => operands.iter().for_each(|node| node.collect_slots(slots)),
            Self::Constant(_) | Self::Local(_) => {}
        }
    }

    pub(super) fn eval(&self, env: &mut dyn Env<S>, locals: &[Value]) -> Result<Value, String> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Slot(slot) => Ok(env.get(*slot)),
            Self::Local(position) => Ok(locals[*position].clone()),
            Self::Apply(op, operands) => op.eval(operands, env, locals),
        }
    }
}

impl Op {
    fn eval<S: Copy>(
        &self,
        operands: &[Node<S>],
        env: &mut dyn Env<S>,
        locals: &[Value],
    ) -> Result<Value, String> {
        let mut operand = |position: usize| operands[position].eval(env, locals);
        match self {
            Self::Call(function) if operands.len() == 1 => function.call(&[operand(0)?]),
            Self::Call(function) => function.call(&[operand(0)?, operand(1)?]),
            Self::Logic(settling) => {
                // As in CEL, a side that settles the result makes up for an error in the other.
                let left = operand(0).and_then(|value| value.to_bool());
                if left == Ok(*settling) || operand(1)?.to_bool()? == *settling {
                    return Ok(Value::Bool(*settling));
                }
                left.map(Value::Bool)
            }
            Self::Choose => match operand(0)?.to_bool()? {
                true => operand(1),
                false => operand(2),
            },
            Self::List => {
                (0..operands.len()).map(operand).collect::<Result<_, _>>().map(Value::List)
            }
            Self::Map => {
                let entry = |key| Ok((operand(key)?, operand(key + 1)?));
                (0..operands.len()).step_by(2).map(entry).collect::<Result<_, _>>().map(Value::Map)
            }
            Self::Matches(pattern) => match operand(0)? {
                Value::Text(text) => Ok(Value::Bool(pattern.is_match(&text))),
                other => Err(format!("`matches` does not apply to {}", other.kind())),
            },
            Self::Element(buffer) => {
                let index = operand(0)?;
                env.element(*buffer, &index)
            }
            Self::Comprehension => comprehend(operands, env),
        }
    }
}

fn comprehend<S: Copy>(parts: &[Node<S>], env: &mut dyn Env<S>) -> Result<Value, String> {
    let [range, first, go_on, step, last] = parts else { unreachable!("lowered with five parts") };
    let items = match range.eval(env, &[])? {
        Value::List(items) => items,
        Value::Map(entries) => entries.iter().map(|(key, _)| key.clone()).collect(),
        other => return Err(format!("{} has no items to go through", other.kind())),
    };
    let mut locals = [Value::Bool(false), first.eval(env, &[])?];
    for item in items.iter() {
        locals[0] = item.clone();
        if !go_on.eval(env, &locals)?.to_bool()? {
            break;
        }
        locals[1] = step.eval(env, &locals)?;
    }
    last.eval(env, &locals)
}
