//! The check behind `expect`: NumPy's `allclose` rule, with a report of what differs.

use super::scalar::{Scalar, whole_range};
use super::unravel;
use crate::dtype::{DType, Layout, Member};

/// An element passes if `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// Compares a buffer with what is expected of it, piece by piece.
#[derive(Debug)]
pub struct Comparison<'a> {
    layout: &'a Layout,
    want_dtype: DType,
    tolerance: Tolerance,
    seen: u64,
    differing: u64,
    worst: Option<Difference>,
}

#[derive(Clone, Copy, Debug)]
struct Difference {
    excess: f64,
    position: u64,
    got: Scalar,
    want: Scalar,
}

/// The worst element is the one farthest beyond its tolerance; of equals, the first.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{differing} of {elements} elements differ; the worst is at {index:?}: \
     got {got}, expected {want}"
)]
pub struct Mismatch {
    differing: u64,
    elements: u64,
    index: Vec<u64>,
    got: Scalar,
    want: Scalar,
}

impl<'a> Comparison<'a> {
    /// `layout` is the buffer's. The expected values may have another dtype, but not other fields.
    pub fn new(layout: &'a Layout, want_dtype: DType, tolerance: Tolerance) -> Self {
        Self { layout, want_dtype, tolerance, seen: 0, differing: 0, worst: None }
    }

    /// Takes the next elements of both sides, equally many of each.
    pub fn feed(&mut self, got: &[u8], want: &[u8]) {
        let Some(fields) = &self.layout.fields else {
            return self.feed_numbers(self.layout.dtype, self.want_dtype, got, want);
        };
        for (got, want) in got.chunks_exact(fields.bytes).zip(want.chunks_exact(fields.bytes)) {
            let (position, differing) = (self.seen, self.differing);
            for &Member { offset, dtype } in &fields.members {
                self.seen = position;
                self.feed_numbers(
                    dtype,
                    dtype,
                    &got[offset..][..dtype.size()],
                    &want[offset..][..dtype.size()],
                );
            }
            self.differing = self.differing.min(differing + 1);
        }
    }

    fn feed_numbers(&mut self, dtype: DType, want_dtype: DType, got: &[u8], want: &[u8]) {
        let (got_values, want_values) = (values(dtype, got), values(want_dtype, want));
        assert_eq!(got_values.len(), want_values.len(), "the sides must advance together");
        let positions = self.seen..;
        self.seen += got_values.len() as u64;
        if dtype == want_dtype && got == want {
            return;
        }
        // An answer saved as f64 is met exactly by the nearest f32.
        let rounds = dtype != want_dtype && whole_range(dtype).is_none();
        for ((got, want), position) in got_values.zip(want_values).zip(positions) {
            let want = if rounds { want.round_to(dtype).unwrap_or(want) } else { want };
            let Some(excess) = self.tolerance.excess(got, want) else { continue };
            self.differing += 1;
            if self.worst.is_none_or(|worst| excess > worst.excess) {
                self.worst = Some(Difference { excess, position, got, want });
            }
        }
    }

    pub fn finish(self) -> Result<(), Box<Mismatch>> {
        let Some(Difference { position, got, want, .. }) = self.worst else { return Ok(()) };
        let index = unravel(position, &self.layout.shape);
        Err(Box::new(Mismatch { differing: self.differing, elements: self.seen, index, got, want }))
    }
}

impl Tolerance {
    /// Whether zeros would pass for these expected values, so that an idle kernel goes unnoticed.
    pub fn passes_zeros(self, dtype: DType, want: &[u8]) -> bool {
        values(dtype, want).all(|want| self.excess(Scalar::Int(0), want).is_none())
    }

