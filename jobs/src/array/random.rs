//! The contents of `random` buffers. Their bytes are a promise: no release may change them.
//!
//! The generator is Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as
//! 1, 2, 3", 2011). Its key is the seed and its counter counts from 0. Each block of four words
//! makes two 64-bit draws, low word first, and each element takes one; a complex one takes two.

use super::scalar::{Scalar, Unfit, component, whole_range};
use crate::dtype::DType;

/// Uniform values in `[low, high)`.
#[derive(Clone, Copy, Debug)]
pub struct Random {
    dtype: DType,
    seed: u64,
    range: Range,
}

#[derive(Clone, Copy, Debug)]
enum Range {
    Whole { low: i128, count: u128 },
    Real { low: f64, high: f64, last: f64 },
}

pub struct Recipe {
    pub seed: u64,
    /// 0 for integers, then f16, bf16, f32 and f64.
    pub kind: u32,
    /// The bytes that one draw fills.
    pub size: u32,
    /// The lowest integer and their count, of which 0 is 2⁶⁴; or the bits of `low`, of the width, and of
    /// the last float.
    pub bounds: [u64; 3],
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadRange {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("`low` and `high` must be finite with `low` below `high`, but they are {0} and {1}")]
    Empty(Scalar, Scalar),
}

impl Random {
    /// Floats default to `[0, 1)`. Integers default to all that the dtype holds, but start at 0 if
    /// only `high` is given.
    pub fn new(
        dtype: DType,
        seed: u64,
        low: Option<Scalar>,
        high: Option<Scalar>,
    ) -> Result<Self, BadRange> {
        let range = match whole_range(dtype) {
            Some(all) => {
                let low = low.unwrap_or(Scalar::Int(if high.is_some() { 0 } else { *all.start() }));
                Range::whole(dtype, low, high.unwrap_or(Scalar::Int(all.end() + 1)))
            }
            None => Range::real(
                component(dtype),
                low.unwrap_or(Scalar::Int(0)),
                high.unwrap_or(Scalar::Int(1)),
            ),
        }?;
        Ok(Self { dtype, seed, range })
    }

    /// For a kernel that makes the same bytes. `None` where it would need more than the usual floats.
    pub fn recipe(&self) -> Option<Recipe> {
        let (part, seed) = (component(self.dtype), self.seed);
        let (kind, bounds) = match (self.range, part) {
            (Range::Whole { low, count }, _) => (0, [low as u64, count as u64, 0]),
            (Range::Real { low, high, .. }, _) if high - low < 1e-15 => return None,
            (Range::Real { low, high, last }, part) => {
                let kind = [DType::F16, DType::Bf16, DType::F32, DType::F64]
                    .iter()
                    .position(|it| *it == part)?;
                (kind as u32 + 1, [low, high - low, last].map(f64::to_bits))
            }
        };
        Some(Recipe { seed, kind, size: part.size() as u32, bounds })
    }

    /// Writes the elements from number `first` on, as many as `bytes` holds.
    pub fn fill(&self, first: u64, bytes: &mut [u8]) {
        let part = component(self.dtype);
        let first = first * (self.dtype.size() / part.size()) as u64;
        let key = [self.seed as u32, (self.seed >> 32) as u32];
        let draws = (first / 2..).flat_map(|block| {
            let [a, b, c, d] =
                philox([block as u32, (block >> 32) as u32, 0, 0], key).map(u64::from);
            [a | b << 32, c | d << 32]
        });
        for (element, draw) in
            bytes.chunks_exact_mut(part.size()).zip(draws.skip(first as usize % 2))
        {
            let value = self.range.pick(draw).encode(part);
            element.copy_from_slice(&value.expect("both ends of the range fit the dtype"));
        }
    }
}

impl Range {
    fn whole(dtype: DType, low: Scalar, high: Scalar) -> Result<Self, BadRange> {
        // `high` itself may be one too many for the dtype.
        let last = high.whole().map_or(high, |high| Scalar::Int(high.saturating_sub(1)));
        low.encode(dtype)?;
        match (low.whole(), last.whole()) {
            (Some(first), Some(end)) if first <= end => {
                last.encode(dtype)?;
                Ok(Self::Whole { low: first, count: first.abs_diff(end) + 1 })
            }
            _ => {
                Err(high.encode(dtype).map_or_else(BadRange::from, |_| BadRange::Empty(low, high)))
            }
        }
    }

    fn real(dtype: DType, low: Scalar, high: Scalar) -> Result<Self, BadRange> {
        let empty = BadRange::Empty(low, high);
        let (low, high) = (low.round_to(dtype)?.parts().0, high.round_to(dtype)?.parts().0);
        if !(low < high && (high - low).is_finite()) {
            return Err(empty);
        }
        Ok(Self::Real { low, high, last: next_down(high, dtype) })
    }

