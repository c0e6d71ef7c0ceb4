//! Serde over the tree. An error drops the value at fault and learns its path on the way out.

use std::borrow::Cow;
use std::{fmt, iter, slice};

use serde::de::{
    self, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess, SeqAccess,
    Unexpected, Visitor,
};

use super::suggest;
use super::tree::{Content, Node};
use crate::fault::Fault;

/// CUDA's words for the sizes of a launch, and the keys that stand for them.
const SYNONYMS: [(&str, &str); 4] =
    [("grid", "groups"), ("blocks", "groups"), ("block", "local"), ("threads", "local")];

/// A value that does not fit the type being read.
#[derive(Debug, Default, thiserror::Error)]
#[error("{message}")]
pub(super) struct Misfit {
    message: String,
    path: String,
    /// Known once a value is blamed.
    at: Option<usize>,
    /// The blamed value had already lost a part, so its fault says nothing new.
    follows: bool,
    unknown_key: Option<String>,
}

impl Misfit {
    pub(super) fn is_about_the_root(&self) -> bool {
        self.at.is_none()
    }

    pub(super) fn into_fault(self, text: &str) -> Option<Fault> {
        let fault = Fault::new(self.path.strip_prefix('.').unwrap_or(&self.path), self.message);
        (!self.follows).then(|| if let Some(at) = self.at { fault.at(text, at) } else { fault })
    }

    /// Blames `node`, unless something inside it is to blame already.
    fn within(mut self, node: &Node, step: fmt::Arguments) -> Self {
        if self.at.is_none() {
            (self.at, self.follows) = (Some(node.at), node.is_incomplete());
            node.dropped.set(true);
        }
        self.path = format!("{step}{}", self.path);
        self
    }
}

impl de::Error for Misfit {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), ..Self::default() }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "a table".into(),
            Unexpected::Str(text) if text.len() > 60 => "a string".into(),
            other => other.to_string(),
        };
        Self::custom(format!("expected {}, found {found}", in_plain_words(&expected.to_string())))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown value `{word}`{}", suggest(word, known.iter().copied())))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        let meant = SYNONYMS.iter().find(|(word, ours)| *word == key && known.contains(ours));
        let advice = suggest(meant.map_or(key, |(_, ours)| ours), known.iter().copied());
        let is_a_job = known.contains(&"resources");
        let advice = match key {
            "gpus" | "gpu" | "num_gpus" | "devices"
                if is_a_job || known.contains(&"device_memory") =>
            {
                "; the number of GPUs is `resources.devices`".into()
            }
            "cpus" | "memory" | "device_memory" | "disk" if is_a_job => {
                format!("; write `resources.{key}`")
            }
            _ => advice,
        };
        let message = format!("unknown key `{key}`{advice}");
        Self { message, unknown_key: Some(key.into()), ..Self::default() }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("the key `{key}` is missing"))
    }
}

/// Serde's visitors describe themselves in Rust's terms.
fn in_plain_words(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list",
        "a map" => "a table",
        "u32" => "an integer from 0 to 4294967295",
        "u64" | "usize" => "an integer of 0 or more",
        "i32" => "an integer from -2147483648 to 2147483647",
        "i64" => "an integer",
        "f32" | "f64" => "a number",
        _ if expected.starts_with("struct ") => "a table",
        _ if expected.starts_with("enum ") => "a string",
        _ => expected,
    }
}

/// Programs that write JSON often spell 10 as `10.0`.
macro_rules! whole_numbers {
    ($($method:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
            match self.content {
                Content::Float(float) if float.fract() == 0.0 && float.abs() < 1e15 => {
                    visitor.visit_i64(float as i64)
                }
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node<'_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match &self.content {
            Content::Bool(flag) => visitor.visit_bool(*flag),
            Content::Signed(int) => visitor.visit_i64(*int),
            Content::Unsigned(int) => visitor.visit_u64(*int),
            Content::Float(float) => visitor.visit_f64(*float),
            Content::Text(text) => visitor.visit_borrowed_str(text),
            Content::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Content::Table(entries) => visitor.visit_map(Entries(entries.iter(), None)),
            Content::Unusable(cause) => Err(de::Error::custom(cause)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        if let Content::List(_) = self.content {
            // Serde would take the items as the fields, in order.
            return Err(de::Error::invalid_type(Unexpected::Seq, &visitor));
        }
        self.deserialize_any(visitor).map_err(|mut misfit| {
            misfit.follows |= misfit.at.is_none() && self.is_incomplete();
            // In TOML it is easy to write an outer key after a table has begun.
            if let Some(key) = misfit.unknown_key.take_if(|key| fields.contains(&key.as_str())) {
                misfit.message = format!("unknown key `{key}` here; it belongs above this table");
            }
            misfit
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misfit> {
        match &self.content {
            Content::Text(word) => visitor.visit_enum(word.as_ref().into_deserializer()),
            _ => self.deserialize_any(visitor),
        }
    }

    whole_numbers!(deserialize_i32, deserialize_i64, deserialize_u32, deserialize_u64);

    serde::forward_to_deserialize_any! {
        bool i8 i16 u8 u16 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'de, 'a>(iter::Enumerate<slice::Iter<'de, Node<'a>>>);

impl<'de> SeqAccess<'de> for Items<'de, '_> {
    type Error = Misfit;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Misfit> {
        let Some((position, item)) = self.0.find(|(_, item)| !item.dropped.get()) else {
            return Ok(None);
        };
        let read = seed.deserialize(item).map(Some);
        read.map_err(|misfit| misfit.within(item, format_args!("[{position}]")))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

type Entry<'a> = (Cow<'a, str>, Node<'a>);

/// The entries to come, and the one whose key was just read.
struct Entries<'de, 'a>(slice::Iter<'de, Entry<'a>>, Option<&'de Entry<'a>>);

impl<'de> MapAccess<'de> for Entries<'de, '_> {
    type Error = Misfit;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Misfit> {
        self.1 = self.0.find(|(_, node)| !node.dropped.get());
        let Some((key, node)) = self.1 else { return Ok(None) };
        let read = seed.deserialize(key.as_ref().into_deserializer()).map(Some);
        read.map_err(|misfit: Misfit| misfit.within(node, format_args!(".{key}")))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Misfit> {
        let (key, node) = self.1.expect("serde reads a key before its value");
        seed.deserialize(node).map_err(|misfit| misfit.within(node, format_args!(".{key}")))
    }
}