    /// How far `got` lies beyond the tolerance, if it does.
    fn excess(self, got: Scalar, want: Scalar) -> Option<f64> {
        let ((a, b), (c, d)) = (got.parts(), want.parts());
        let distance = match (got, want) {
            // As floats, neighbouring 64-bit integers would be equal.
            (Scalar::Int(got), Scalar::Int(want)) => got.abs_diff(want) as f64,
            _ if [a, b, c, d].iter().all(|part| part.is_finite()) => (a - c).hypot(b - d),
            _ => {
                let both_nan = (a.is_nan() || b.is_nan()) && (c.is_nan() || d.is_nan());
                return (!both_nan && (a, b) != (c, d)).then_some(f64::INFINITY);
            }
        };
        let allowed = self.atol + self.rtol * c.hypot(d);
        (distance > allowed).then_some(distance - allowed)
    }
}

fn values(dtype: DType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Scalar> {
    bytes.chunks_exact(dtype.size()).map(move |element| Scalar::decode(dtype, element))
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;

    use super::*;

    fn passes(got: f32, want: f64, rtol: f64, atol: f64) -> bool {
        let layout = Layout::new(DType::F32, vec![]);
        let mut comparison = Comparison::new(&layout, DType::F64, Tolerance { rtol, atol });
        comparison.feed(&got.to_le_bytes(), &want.to_le_bytes());
        comparison.finish().is_ok()
    }

    #[test]
    fn tolerance_is_relative_to_the_expected_value() {
        assert!(passes(1.0, 2.0, 0.5, 0.0));
        assert!(!passes(2.0, 1.0, 0.5, 0.0));
        assert!(passes(2.0, 1.0, 0.5, 0.5));
        assert!(passes(0.1, 0.1, 0.0, 0.0));
        assert!(!passes(0.1_f32.next_up(), 0.1, 0.0, 0.0));
    }

    #[test]
    fn nan_and_infinity_match_only_themselves() {
        assert!(passes(f32::NAN, f64::NAN, 0.0, 0.0));
        assert!(passes(f32::INFINITY, f64::INFINITY, 0.0, 0.0));
        assert!(!passes(f32::NAN, 1.0, 9.0, 9.0));
        assert!(!passes(1.0, f64::NAN, 9.0, 9.0));
        assert!(!passes(1.0, f64::INFINITY, 9.0, 9.0));
        assert!(!passes(f32::NEG_INFINITY, f64::INFINITY, 9.0, 9.0));
    }

    #[test]
    fn large_integers_are_compared_exactly() {
        let layout = Layout::new(DType::U64, vec![1]);
        let mut comparison = Comparison::new(&layout, DType::U64, Tolerance::default());
        comparison.feed(&(u64::MAX - 1).to_le_bytes(), &u64::MAX.to_le_bytes());
        assert!(comparison.finish().is_err());
    }

    #[test]
    fn a_mismatch_counts_and_names_the_worst_across_pieces() {
        let layout = Layout::new(DType::F32, vec![3, 2]);
        let mut comparison = Comparison::new(&layout, DType::F32, Tolerance::default());
        let rows: [([f32; 2], [f32; 2]); 3] =
            [([0.0, 1.5], [0.0, 1.0]), ([2.0, 3.0], [2.0, 3.0]), ([9.1, 5.0], [4.0, 5.0])];
        for (got, want) in rows {
            comparison.feed(cast_slice(&got), cast_slice(&want));
        }
        assert_eq!(
            comparison.finish().unwrap_err().to_string(),
            "2 of 6 elements differ; the worst is at [2, 0]: got 9.1, expected 4.0"
        );
    }

    #[test]
    fn zeros_pass_only_a_loose_check() {
        let want = cast_slice(&[0.0, 1e-9_f64]);
        assert!(Tolerance { rtol: 0.0, atol: 1e-6 }.passes_zeros(DType::F64, want));
        assert!(Tolerance { rtol: 1.0, atol: 0.0 }.passes_zeros(DType::F64, want));
        assert!(!Tolerance { rtol: 1e-3, atol: 0.0 }.passes_zeros(DType::F64, want));
    }
}
