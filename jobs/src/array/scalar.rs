//! Single values, and their checked conversion to and from the bytes of any dtype.

use std::fmt;
use std::ops::{Deref, RangeInclusive};

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::dtype::DType;

/// Holds any element of any dtype exactly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

/// The bare bytes of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    bytes: [u8; 16],
    size: usize,
}

impl Deref for Element {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.size]
    }
}

/// A value that a dtype can't hold.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{value} does not fit {dtype}, which holds {}", holds(*.dtype))]
pub struct Unfit {
    value: Scalar,
    dtype: DType,
}

impl Scalar {
    /// Floats round to the nearest value of `dtype`. Nothing wraps, truncates or overflows.
    pub fn encode(self, dtype: DType) -> Result<Element, Unfit> {
        let bits = self.bits(dtype).ok_or(Unfit { value: self, dtype })?;
        Ok(Element { bytes: bits.to_le_bytes(), size: dtype.size() })
    }

    /// Reads the element at the start of `bytes`, which must hold one.
    pub fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let mut wide = [0; 16];
        wide[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        let bits = u128::from_le_bytes(wide);
        let single = |bits: u128| f64::from(f32::from_bits(bits as u32));
        let double = |bits: u128| f64::from_bits(bits as u64);
        match dtype {
            DType::Bool => Self::Bool(bits != 0),
            DType::I8 => Self::Int((bits as i8).into()),
            DType::I16 => Self::Int((bits as i16).into()),
            DType::I32 => Self::Int((bits as i32).into()),
            DType::I64 => Self::Int((bits as i64).into()),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Self::Int(bits as i128),
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::Bf16 => Self::Float(single(bits << 16)),
            DType::F8e4m3 => Self::Float(F8E4M3::from_bits(bits as u8).to_f64()),
            DType::F8e5m2 => Self::Float(f16::from_bits((bits as u16) << 8).into()),
            DType::F32 => Self::Float(single(bits)),
            DType::F64 => Self::Float(double(bits)),
            DType::C64 => Self::Complex(single(bits), single(bits >> 32)),
            DType::C128 => Self::Complex(double(bits), double(bits >> 64)),
        }
    }

    /// The nearest value that `dtype` holds.
    pub(super) fn round_to(self, dtype: DType) -> Result<Self, Unfit> {
        Ok(Self::decode(dtype, &self.encode(dtype)?))
    }

    /// The real part and the imaginary part.
    pub fn parts(self) -> (f64, f64) {
        match self {
            Self::Bool(value) => (value.into(), 0.0),
            Self::Int(value) => (value as f64, 0.0),
            Self::Float(value) => (value, 0.0),
            Self::Complex(real, imaginary) => (real, imaginary),
        }
    }

    pub(super) fn whole(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            _ => {
                let real = self.real()?;
                (real.fract() == 0.0 && real.abs() < i128::MAX as f64).then_some(real as i128)
            }
        }
    }

    fn real(self) -> Option<f64> {
        let (real, imaginary) = self.parts();
        (imaginary == 0.0).then_some(real)
    }

    fn bits(self, dtype: DType) -> Option<u128> {
        if let Some(range) = whole_range(dtype) {
            return self.whole().filter(|value| range.contains(value)).map(|value| value as u128);
        }
        let part = component(dtype);
        if part == dtype {
            return float_bits(self.real()?, dtype);
        }
        let (real, imaginary) = self.parts();
        Some(float_bits(real, part)? | float_bits(imaginary, part)? << (8 * part.size()))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => f.write_str(&shortest(value)),
            Self::Complex(real, imaginary) => {
                let sign = if imaginary.is_sign_negative() { '-' } else { '+' };
                write!(f, "{}{sign}{}j", shortest(real), shortest(imaginary.abs()))
            }
        }
    }
}

/// Sets every element of `bytes`.
pub fn fill(bytes: &mut [u8], element: &Element) {
    let mut filled = element.len().min(bytes.len());
    bytes[..filled].copy_from_slice(&element[..filled]);
    while filled < bytes.len() {
        let more = filled.min(bytes.len() - filled);
        bytes.copy_within(..more, filled);
        filled += more;
    }
}

/// The same elements as [`DType::saved`] has them.
pub fn to_saved(dtype: DType, bytes: &[u8]) -> Vec<u8> {
    let values =
        bytes.chunks_exact(dtype.size()).map(|it| Scalar::decode(dtype, it).parts().0 as f32);
    values.flat_map(f32::to_le_bytes).collect()
}

