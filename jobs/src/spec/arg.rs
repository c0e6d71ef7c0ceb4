//! A kernel's argument: a buffer's name, or a table whose key says what it is.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::forms::OneOrMany;
use super::{Formula, Formulas, TypeName};
use crate::document::suggest;
use crate::dtype::DType;
use crate::image::Sampler;

#[derive(Clone, Debug, PartialEq)]
pub enum Arg {
    Buffer {
        name: String,
        offset: Option<Formula>,
        cast: bool,
    },
    /// A scalar or a vector.
    Typed(DType, Formulas),
    /// A C array, as a member of a struct.
    Array(Box<Arg>),
    Struct(Vec<Arg>),
    Sampler(Sampler),
    TensorMap(TensorMap),
    LocalBytes(Formula),
    Null,
}

/// CUDA's descriptor for bulk copies between a buffer and shared memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TensorMap {
    #[serde(rename = "tensor_map")]
    pub buffer: String,
    /// The part that one copy moves, with its sides in the order of the buffer's.
    #[serde(rename = "box")]
    pub sides: Vec<Formula>,
    /// In bytes.
    pub swizzle: Formula,
}

impl Serialize for Arg {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Buffer { name, offset: None, cast: false } => serializer.serialize_str(name),
            Self::Buffer { name, offset, cast } => {
                let mut table = serializer.serialize_map(Some(3))?;
                table.serialize_entry("buffer", name)?;
                table.serialize_entry("offset", offset)?;
                table.serialize_entry("cast", cast)?;
                table.end()
            }
            Self::Typed(dtype, value) => serializer.collect_map([(dtype.name(), value)]),
            Self::Struct(fields) => serializer.collect_map([("struct", fields)]),
            Self::Array(elements) => serializer.collect_map([("array", elements)]),
            Self::Sampler(sampler) => serializer.collect_map([("sampler", sampler)]),
            Self::TensorMap(map) => map.serialize(serializer),
            Self::LocalBytes(bytes) => serializer.collect_map([("local_bytes", bytes)]),
            Self::Null => serializer.collect_map([("null", true)]),
        }
    }
}

impl<'de> Deserialize<'de> for Arg {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArgVisitor)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
enum Key {
    Buffer,
    Offset,
    Cast,
    Struct,
    LocalBytes,
    Null,
    Array,
    Sampler,
    TensorMap,
    Box,
    Swizzle,
    Typed(DType),
}

const KEYS: [(&str, Key); 11] = [
    ("buffer", Key::Buffer),
    ("offset", Key::Offset),
    ("cast", Key::Cast),
    ("struct", Key::Struct),
    ("local_bytes", Key::LocalBytes),
    ("null", Key::Null),
    ("array", Key::Array),
    ("sampler", Key::Sampler),
    ("tensor_map", Key::TensorMap),
    ("box", Key::Box),
    ("swizzle", Key::Swizzle),
];

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let fixed = KEYS.iter().find(|(known, _)| *known == name).map(|(_, key)| *key);
        fixed.or(DType::named(&name).map(Self::Typed)).ok_or_else(|| {
            let known = KEYS.iter().map(|(known, _)| *known).chain(TypeName::all());
            match TypeName::for_c_name(&name) {
                Some(dtype) => format!("unknown key `{name}`; did you mean `{dtype}`?"),
                None => format!("unknown key `{name}`{}", suggest(&name, known)),
            }
        })
    }
}

struct ArgVisitor;

impl<'de> Visitor<'de> for ArgVisitor {
    type Value = Arg;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a buffer's name, or a value with its type such as `{ i32 = 1 }`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Arg, E> {
        Ok(Arg::Buffer { name: name.into(), offset: None, cast: false })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Arg, A::Error> {
        let (mut kinds, mut offset, mut cast) = (Vec::new(), None, false);
        let (mut sides, mut swizzle) = (None::<OneOrMany<Formula>>, None);
        while let Some(key) = table.next_key()? {
            match key {
                Key::Offset => offset = table.next_value()?,
                Key::Cast => cast = table.next_value()?,
                Key::Buffer => kinds.push(Self.visit_string(table.next_value()?)?),
                Key::Typed(dtype) => kinds.push(Arg::Typed(dtype, table.next_value()?)),
                Key::Box => sides = table.next_value()?,
                Key::Swizzle => swizzle = table.next_value()?,
                Key::Array => kinds.push(Arg::Array(table.next_value()?)),
                Key::Sampler => kinds.push(Arg::Sampler(table.next_value()?)),
                Key::TensorMap => {
                    let (buffer, swizzle) = (table.next_value()?, Formula::Int(0));
                    kinds.push(Arg::TensorMap(TensorMap { buffer, sides: Vec::new(), swizzle }));
                }
                Key::Struct => kinds.push(Arg::Struct(table.next_value()?)),
                Key::LocalBytes => kinds.push(Arg::LocalBytes(table.next_value()?)),
                Key::Null => kinds.extend(table.next_value::<bool>()?.then_some(Arg::Null)),
            }
        }
        if let [Arg::TensorMap(map)] = &mut kinds[..] {
            map.sides = sides.ok_or_else(|| de::Error::custom("a tensor map needs its `box`"))?.0;
            map.swizzle = swizzle.unwrap_or(Formula::Int(0));
        } else if sides.is_some() || swizzle.is_some() {
            return Err(de::Error::custom("`box` and `swizzle` go only with `tensor_map`"));
        }
        match <[Arg; 1]>::try_from(kinds) {
            Ok([Arg::Buffer { name, .. }]) => Ok(Arg::Buffer { name, offset, cast }),
            Ok([arg]) if offset.is_none() && !cast => Ok(arg),
            Ok(_) => Err(de::Error::custom("`offset` and `cast` go only with `buffer`")),
            Err(_) => Err(de::Error::custom(
                "an argument has exactly one of: a dtype, `buffer`, `struct`, `local_bytes`, \
                 `array`, `sampler`, `tensor_map`, `null = true`",
            )),
        }
    }
}

impl JsonSchema for Arg {
    fn schema_name() -> Cow<'static, str> {
        "Arg".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (one, many) =
            (generator.subschema_for::<Formula>(), generator.subschema_for::<Formulas>());
        let mut properties = json_schema!({
            "buffer": { "type": "string" },
            "offset": one,
            "cast": { "type": "boolean", "description": "Waive the check of the buffer's dtype." },
            "struct": generator.subschema_for::<Vec<Self>>(),
            "array": generator.subschema_for::<Self>(),
            "sampler": generator.subschema_for::<Sampler>(),
            "tensor_map": { "type": "string", "description": "A buffer, for CUDA's bulk tensor copies." },
            "box": many,
            "swizzle": one,
            "local_bytes": one,
            "null": { "const": true },
        });
        for name in TypeName::all() {
            properties.insert(name.into(), many.clone().into());
        }
        json_schema!({
            "description": "A buffer's name, or a table that says what the argument is.",
            "type": ["string", "object"],
            "properties": properties,
            "minProperties": 1,
            "additionalProperties": false,
        })
    }
}
