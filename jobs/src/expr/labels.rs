//! Finds the labels that an expression names, so that misspelt ones can be pointed out.

use std::collections::BTreeSet;
use std::fmt;

use cel::common::ast::operators::{EQUALS, IN, NOT_EQUALS};

use super::Value;
use super::function::LABEL;
use super::node::{Node, Op};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub key: String,
    /// What it is compared with, if anything.
    pub value: Option<String>,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => f.write_str(&self.key),
        }
    }
}

/// `holds_labels` tells the slot whose labels are wanted.
pub(super) fn named<S: Copy>(node: &Node<S>, holds_labels: &impl Fn(S) -> bool) -> BTreeSet<Label> {
    let Node::Apply(_, operands) = node else { return BTreeSet::new() };
    if let Some(key) = key_of(node, holds_labels) {
        return [Label { key, value: None }].into();
    }
    if let Some((EQUALS | NOT_EQUALS | IN, left, right)) = call(node) {
        for (label, other) in [(left, right), (right, left)] {
            if let (Some(key), Some(other)) = (key_of(label, holds_labels), other.constant()) {
                let values = if let Value::List(items) = other {
                    items
                } else {
                    std::slice::from_ref(other)
                };
                // A missing label reads as empty text.
                let value = |value: &Value| match value {
                    Value::Text(text) if !text.is_empty() => Some(text.to_string()),
                    _ => None,
                };
                return values
                    .iter()
                    .map(|it| Label { key: key.clone(), value: value(it) })
                    .collect();
            }
        }
    }
    operands.iter().flat_map(|operand| named(operand, holds_labels)).collect()
}

/// The key in `labels.key`, `labels['key']`, `has(labels.key)` or `'key' in labels`.
fn key_of<S: Copy>(node: &Node<S>, holds_labels: &impl Fn(S) -> bool) -> Option<String> {
    match call(node)? {
        (LABEL, Node::Slot(slot), Node::Constant(key))
        | (IN, Node::Constant(key), Node::Slot(slot)) => {
            holds_labels(*slot).then(|| key.to_string())
        }
        _ => None,
    }
}

/// A function's name and its two operands.
fn call<S>(node: &Node<S>) -> Option<(&'static str, &Node<S>, &Node<S>)> {
    let Node::Apply(Op::Call(function), operands) = node else { return None };
    let [left, right] = operands.as_slice() else { return None };
    Some((function.name(), left, right))
}
