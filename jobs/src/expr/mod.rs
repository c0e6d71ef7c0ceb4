//! CEL expressions, for jobs and for placement.
//!
//! The `cel` crate parses. Its tree is then checked and lowered to a small one of our own, in which
//! names are slots and constant parts are already computed, so that evaluating takes nanoseconds
//! and integers mix with floats.

mod bounds;
mod function;
mod labels;
mod lower;
mod node;
pub mod placement;
#[cfg(test)]
mod tests;
mod value;

use std::sync::LazyLock;

use cel::parser::{ParseErrors, PrattParser};
use regex::Regex;

use self::node::Node;

pub(crate) use self::bounds::Bounds;
pub(crate) use self::value::Type;
pub use self::value::Value;
use crate::limits::{MAX_EXPRESSION_BYTES, MAX_EXPRESSION_DEPTH};

/// Names that every expression knows.
pub(crate) const CONSTANTS: [(&str, u64); 3] =
    [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)];

/// The names that an expression may use.
pub(crate) trait Scope {
    type Slot: Copy;

    /// What `name`, or `name.field`, stands for.
    fn look_up(&self, name: &str, field: Option<&str>) -> Option<Binding<Self::Slot>>;

    /// The expression that `name` is short for, if it is such a name.
    fn expand(&self, _name: &str) -> Option<Result<Expr<Self::Slot>, String>> {
        None
    }

    /// Every name, with its field where it has one, for suggestions.
    fn names(&self) -> Vec<String>;

    /// The buffer that `name.at(i)` reads.
    fn readable(&self, name: &str) -> Result<usize, String> {
        Err(format!("`{name}.at` reads a buffer, which only a job's steps can do"))
    }

    /// Called for each pattern and comprehension, so that a scope can bound their number.
    fn admit_costly_call(&self) -> Result<(), String> {
        Ok(())
    }

    /// The few texts that a slot can hold, if it is of that sort.
    fn choices(&self, _: Self::Slot) -> &'static [&'static str] {
        &[]
    }

    /// Whether a slot's text never has a capital letter.
    fn is_lower_case(&self, _: Self::Slot) -> bool {
        false
    }
}

pub(crate) enum Binding<S> {
    Constant(Value),
    Slot(S, Type),
}

/// The values of a scope's slots at one moment.
pub(crate) trait Env<S> {
    fn get(&self, slot: S) -> Value;

    fn element(&mut self, _buffer: usize, _index: &Value) -> Result<Value, String> {
        Err("no device to read from".into())
    }
}

/// A compiled expression over slots of type `S`.
#[derive(Debug)]
pub(crate) struct Expr<S> {
    node: Node<S>,
    kind: Type,
}

impl<S: Copy> Expr<S> {
    pub(crate) fn compile(text: &str, scope: &impl Scope<Slot = S>) -> Result<Self, String> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("an expression is limited to {MAX_EXPRESSION_BYTES} bytes"));
        }
        if text.trim().is_empty() {
            return Err("the expression is empty".into());
        }
        if ends_in_comment(text) {
            return Err(format!(
                "in `{}`, `//` would start a comment; write `/`, which truncates integers",
                text.trim()
            ));
        }
        let parser = PrattParser::new().max_recursion_depth(MAX_EXPRESSION_DEPTH as u16 / 2);
        let tree = parser.parse(text).map_err(|errors| syntax_error(text, &errors))?;
        lower::lower(&tree, scope)
    }

    pub(crate) fn literal(value: Value) -> Self {
        Self { kind: value.kind(), node: Node::Constant(value) }
    }

    /// Refuses an expression that can have none of these types.
    pub(crate) fn expect(self, wanted: &[Type]) -> Result<Self, String> {
        if wanted.iter().any(|kind| kind.may_be(self.kind)) {
            return Ok(self);
        }
        let wanted: Vec<_> = wanted.iter().map(Type::to_string).collect();
        Err(format!("the expression gives {}, but must give {}", self.kind, wanted.join(" or ")))
    }

    pub(crate) fn constant(&self) -> Option<&Value> {
        self.node.constant()
    }

    /// The slots that the value depends on.
    pub(crate) fn slots(&self) -> Vec<S> {
        let mut slots = Vec::new();
        self.node.collect_slots(&mut slots);
        slots
    }

    pub(crate) fn bounds(&self, slots: &impl Fn(S) -> Bounds) -> Bounds {
        self.node.bounds(slots)
    }

    pub(crate) fn reads_device(&self) -> bool {
        self.node.reads_device()
    }

    pub(crate) fn eval(&self, env: &mut dyn Env<S>) -> Result<Value, String> {
        self.node.eval(env, &[])
    }
}

/// Whether a text of one line has `//` outside its strings. CEL would read Python's `n // 2` as `n`.
fn ends_in_comment(text: &str) -> bool {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^([^"']|"([^"\\]|\\.)*"|'([^'\\]|\\.)*')*//"#).expect("a valid pattern")
    });
    text.contains("//") && !text.trim().contains('\n') && COMMENT.is_match(text)
}

/// The first of the parser's errors, with a remedy for habits from C and Python.
fn syntax_error(text: &str, errors: &ParseErrors) -> String {
    const HABITS: [(&str, &str); 10] = [
        (" and ", "write `&&` for `and`"),
        (" or ", "write `||` for `or`"),
        ("not ", "write `!` for `not`"),
        (" if ", "write `condition ? a : b`"),
        ("**", "write `pow(a, b)`"),
        ("^", "write `pow(a, b)`"),
        ("<<", "write `a * pow(2, b)`"),
        (">>", "write `a / pow(2, b)`"),
        (" = ", "compare with `==`"),
        ("in.", "`in` is an operator, so a buffer that expressions use needs another name"),
    ];
    let mut message = format!("`{text}` is not a valid expression");
    if let Some(error) = errors.errors.first() {
        let cause = error.msg.trim_start_matches("Syntax error: ");
        message += &format!(" at character {}: {cause}", error.pos.1.max(1));
    }
    if let Some((_, remedy)) = HABITS.iter().find(|(habit, _)| text.contains(habit)) {
        message += &format!("; {remedy}");
    }
    message
}
