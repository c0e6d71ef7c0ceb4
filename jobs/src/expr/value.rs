//! The values that expressions compute with.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Documents hold only the first four kinds; lists and maps arise inside expressions.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    /// From `i64::MIN` to `u64::MAX`, so that one type serves every integer dtype.
    Int(i128),
    Float(f64),
    Text(Arc<str>),
    List(Arc<[Value]>),
    Map(Arc<[(Value, Value)]>),
}

/// What is known of a value before it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Bool,
    Number,
    Text,
    List,
    Map,
    /// A map of texts in which a missing key reads as `''`.
    Labels,
    Any,
}

impl Type {
    pub(crate) fn may_be(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }

    /// The type of a value that has either type.
    pub(crate) fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::Any }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::Text => "text",
            Self::List => "a list",
            Self::Map | Self::Labels => "a map",
            Self::Any => "a value",
        })
    }
}

impl Value {
    pub(crate) fn kind(&self) -> Type {
        match self {
            Self::Bool(_) => Type::Bool,
            Self::Int(_) | Self::Float(_) => Type::Number,
            Self::Text(_) => Type::Text,
            Self::List(_) => Type::List,
            Self::Map(_) => Type::Map,
        }
    }

    /// The result of checked integer arithmetic, if it fits 64 bits.
    pub(crate) fn checked(result: Option<i128>) -> Result<Self, String> {
        let range = i128::from(i64::MIN)..=i128::from(u64::MAX);
        let fitting = result.filter(|int| range.contains(int));
        fitting.map(Self::Int).ok_or_else(|| "the result does not fit in 64 bits".into())
    }

    /// Booleans count as 1 and 0, and a float only if it is whole.
    pub fn to_int(&self) -> Result<i128, String> {
        match *self {
            Self::Int(int) => Ok(int),
            Self::Bool(flag) => Ok(flag.into()),
            Self::Float(float) if float.fract() == 0.0 => Ok(float as i128),
            Self::Float(_) => {
                Err(format!("{self} is not a whole number; round it with int, floor or ceil"))
            }
            _ => Err(self.unlike(Type::Number)),
        }
    }

    pub fn to_float(&self) -> Result<f64, String> {
        match *self {
            Self::Float(float) => Ok(float),
            Self::Int(int) => Ok(int as f64),
            Self::Bool(flag) => Ok(flag.into()),
            _ => Err(self.unlike(Type::Number)),
        }
    }

    pub(crate) fn to_bool(&self) -> Result<bool, String> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            _ => Err(self.unlike(Type::Bool)),
        }
    }

    /// A size, a count or a position.
    pub(crate) fn to_size(&self) -> Result<u64, String> {
        let int = self.to_int()?;
        let cause = if int < 0 { "is negative" } else { "does not fit in 64 bits" };
        u64::try_from(int).map_err(|_| format!("{self} {cause}"))
    }

    fn unlike(&self, wanted: Type) -> String {
        format!("expected {wanted}, found {} (`{self}`)", self.kind())
    }

    /// Integers and floats compare by their values. NaN and unlike types have no order.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Float(b)) => (*a as f64).partial_cmp(b),
            (Self::Float(a), Self::Int(b)) => a.partial_cmp(&(*b as f64)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    pub(crate) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(a), Self::List(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.equals(b))
            }
            (Self::Map(a), Self::Map(b)) => {
                a.len() == b.len()
                    && a.iter().all(|(key, a)| look_up(b, key).is_some_and(|b| a.equals(b)))
            }
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

pub(super) fn look_up<'a>(entries: &'a [(Value, Value)], key: &Value) -> Option<&'a Value> {
    entries.iter().find(|(known, _)| known.equals(key)).map(|(_, value)| value)
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Value {
    fn from(int: u64) -> Self {
        Self::Int(int.into())
    }
}

/// Text is bare, and a float always shows that it is one.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Text(text) => f.write_str(text),
            Self::List(_) | Self::Map(_) => {
                f.write_str(&serde_json::to_string(self).unwrap_or_else(|_| "…".into()))
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(int) if *int < 0 => serializer.serialize_i64(*int as i64),
            Self::Int(int) => serializer.serialize_u64(*int as u64),
            Self::Float(float) => serializer.serialize_f64(*float),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter()),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a boolean or a string")
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E: de::Error>(self, int: i64) -> Result<Value, E> {
        Ok(Value::Int(int.into()))
    }

    fn visit_u64<E: de::Error>(self, int: u64) -> Result<Value, E> {
        Ok(int.into())
    }

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Value, E> {
        Ok(Value::Float(float))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }
}
