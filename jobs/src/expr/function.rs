//! The operators and functions of expressions: their names, their types and their results.

use std::cmp::Ordering;

use cel::common::ast::operators;

use super::value::{Type, Value, look_up};
use crate::limits::MAX_JOINED_LENGTH;

#[derive(Clone, Copy, Debug)]
pub(super) struct Function(&'static Definition);

#[derive(Debug)]
struct Definition {
    name: &'static str,
    /// Each way to call it: the types of its operands, then that of its result.
    signatures: &'static [&'static [Type]],
    /// Called only with operands that fit a signature.
    body: fn(&[Value]) -> Outcome,
}

type Outcome = Result<Value, String>;

/// Reads a label; indexing one is lowered to this.
pub(super) const LABEL: &str = "@label";

const fn define(
    name: &'static str,
    signatures: &'static [&'static [Type]],
    body: fn(&[Value]) -> Outcome,
) -> Definition {
    Definition { name, signatures, body }
}

#[rustfmt::skip]
static DEFINITIONS: &[Definition] = {
    use Type::{Any, Bool, Labels, List, Map, Number, Text};
    use operators::*;

    const UNARY: &[&[Type]] = &[&[Number, Number]];
    const BINARY: &[&[Type]] = &[&[Number, Number, Number]];
    const SUM: &[&[Type]] = &[&[Number, Number, Number], &[Text, Text, Text], &[List, List, List]];
    const ORDER: &[&[Type]] = &[&[Number, Number, Bool], &[Text, Text, Bool], &[Bool, Bool, Bool]];
    const EQUALITY: &[&[Type]] = &[&[Any, Any, Bool]];
    const EXTREME: &[&[Type]] = &[&[Number, Number, Number], &[List, Number]];
    const SEARCH: &[&[Type]] = &[&[Text, Text, Bool]];
    const TO_NUMBER: &[&[Type]] = &[&[Number, Number], &[Bool, Number], &[Text, Number]];
    const TO_TEXT: &[&[Type]] = &[&[Number, Text], &[Bool, Text], &[Text, Text]];
    const SIZE: &[&[Type]] = &[&[Text, Number], &[List, Number], &[Map, Number], &[Labels, Number]];
    &[
        define(ADD, SUM, add),
        define(SUBSTRACT, BINARY, |v| arithmetic(v, i128::checked_sub, |a, b| a - b)),
        define(MULTIPLY, BINARY, |v| arithmetic(v, i128::checked_mul, |a, b| a * b)),
        define(DIVIDE, BINARY, |v| division(v, i128::checked_div, |a, b| a / b)),
        define(MODULO, BINARY, |v| division(v, i128::checked_rem, |a, b| a % b)),
        define(NEGATE, UNARY, |v| signed(&v[0], |a| -a, |a| -a)),
        define(LOGICAL_NOT, &[&[Bool, Bool]], |v| Ok(Value::Bool(!v[0].to_bool()?))),
        define(EQUALS, EQUALITY, |v| Ok(Value::Bool(v[0].equals(&v[1])))),
        define(NOT_EQUALS, EQUALITY, |v| Ok(Value::Bool(!v[0].equals(&v[1])))),
        define(LESS, ORDER, |v| order(v, Ordering::is_lt)),
        define(LESS_EQUALS, ORDER, |v| order(v, Ordering::is_le)),
        define(GREATER, ORDER, |v| order(v, Ordering::is_gt)),
        define(GREATER_EQUALS, ORDER, |v| order(v, Ordering::is_ge)),
        define(IN, &[&[Any, List, Bool], &[Any, Map, Bool], &[Text, Labels, Bool]], is_in),
        define(INDEX, &[&[List, Number, Any], &[Map, Any, Any]], index),
        define(LABEL, &[&[Labels, Text, Text], &[Map, Text, Text]], |v| index(v).or(Ok("".into()))),
        define("ceil_div", BINARY, ceil_div),
        define("round_up", BINARY, round_up),
        define("min", EXTREME, |v| extreme(v, Ordering::Less)),
        define("max", EXTREME, |v| extreme(v, Ordering::Greater)),
        define("abs", UNARY, |v| signed(&v[0], i128::abs, f64::abs)),
        define("pow", BINARY, pow),
        define("sqrt", UNARY, |v| real(v, f64::sqrt)),
        define("exp", UNARY, |v| real(v, f64::exp)),
        define("log", UNARY, |v| real(v, f64::ln)),
        define("log2", UNARY, |v| real(v, f64::log2)),
        define("sin", UNARY, |v| real(v, f64::sin)),
        define("cos", UNARY, |v| real(v, f64::cos)),
        define("floor", UNARY, |v| whole(&v[0], f64::floor)),
        define("ceil", UNARY, |v| whole(&v[0], f64::ceil)),
        define("round", UNARY, |v| whole(&v[0], f64::round)),
        define("int", TO_NUMBER, |v| whole(&v[0], f64::trunc)),
        define("uint", TO_NUMBER, |v| whole(&v[0], f64::trunc)?.to_size().map(Value::from)),
        define("double", TO_NUMBER, double),
        define("string", TO_TEXT, |v| Ok(v[0].to_string().as_str().into())),
        define("bool", &[&[Bool, Bool], &[Text, Bool]], |v| parse(&v[0], "a boolean").map(Value::Bool)),
        define("size", SIZE, size),
        define("contains", SEARCH, |v| Ok(Value::Bool(text(&v[0]).contains(text(&v[1]))))),
        define("startsWith", SEARCH, |v| Ok(Value::Bool(text(&v[0]).starts_with(text(&v[1]))))),
        define("endsWith", SEARCH, |v| Ok(Value::Bool(text(&v[0]).ends_with(text(&v[1]))))),
        define("lowerAscii", &[&[Text, Text]], |v| Ok((*text(&v[0]).to_ascii_lowercase()).into())),
    ]
};

