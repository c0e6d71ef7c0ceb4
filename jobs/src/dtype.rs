//! Element types, and the layout of an array of them.

use std::fmt;
use std::sync::Arc;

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
    Bf16,
    F8e4m3,
    F8e5m2,
}

impl DType {
    /// Every type with kernq's name and NumPy's, in the order of declaration.
    pub const NAMES: [(Self, &str, &str); 17] = [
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
        (Self::Bf16, "bf16", "bfloat16"),
        (Self::F8e4m3, "f8e4m3", "float8_e4m3fn"),
        (Self::F8e5m2, "f8e5m2", "float8_e5m2"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::NAMES.iter().find(|(_, ours, numpy)| name == *ours || name == *numpy);
        found.map(|(dtype, ..)| *dtype)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// A float that is not complex.
    pub fn is_real(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64) || self.saved() != self
    }

    /// What a `.npy` file holds in its place. NumPy lacks the narrow floats, which `f32` holds exactly.
    pub fn saved(self) -> Self {
        if matches!(self, Self::Bf16 | Self::F8e4m3 | Self::F8e5m2) { Self::F32 } else { self }
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::F8e4m3 | Self::F8e5m2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Vec<u64>,
    /// Set where each element is a struct. The dtype is then `u8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Arc<Fields>>,
}

/// The element of a structured array.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fields {
    /// As the header of a `.npy` file spells it.
    pub descr: String,
    pub bytes: usize,
    /// By rising offset.
    pub members: Vec<Member>,
}

/// One number in a struct, and how many bytes lie before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub offset: usize,
    pub dtype: DType,
}

impl Layout {
    pub const fn new(dtype: DType, shape: Vec<u64>) -> Self {
        Self { dtype, shape, fields: None }
    }

    /// The same kind of element in another shape.
    pub fn reshaped(&self, shape: Vec<u64>) -> Self {
        Self { dtype: self.dtype, shape, fields: self.fields.clone() }
    }

    pub fn element_bytes(&self) -> usize {
        self.fields.as_ref().map_or(self.dtype.size(), |fields| fields.bytes)
    }

    /// See [`DType::saved`].
    pub fn saved(&self) -> Self {
        Self { dtype: self.dtype.saved(), ..self.clone() }
    }

    /// Saturates, so that an absurd shape fails every size limit instead of wrapping.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, side| product.saturating_mul(*side))
    }

    pub fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.element_bytes() as u64)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let element = if self.fields.is_some() { "struct" } else { self.dtype.name() };
        write!(f, "{element}{:?}", self.shape)
    }
}
