//! Element types, and the layout of an array of them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Inside kernq, elements are always little-endian and arrays row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    C64,
    C128,
    Bool,
}

impl DType {
    /// Every type with kernq's name and NumPy's, in the order of declaration.
    pub const NAMES: [(Self, &str, &str); 14] = [
        (Self::I8, "i8", "int8"),
        (Self::I16, "i16", "int16"),
        (Self::I32, "i32", "int32"),
        (Self::I64, "i64", "int64"),
        (Self::U8, "u8", "uint8"),
        (Self::U16, "u16", "uint16"),
        (Self::U32, "u32", "uint32"),
        (Self::U64, "u64", "uint64"),
        (Self::F16, "f16", "float16"),
        (Self::F32, "f32", "float32"),
        (Self::F64, "f64", "float64"),
        (Self::C64, "c64", "complex64"),
        (Self::C128, "c128", "complex128"),
        (Self::Bool, "bool", "bool"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::NAMES.iter().find(|(_, ours, numpy)| name == *ours || name == *numpy);
        found.map(|(dtype, ..)| *dtype)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What an array's bytes mean. An empty shape holds one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Vec<u64>,
}

impl Layout {
    /// Saturates, so that an absurd shape fails every size limit instead of wrapping.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, side| product.saturating_mul(*side))
    }

    pub fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.size() as u64)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
