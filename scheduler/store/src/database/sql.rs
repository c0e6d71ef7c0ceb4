//! Statements that read the same on both engines, with `?` for each value.
//!
//! SQLite lets any column hold any type, and one such value would fail a whole query. So `{name}`
//! reads a column of bytes as bytes whatever it holds, and `[name]` does so for a column of text.

use std::borrow::Cow;
use std::fmt::Write as _;

use jiff::Timestamp;
use kernq_jobs::digest::Digest;
use sqlx::any::AnyArguments;
use sqlx::{Arguments as _, AssertSqlSafe};

use crate::{Error, Result};

/// Inserts take a power of two of rows, up to this many, so few distinct statements are prepared.
const MAX_INSERT_ROWS: usize = 128;

/// A null has a type too, because PostgreSQL asks for one.
#[derive(Clone, Debug)]
pub enum Value {
    Integer(Option<i64>),
    Text(String),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values_from {
    ($($name:ident: $from:ty => $value:expr,)+) => {$(
        impl From<$from> for Value {
            fn from($name: $from) -> Self {
                $value
            }
        }
    )+};
}

values_from! {
    number: u32 => Self::Integer(Some(number.into())),
    // No stored number comes near the limit, so a larger one in a query matches nothing.
    number: u64 => Self::Integer(Some(number.try_into().unwrap_or(i64::MAX))),
    time: Timestamp => Some(time).into(),
    time: Option<Timestamp> => Self::Integer(time.map(Timestamp::as_microsecond)),
    // PostgreSQL refuses a NUL in text.
    text: &str => Self::Text(text.replace('\0', "\u{fffd}")),
    bytes: Vec<u8> => Self::Bytes(Some(bytes)),
    bytes: Option<Vec<u8>> => Self::Bytes(bytes),
    digest: Digest => Some(digest).into(),
    digest: Option<Digest> => Self::Bytes(digest.map(|digest| digest.0.to_vec())),
}

/// A row of values, for [`Sql::insert`].
macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$($crate::database::sql::Value::from($value)),+] };
}
pub(crate) use row;

/// The text is only ever put together from literals and numbers; all else is a value.
#[derive(Clone, Debug)]
pub struct Sql {
    text: Cow<'static, str>,
    values: Vec<Value>,
}

pub fn sql(text: &'static str) -> Sql {
    Sql { text: text.into(), values: Vec::new() }
}

impl Sql {
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// `(1,2,3)`, for `IN`. It also holds 0, which is no id, as PostgreSQL takes no empty list.
    pub fn list(ids: impl IntoIterator<Item = u64>) -> Self {
        let ids = String::from_iter(ids.into_iter().map(|id| format!(",{id}")));
        Sql { text: format!("(0{ids})").into(), values: Vec::new() }
    }

    pub fn then(mut self, more: Sql) -> Self {
        self.text.to_mut().push_str(&more.text);
        self.values.extend(more.values);
        self
    }

    /// `INSERT INTO {table} VALUES {rows} {conflict}`, in as few statements as it takes.
    pub fn insert(table: &'static str, rows: Vec<Vec<Value>>, conflict: &'static str) -> Vec<Sql> {
        let mut statements = Vec::new();
        let mut rows = rows.into_iter();
        while let Some(width) = rows.as_slice().first().map(Vec::len) {
            let count = MAX_INSERT_ROWS.min(1 << rows.len().ilog2());
            let marks = vec![format!("({})", vec!["?"; width].join(",")); count].join(",");
            statements.push(Sql {
                text: format!("INSERT INTO {table} VALUES {marks} {conflict}").into(),
                values: rows.by_ref().take(count).flatten().collect(),
            });
        }
        statements
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn prepare(self, engine: Engine) -> Result<(AssertSqlSafe<String>, AnyArguments)> {
        let mut arguments = AnyArguments::default();
        for value in self.values {
            let added = match value {
                Value::Integer(number) => arguments.add(number),
                Value::Text(text) => arguments.add(text),
                Value::Bytes(bytes) => arguments.add(bytes),
            };
            added.map_err(|error| Error::Internal(error.to_string()))?;
        }
        let text = match engine {
            Engine::Sqlite => self.text.into_owned(),
            Engine::Postgres => number_marks(&self.text),
        };
        let text = match engine {
            _ if !text.contains('{') && !text.contains('[') => text,
            Engine::Sqlite => text.replace(['{', '['], "CAST(").replace(['}', ']'], " AS BLOB)"),
            Engine::Postgres => {
                text.replace(['{', '}'], "").replace('[', "convert_to(").replace(']', ", 'UTF8')")
            }
        };
        Ok((AssertSqlSafe(text), arguments))
    }
}

/// What `[name]` has read.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// SQLite reads `$1` too, but finds such a mark by a linear search each time that it is bound.
fn number_marks(text: &str) -> String {
    let mut pieces = text.split('?');
    let mut numbered = pieces.next().unwrap_or_default().to_owned();
    for (piece, number) in pieces.zip(1..) {
        write!(numbered, "${number}{piece}").expect("a string takes any text");
    }
    numbered
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Sqlite,
    Postgres,
}