    fn pick(self, draw: u64) -> Scalar {
        match self {
            Self::Whole { low, count } => {
                Scalar::Int(low + ((u128::from(draw) * count) >> 64) as i128)
            }
            Self::Real { low, high, last } => {
                let unit = (draw >> 11) as f64 / (1_u64 << 53) as f64;
                // Rounding to the dtype must not reach `high`.
                Scalar::Float((low + unit * (high - low)).min(last))
            }
        }
    }
}

/// The greatest value of `dtype` below `value`.
fn next_down(value: f64, dtype: DType) -> f64 {
    let mut bits = [0; 8];
    bits[..dtype.size()]
        .copy_from_slice(&Scalar::Float(value).encode(dtype).expect("a value of the dtype"));
    let (bits, sign) = (u64::from_le_bytes(bits), 1 << (8 * dtype.size() - 1));
    let below = if value > 0.0 { bits - 1 } else { (bits | sign) + 1 };
    Scalar::decode(dtype, &below.to_le_bytes()).parts().0
}

fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let first = 0xd251_1f53 * u64::from(counter[0]);
        let second = 0xcd9e_8d57 * u64::from(counter[2]);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

#[cfg(test)]
mod tests {
    use super::Scalar::{Float, Int};
    use super::*;

    fn draw(dtype: DType, low: Option<Scalar>, high: Option<Scalar>, count: usize) -> Vec<Scalar> {
        let mut bytes = vec![0; count * dtype.size()];
        Random::new(dtype, 0, low, high).unwrap().fill(0, &mut bytes);
        bytes.chunks(dtype.size()).map(|element| Scalar::decode(dtype, element)).collect()
    }

    /// The known answers that come with Random123.
    #[test]
    fn philox_gives_the_published_vectors() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        assert_eq!(philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
        assert_eq!(
            philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
        );
    }

    #[test]
    fn values_follow_from_the_first_published_vector() {
        let draws = [0xe169c58d_6627e8d5_u64, 0x9b00dbd8_bc57ac4c];
        assert_eq!(draw(DType::U64, None, None, 2), draws.map(|draw| Int(draw.into())));
        assert_eq!(draw(DType::U8, None, None, 2), [Int(0xe1), Int(0x9b)]);
        assert_eq!(draw(DType::I32, None, Some(Int(100)), 2), [Int(88), Int(60)]);
        let [real, imaginary] = draws.map(|draw| f64::from(draw as f32) / 2_f64.powi(64));
        assert_eq!(draw(DType::F32, None, None, 2), [Float(real), Float(imaginary)]);
        assert_eq!(draw(DType::C64, None, None, 1), [Scalar::Complex(real, imaginary)]);
    }

    #[test]
    fn any_stretch_can_be_made_alone() {
        for dtype in [DType::U8, DType::F32, DType::C64] {
            let random = Random::new(dtype, 7, None, None).unwrap();
            let mut whole = vec![0; 9 * dtype.size()];
            random.fill(0, &mut whole);
            for first in [3, 4] {
                let mut rest = vec![0; (9 - first) * dtype.size()];
                random.fill(first as u64, &mut rest);
                assert_eq!(rest, whole[first * dtype.size()..]);
            }
        }
    }

    #[test]
    fn low_is_reached_and_high_is_not() {
        let cases = [
            (DType::I8, 125.0, 128.0, 127.0),
            (DType::F16, 1020.0, 1024.0, 1023.5),
            (DType::F16, -1028.0, -1024.0, -1025.0),
            (DType::F32, 16_777_212.0, 16_777_216.0, 16_777_215.0),
        ];
        for (dtype, low, high, last) in cases {
            let values = draw(dtype, Some(Float(low)), Some(Float(high)), 500);
            let reals = || values.iter().map(|value| value.parts().0);
            assert_eq!(reals().reduce(f64::min), Some(low), "{dtype}");
            assert_eq!(reals().reduce(f64::max), Some(last), "{dtype}");
        }
    }

    #[test]
    fn unusable_ranges_are_refused() {
        let cases = [
            (DType::U8, Int(0), Int(257)),
            (DType::U8, Int(-1), Int(5)),
            (DType::I32, Int(5), Int(5)),
            (DType::I32, Int(0), Float(2.5)),
            (DType::F32, Float(1.0), Float(1.0 + 1e-12)),
            (DType::F32, Float(0.0), Float(f64::INFINITY)),
            (DType::F64, Float(f64::NAN), Float(1.0)),
        ];
        for (dtype, low, high) in cases {
            assert!(Random::new(dtype, 1, Some(low), Some(high)).is_err(), "{low}..{high}");
        }
    }
}