impl Function {
    pub(super) fn named(name: &str) -> Option<Self> {
        DEFINITIONS.iter().find(|definition| definition.name == name).map(Self)
    }

    /// The names that a call can spell.
    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        let names = DEFINITIONS.iter().map(|definition| definition.name);
        names.filter(|name| name.starts_with(char::is_alphabetic))
    }

    /// The type of the result, or why the function doesn't take such operands.
    pub(super) fn check(self, operands: &[Type]) -> Result<Type, String> {
        let results = self.results(operands.iter().copied());
        results.reduce(Type::or).ok_or_else(|| self.refusal(operands.iter().copied()))
    }

    pub(super) fn name(self) -> &'static str {
        self.0.name
    }

    pub(super) fn call(self, operands: &[Value]) -> Outcome {
        let kinds = operands.iter().map(Value::kind);
        match self.results(kinds.clone()).next() {
            Some(_) => (self.0.body)(operands),
            None => Err(self.refusal(kinds)),
        }
    }

    fn results(
        self,
        operands: impl ExactSizeIterator<Item = Type> + Clone,
    ) -> impl Iterator<Item = Type> {
        self.0.signatures.iter().filter_map(move |signature| {
            let (result, wanted) = signature.split_last()?;
            let fits = wanted.len() == operands.len()
                && operands.clone().zip(wanted).all(|(given, wanted)| given.may_be(*wanted));
            fits.then_some(*result)
        })
    }

    fn refusal(self, operands: impl Iterator<Item = Type>) -> String {
        let name = match self.0.name {
            operators::INDEX | LABEL => "[]",
            name => name.trim_matches(['_', '@']),
        };
        let operands: Vec<_> = operands.map(|kind| kind.to_string()).collect();
        match operands.as_slice() {
            [] => format!("`{name}` needs arguments"),
            _ => format!("`{name}` does not apply to {}", operands.join(" and ")),
        }
    }
}

fn text(value: &Value) -> &str {
    if let Value::Text(text) = value { text } else { "" }
}

fn arithmetic(
    operands: &[Value],
    on_ints: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> f64,
) -> Outcome {
    match operands {
        [Value::Int(a), Value::Int(b)] => Value::checked(on_ints(*a, *b)),
        _ => Ok(Value::Float(on_floats(operands[0].to_float()?, operands[1].to_float()?))),
    }
}

fn division(
    operands: &[Value],
    on_ints: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> f64,
) -> Outcome {
    match operands {
        [Value::Int(_), Value::Int(0)] => Err("division by zero".into()),
        _ => arithmetic(operands, on_ints, on_floats),
    }
}