/// The values of an integer or boolean dtype.
pub(super) fn whole_range(dtype: DType) -> Option<RangeInclusive<i128>> {
    let count = 1_i128 << (8 * dtype.size()).min(64);
    match dtype {
        DType::Bool => Some(0..=1),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Some(0..=count - 1),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(-count / 2..=count / 2 - 1),
        _ => None,
    }
}

/// The dtype of each part of a complex number; any other dtype is its own.
pub(super) fn component(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}

/// `None` where a finite value would become infinite.
fn float_bits(value: f64, dtype: DType) -> Option<u128> {
    let (bits, finite) = match dtype {
        DType::F16 => {
            // The plain `from_f64` rounds differently from one processor to another.
            let half = f16::from_f64_const(value);
            (half.to_bits().into(), half.is_finite())
        }
        DType::Bf16 => {
            let half = bf16::from_f64(value);
            (half.to_bits().into(), half.is_finite())
        }
        // The library saturates. These bounds are where rounding would pass the largest value.
        DType::F8e4m3 if value.is_infinite() => return None,
        DType::F8e4m3 => (F8E4M3::from_f64(value).to_bits().into(), value.abs() <= 464.0),
        DType::F8e5m2 if !value.is_finite() => {
            ((f16::from_f64_const(value).to_bits() >> 8).into(), false)
        }
        DType::F8e5m2 => (F8E5M2::from_f64(value).to_bits().into(), value.abs() < 61440.0),
        DType::F32 => ((value as f32).to_bits().into(), (value as f32).is_finite()),
        _ => (value.to_bits().into(), value.is_finite()),
    };
    (finite == value.is_finite()).then_some(bits)
}

fn holds(dtype: DType) -> String {
    match (dtype, whole_range(dtype)) {
        (DType::Bool, _) => "true, false, 1 or 0".into(),
        (_, Some(range)) => format!("whole numbers from {} to {}", range.start(), range.end()),
        (DType::F16, _) => "real numbers up to ±65504".into(),
        (DType::F8e4m3, _) => "real numbers up to ±448".into(),
        (DType::F8e5m2, _) => "real numbers up to ±57344".into(),
        (DType::F32 | DType::Bf16, _) => "real numbers up to ±3.4e38".into(),
        (DType::C64, _) => "parts up to ±3.4e38".into(),
        _ => "real numbers".into(),
    }
}

/// A value that came from an `f32` prints as it would there: 0.1, not 0.10000000149011612.
fn shortest(value: f64) -> String {
    let single = value as f32;
    if f64::from(single) == value { format!("{single:?}") } else { format!("{value:?}") }
}

#[cfg(test)]
mod tests {
    use super::Scalar::{Bool, Complex, Float, Int};
    use super::*;

    #[test]
    fn values_take_the_bytes_of_their_dtype() {
        let cases: [(Scalar, DType, &[u8]); 8] = [
            (Int(-2), DType::I16, &[0xfe, 0xff]),
            (Int(u64::MAX.into()), DType::U64, &[0xff; 8]),
            (Float(3.0), DType::U8, &[3]),
            (Bool(true), DType::F32, &[0, 0, 0x80, 0x3f]),
            (Int(1), DType::Bool, &[1]),
            (Float(-2.0), DType::F16, &[0, 0xc0]),
            (Float(f64::INFINITY), DType::F16, &[0, 0x7c]),
            (Complex(1.0, -2.0), DType::C64, &[0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0]),
        ];
        for (value, dtype, bytes) in cases {
            assert_eq!(&*value.encode(dtype).unwrap(), bytes, "{value} as {dtype}");
            assert_eq!(Scalar::decode(dtype, bytes).parts(), value.parts());
        }
    }

    #[test]
    fn nothing_wraps_truncates_or_overflows() {
        let cases = [
            (Int(128), DType::I8),
            (Int(-1), DType::U64),
            (Int(2), DType::Bool),
            (Float(0.5), DType::I32),
            (Float(f64::NAN), DType::I32),
            (Float(i64::MAX as f64), DType::I64),
            (Float(1e39), DType::F32),
            (Int(70_000), DType::F16),
            (Complex(1.0, 1.0), DType::F64),
            (Complex(0.0, 1e39), DType::C64),
        ];
        for (value, dtype) in cases {
            assert!(value.encode(dtype).is_err(), "{value} as {dtype}");
        }
        let message = Int(300).encode(DType::U8).unwrap_err().to_string();
        assert_eq!(message, "300 does not fit u8, which holds whole numbers from 0 to 255");
    }

    #[test]
    fn fill_reaches_every_element() {
        for count in [0, 1, 2, 7] {
            let mut bytes = vec![0; 2 * count];
            fill(&mut bytes, &Int(0x0102).encode(DType::U16).unwrap());
            assert_eq!(bytes, [2, 1].repeat(count));
        }
    }
}
