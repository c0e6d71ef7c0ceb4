//! Values that can be written in more than one form.
//!
//! Serde's untagged enums would do the same, but they lose the place and the cause of an error.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Answer, Formula, Range};
use crate::document::suggest;
use crate::dtype::DType;
use crate::expr::Value;
use crate::image::Image;

/// Reads whichever of the three forms the document has.
pub(super) enum Form<S, L, T> {
    Scalar(S),
    List(L),
    Table(T),
}

impl<'de, S, L, T> Deserialize<'de> for Form<S, L, T>
where
    S: Deserialize<'de>,
    L: Deserialize<'de>,
    T: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

struct FormVisitor<F>(PhantomData<F>);

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Self::Value, E> {
            S::deserialize(value.into_deserializer()).map(Form::Scalar)
        }
    )*};
}

impl<'de, S, L, T> Visitor<'de> for FormVisitor<Form<S, L, T>>
where
    S: Deserialize<'de>,
    L: Deserialize<'de>,
    T: Deserialize<'de>,
{
    type Value = Form<S, L, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or a table")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(items)).map(Form::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(Form::Table)
    }
}

const NOT_A_TABLE: &str = "expected a value or a list, found a table";

/// A list, whose brackets may be left out around a single item.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Scalar(item) => Ok(Self(vec![item])),
            Form::List(items) => Ok(Self(items)),
            Form::Table(IgnoredAny) => Err(de::Error::custom(NOT_A_TABLE)),
        }
    }
}

/// A number or an expression, or lists of them.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Formulas {
    One(Formula),
    Many(Vec<Formulas>),
}

impl<'de> Deserialize<'de> for Formulas {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Scalar(formula) => Ok(Self::One(formula)),
            Form::List(items) => Ok(Self::Many(items)),
            Form::Table(IgnoredAny) => Err(de::Error::custom(NOT_A_TABLE)),
        }
    }
}

/// The values of an axis: a list, a range of integers, or the paths of files.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum AxisSpec {
    List(Vec<Value>),
    Range(Range),
}

impl<'de> Deserialize<'de> for AxisSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::List(values) => Ok(Self::List(values)),
            Form::Table(range) => Ok(Self::Range(range)),
            Form::Scalar(IgnoredAny) => Err(de::Error::custom(
                "an axis is a list, `{ start, end, step }` or `{ files }`; a single value belongs in `params`, \
                 and a key such as `where` above the first table",
            )),
        }
    }
}

/// A list of files, or a table from the names that `#include` uses to files.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Headers {
    Files(OneOrMany<String>),
    Named(BTreeMap<String, String>),
}

impl Default for Headers {
    fn default() -> Self {
        Self::Files(OneOrMany::default())
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Form::deserialize(deserializer)? {
            Form::Scalar(file) => Self::Files(OneOrMany(vec![file])),
            Form::List(files) => Self::Files(OneOrMany(files)),
            Form::Table(named) => Self::Named(named),
        })
    }
}

/// A data file, or a table that names the reference or another job.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ExpectSpec {
    File(String),
    Answer(Answer),
}

impl<'de> Deserialize<'de> for ExpectSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Scalar(file) => Ok(Self::File(file)),
            Form::Table(answer) => Ok(Self::Answer(answer)),
            Form::List(IgnoredAny) => {
                Err(de::Error::custom("expected a file, `{ reference = … }` or `{ job = … }`"))
            }
        }
    }
}

/// `true`, or a table that says what kind of image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ImageSpec {
    Flag(bool),
    Table(Image),
}

impl Default for ImageSpec {
    fn default() -> Self {
        Self::Flag(false)
    }
}

impl ImageSpec {
    pub fn get(self) -> Option<Image> {
        match self {
            Self::Flag(flag) => flag.then(Image::default),
            Self::Table(image) => Some(image),
        }
    }
}

impl<'de> Deserialize<'de> for ImageSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Scalar(flag) => Ok(Self::Flag(flag)),
            Form::Table(image) => Ok(Self::Table(image)),
            Form::List(IgnoredAny) => Err(de::Error::custom("expected `true` or a table")),
        }
    }
}

/// A length of time with its unit, such as `"90s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String", inline)]
pub struct Period(pub Duration);

/// A number of bytes with its unit, such as `"512MiB"` or `"16GB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String", inline)]
pub struct Size(pub u64);

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.to_string();
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size)
                if text.contains(char::is_alphabetic)
                    && (1..=crate::limits::MAX_TASK_BYTES).contains(&size.0) =>
            {
                Ok(Self(size.0))
            }
            _ => {
                Err(format!("`{value}` is not a size with a unit, such as \"512MiB\" or \"16GiB\""))
            }
        }
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        format!("{}B", size.0)
    }
}

impl TryFrom<Value> for Period {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);
        match humantime::parse_duration(value.to_string().trim()) {
            Ok(time) if time <= LONGEST => Ok(Self(time)),
            Ok(_) => Err("a time is limited to 10 years".into()),
            Err(_) => {
                Err(format!("`{value}` is not a time with a unit, such as \"90s\" or \"2h\""))
            }
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        humantime::format_duration(period.0).to_string()
    }
}

/// A dtype, by kernq's name or NumPy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TypeName(pub DType);

impl TypeName {
    pub(super) fn all() -> impl Iterator<Item = &'static str> {
        let ours = DType::NAMES.iter().map(|(_, ours, _)| *ours);
        let numpy = DType::NAMES.iter().filter(|(_, ours, numpy)| ours != numpy);
        ours.chain(numpy.map(|(.., numpy)| *numpy))
    }

    /// What someone means who writes a type's name in C.
    pub(super) fn for_c_name(name: &str) -> Option<DType> {
        const C_NAMES: [&str; 11] = [
            "char", "short", "int", "long", "uchar", "ushort", "uint", "ulong", "half", "float",
            "double",
        ];
        C_NAMES.iter().zip(DType::NAMES).find(|(c, _)| **c == name).map(|(_, (dtype, ..))| dtype)
    }
}

impl TryFrom<String> for TypeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        DType::named(&name).map(Self).ok_or_else(|| match Self::for_c_name(&name) {
            Some(dtype) => format!("unknown dtype `{name}`; did you mean `{dtype}`?"),
            None => format!("unknown dtype `{name}`{}", suggest(&name, Self::all())),
        })
    }
}

impl JsonSchema for TypeName {
    fn schema_name() -> Cow<'static, str> {
        "DType".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": Self::all().collect::<Vec<_>>() })
    }
}

impl JsonSchema for Value {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "boolean", "string"] })
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item }, item] })
    }
}