fn add(operands: &[Value]) -> Outcome {
    let fits = |length: usize| match length <= MAX_JOINED_LENGTH {
        true => Ok(()),
        false => Err(format!("`+` makes texts and lists up to {MAX_JOINED_LENGTH} long")),
    };
    match operands {
        [Value::Text(a), Value::Text(b)] => {
            fits(a.len() + b.len()).map(|()| Value::Text(format!("{a}{b}").into()))
        }
        [Value::List(a), Value::List(b)] => {
            fits(a.len() + b.len()).map(|()| Value::List([&a[..], &b[..]].concat().into()))
        }
        _ => arithmetic(operands, i128::checked_add, |a, b| a + b),
    }
}

fn signed(value: &Value, on_int: fn(i128) -> i128, on_float: fn(f64) -> f64) -> Outcome {
    match value {
        Value::Int(int) => Value::checked(Some(on_int(*int))),
        _ => Ok(Value::Float(on_float(value.to_float()?))),
    }
}

fn order(operands: &[Value], holds: fn(Ordering) -> bool) -> Outcome {
    Ok(Value::Bool(operands[0].compare(&operands[1]).is_some_and(holds)))
}

fn is_in(operands: &[Value]) -> Outcome {
    Ok(Value::Bool(match operands {
        [item, Value::List(items)] => items.iter().any(|known| known.equals(item)),
        [key, Value::Map(entries)] => look_up(entries, key).is_some(),
        _ => false,
    }))
}

/// Negative positions count from a list's end, as in `shape[-1]`.
fn index(operands: &[Value]) -> Outcome {
    let (collection, key) = (&operands[0], &operands[1]);
    let found = match collection {
        Value::List(items) => {
            let position = key.to_int()?;
            let position = if position < 0 { position + items.len() as i128 } else { position };
            usize::try_from(position).ok().and_then(|position| items.get(position))
        }
        Value::Map(entries) => look_up(entries, key),
        _ => None,
    };
    found.cloned().ok_or_else(|| format!("{collection} has nothing at [{key}]"))
}

fn ceil_div(operands: &[Value]) -> Outcome {
    let on_ints = |a: i128, b: i128| Some(a / b + i128::from(a % b != 0 && (a < 0) == (b < 0)));
    whole(&division(operands, on_ints, |a, b| a / b)?, f64::ceil)
}

fn round_up(operands: &[Value]) -> Outcome {
    arithmetic(&[ceil_div(operands)?, operands[1].clone()], i128::checked_mul, |a, b| a * b)
}

fn extreme(operands: &[Value], wanted: Ordering) -> Outcome {
    let values = if let [Value::List(items)] = operands { items } else { operands };
    let first = values.first().ok_or("an empty list has no least or greatest item")?;
    let best = values.iter().try_fold(first, |best, value| match value.compare(best) {
        Some(order) => Ok(if order == wanted { value } else { best }),
        None => Err(format!("{value} and {best} have no order")),
    });
    best.cloned()
}

fn pow(operands: &[Value]) -> Outcome {
    match operands {
        [Value::Int(base), Value::Int(power @ 0..)] => {
            Value::checked(u32::try_from(*power).ok().and_then(|power| base.checked_pow(power)))
        }
        _ => Ok(Value::Float(operands[0].to_float()?.powf(operands[1].to_float()?))),
    }
}

fn real(operands: &[Value], function: fn(f64) -> f64) -> Outcome {
    Ok(Value::Float(function(operands[0].to_float()?)))
}

fn whole(value: &Value, round: fn(f64) -> f64) -> Outcome {
    let int = match value {
        Value::Float(float) if float.is_finite() => round(*float) as i128,
        Value::Float(_) => return Err(format!("{value} is not a finite number")),
        Value::Text(_) => parse(value, "an integer")?,
        _ => value.to_int()?,
    };
    Value::checked(Some(int))
}

fn double(operands: &[Value]) -> Outcome {
    match &operands[0] {
        text @ Value::Text(_) => parse(text, "a number").map(Value::Float),
        number => number.to_float().map(Value::Float),
    }
}

fn parse<T: std::str::FromStr>(value: &Value, wanted: &str) -> Result<T, String> {
    value.to_string().parse().map_err(|_| format!("'{value}' is not {wanted}"))
}

fn size(operands: &[Value]) -> Outcome {
    let size = match &operands[0] {
        Value::List(items) => items.len(),
        Value::Map(entries) => entries.len(),
        other => text(other).chars().count(),
    };
    Ok((size as u64).into())
}
