//! The check behind `expect`: NumPy's `allclose` rule, with a report of what differs.

use std::collections::BTreeSet;

use super::scalar::{Scalar, component, whole_range};
use super::unravel;
use crate::dtype::{DType, Layout, Member};

/// An element passes if `|got - want| <= atol + rtol * |want|`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
    /// A zero fails in place of a value of this size or more, whatever `atol` allows.
    pub least_missed: Option<f64>,
}

/// Compares a buffer with what is expected of it, piece by piece.
#[derive(Debug)]
pub struct Comparison<'a> {
    layout: &'a Layout,
    want_dtype: DType,
    tolerances: Vec<Tolerance>,
    seen: u64,
    differing: u64,
    worst: Option<Difference>,
    /// The largest distance, and the largest as a part of its expected value.
    largest: (f64, f64),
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
     got {got}, expected {want}{remedy}"
)]
pub struct Mismatch {
    differing: u64,
    elements: u64,
    index: Vec<u64>,
    got: Scalar,
    want: Scalar,
    remedy: String,
}

impl<'a> Comparison<'a> {
    /// `layout` is the buffer's. The expected values may have another dtype, but not other fields.
    /// There is one tolerance for all, or one for each member of a struct.
    pub fn new(layout: &'a Layout, want_dtype: DType, tolerances: Vec<Tolerance>) -> Self {
        Self {
            layout,
            want_dtype,
            tolerances,
            seen: 0,
            differing: 0,
            worst: None,
            largest: (0.0, 0.0),
        }
    }

    /// Takes the next elements of both sides, equally many of each.
    pub fn feed(&mut self, got: &[u8], want: &[u8]) {
        let Some(fields) = &self.layout.fields else {
            return self.feed_numbers(
                [self.layout.dtype, self.want_dtype],
                self.tolerances[0],
                got,
                want,
            );
        };
        for (got, want) in got.chunks_exact(fields.bytes).zip(want.chunks_exact(fields.bytes)) {
            let (position, differing) = (self.seen, self.differing);
            for (at, &Member { offset, dtype }) in fields.members.iter().enumerate() {
                self.seen = position;
                self.feed_numbers(
                    [dtype; 2],
                    self.tolerances[at % self.tolerances.len()],
                    &got[offset..][..dtype.size()],
                    &want[offset..][..dtype.size()],
                );
            }
            self.differing = self.differing.min(differing + 1);
        }
    }

    fn feed_numbers(
        &mut self,
        [dtype, want_dtype]: [DType; 2],
        tolerance: Tolerance,
        got: &[u8],
        want: &[u8],
    ) {
        let (got_values, want_values) = (values(dtype, got), values(want_dtype, want));
        assert_eq!(got_values.len(), want_values.len(), "the sides must advance together");
        let positions = self.seen..;
        self.seen += got_values.len() as u64;
        if dtype == want_dtype && got == want {
            return;
        }
        if (dtype, want_dtype) == (DType::F32, DType::F32)
            && self.passes_as_f32(tolerance, got, want)
        {
            return;
        }
        // An answer saved as f64 is met exactly by the nearest f32.
        let rounds = dtype != want_dtype && whole_range(dtype).is_none();
        for ((got, want), position) in got_values.zip(want_values).zip(positions) {
            let want = if rounds { want.round_to(dtype).unwrap_or(want) } else { want };
            let (distance, size) = (distance(got, want), size(want));
            self.largest = (self.largest.0.max(distance), self.largest.1.max(distance / size));
            let is_zero = got.parts() == (0.0, 0.0);
            let Some(excess) = tolerance.excess(distance, size, is_zero) else { continue };
            self.differing += 1;
            if self.worst.is_none_or(|worst| excess > worst.excess) {
                self.worst = Some(Difference { excess, position, got, want });
            }
        }
    }

    /// The common case, in a loop that is many times as fast.
    fn passes_as_f32(&mut self, tolerance: Tolerance, got: &[u8], want: &[u8]) -> bool {
        let (mut passes, mut largest) = (true, self.largest);
        for (got, want) in got.as_chunks().0.iter().zip(want.as_chunks().0) {
            let (got, want) =
                (f64::from(f32::from_le_bytes(*got)), f64::from(f32::from_le_bytes(*want)));
            let distance = (got - want).abs();
            passes &=
                !distance.is_nan() && tolerance.excess(distance, want.abs(), got == 0.0).is_none();
            if distance > largest.0 || distance > largest.1 * want.abs() {
                largest = (largest.0.max(distance), largest.1.max(distance / want.abs()));
            }
        }
        if passes {
            self.largest = largest;
        }
        passes
    }

    pub fn largest_error(&self) -> f64 {
        self.largest.0
    }

    pub fn finish(self) -> Result<(), Box<Mismatch>> {
        let Some(Difference { position, got, want, .. }) = self.worst else { return Ok(()) };
        let index = unravel(position, &self.layout.shape);
        let remedy = match self.largest {
            (f64::INFINITY, _) => String::new(),
            (atol, 1.0..) => format!("; `atol = {}` would pass", round_up(atol)),
            (atol, rtol) => {
                format!("; `atol = {}` or `rtol = {}` would pass", round_up(atol), round_up(rtol))
            }
        };
        let (differing, elements) = (self.differing, self.seen);
        Err(Box::new(Mismatch { differing, elements, index, got, want, remedy }))
    }
}

impl Tolerance {
    /// Allows for another order of sums, and a last bit of a narrow float. The absolute part is for
    /// elements in which terms cancel, and is far below the typical one.
    pub fn usual(dtype: DType, scale: &Scale) -> Self {
        // Kernels may flush to zero what is under the least normal value.
        let (rtol, of_scale, least_normal_power) = match component(dtype) {
            DType::F64 => (1e-11, 1e-11, -1022),
            DType::F32 => (1e-4, 1e-4, -126),
            DType::F16 => (2e-3, 2e-3, -14),
            DType::Bf16 => (1.0 / 128.0, 1e-3, -126),
            DType::F8e4m3 => (0.125, 1e-2, -6),
            DType::F8e5m2 => (0.25, 1e-2, -14),
            _ => (0.0, 0.0, 0),
        };
        let atol = of_scale * scale.typical();
        let least_missed = scale.reaches_below(atol).then(|| 2_f64.powi(least_normal_power));
        Self { rtol, atol, least_missed }
    }

    /// Whether zeros would pass for these expected values, so that an idle kernel goes unnoticed.
    pub fn passes_zeros(self, dtype: DType, want: &[u8]) -> bool {
        values(dtype, want)
            .all(|want| self.excess(distance(Scalar::Int(0), want), size(want), true).is_none())
    }

    /// `None` if an element passes. Otherwise, how far its distance from a value of this size lies
    /// beyond the tolerance.
    fn excess(self, distance: f64, size: f64, is_zero: bool) -> Option<f64> {
        let allowed = self.atol + self.rtol * size;
        let is_missed = is_zero && self.least_missed.is_some_and(|least| size >= least);
        (distance > allowed || distance == f64::INFINITY || is_missed)
            .then(|| (distance - allowed.min(f64::MAX)).max(0.0))
    }
}

/// How large some values are: a sample of their sizes, as bits. Each counts once, so that a mask of
/// -1e9 doesn't pass for the usual size.
#[derive(Clone, Debug, Default)]
pub struct Scale {
    sizes: BTreeSet<u64>,
    has_negatives: bool,
}

impl Scale {
    /// Takes one member of each element.
    pub fn feed(&mut self, Member { offset, dtype }: Member, element_bytes: usize, bytes: &[u8]) {
        // The step is odd, so that it doesn't keep to one column.
        let step = (bytes.len() / element_bytes / 512) | 1;
        let sample = bytes.chunks_exact(element_bytes).step_by(step);
        for value in sample.map(|it| Scalar::decode(dtype, &it[offset..][..dtype.size()])) {
            self.sizes.extend(Some(size(value)).filter(|size| *size > 0.0).map(f64::to_bits));
            self.has_negatives |= value.parts().0 < 0.0;
        }
    }

    /// The median. A mean would let one huge value excuse errors in all the others.
    fn typical(&self) -> f64 {
        let middle = self.sizes.iter().nth(self.sizes.len().saturating_sub(1) / 2);
        middle.map_or(0.0, |bits| f64::from_bits(*bits))
    }

    /// Whether values under this size are meant, as in a softmax. Terms that cancel leave few, or both signs.
    fn reaches_below(&self, size: f64) -> bool {
        !self.has_negatives && self.sizes.range(..size.to_bits()).count() * 32 > self.sizes.len()
    }
}

/// NaN matches only NaN, and an infinity only itself.
fn distance(got: Scalar, want: Scalar) -> f64 {
    let ((a, b), (c, d)) = (got.parts(), want.parts());
    match (got, want) {
        // As floats, neighbouring 64-bit integers would be equal.
        (Scalar::Int(got), Scalar::Int(want)) => got.abs_diff(want) as f64,
        _ if [a, b, c, d].iter().all(|part| part.is_finite()) => (a - c).hypot(b - d),
        _ if (a, b) == (c, d) || ((a.is_nan() || b.is_nan()) && (c.is_nan() || d.is_nan())) => 0.0,
        _ => f64::INFINITY,
    }
}

/// It is 0 for what is not finite.
fn size(value: Scalar) -> f64 {
    let (real, imaginary) = value.parts();
    Some(real.hypot(imaginary)).filter(|size| size.is_finite()).unwrap_or(0.0)
}

/// To two digits.
fn round_up(value: f64) -> String {
    let digit = 10_f64.powf(value.log10().floor() - 1.0);
    format!("{:.1e}", (value / digit * (1.0 + 1e-9)).ceil() * digit)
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
        let mut comparison = Comparison::new(
            &layout,
            DType::F64,
            vec![Tolerance { rtol, atol, least_missed: None }],
        );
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
        let mut comparison = Comparison::new(&layout, DType::U64, vec![Tolerance::default()]);
        comparison.feed(&(u64::MAX - 1).to_le_bytes(), &u64::MAX.to_le_bytes());
        assert!(comparison.finish().is_err());
    }

    #[test]
    fn a_mismatch_counts_and_names_the_worst_across_pieces() {
        let layout = Layout::new(DType::F32, vec![3, 2]);
        let mut comparison = Comparison::new(&layout, DType::F32, vec![Tolerance::default()]);
        let rows: [([f32; 2], [f32; 2]); 3] =
            [([0.0, 1.5], [0.0, 1.0]), ([2.0, 3.0], [2.0, 3.0]), ([9.1, 5.0], [4.0, 5.0])];
        for (got, want) in rows {
            comparison.feed(cast_slice(&got), cast_slice(&want));
        }
        assert_eq!(
            comparison.finish().unwrap_err().to_string(),
            "2 of 6 elements differ; the worst is at [2, 0]: got 9.1, expected 4.0; `atol = 5.2e0` would pass"
        );
    }

    #[test]
    fn zeros_pass_only_a_loose_check() {
        let want = cast_slice(&[0.0, 1e-9_f64]);
        assert!(
            Tolerance { rtol: 0.0, atol: 1e-6, least_missed: None }.passes_zeros(DType::F64, want)
        );
        assert!(
            Tolerance { rtol: 1.0, atol: 0.0, least_missed: None }.passes_zeros(DType::F64, want)
        );
        assert!(
            !Tolerance { rtol: 1e-3, atol: 0.0, least_missed: None }.passes_zeros(DType::F64, want)
        );
        let minds_zeros = Tolerance { rtol: 0.0, atol: 1e-6, least_missed: Some(1e-30) };
        assert!(!minds_zeros.passes_zeros(DType::F64, want));
    }

    #[test]
    fn a_mask_does_not_loosen_the_usual_tolerance() {
        let want = Vec::from_iter(
            (0..400_u16).map(|it| if it % 4 > 0 { -1e9 } else { f32::from(it) / 200.0 }),
        );
        let mut scale = Scale::default();
        scale.feed(Member { offset: 0, dtype: DType::F32 }, 4, cast_slice(&want));
        assert_eq!(Tolerance::usual(DType::F32, &scale).atol, 1e-4);
    }

    #[test]
    fn a_tiny_element_may_be_zero_only_where_terms_cancel() {
        let passes_without_the_first = |want: &[f32]| {
            let (layout, mut scale) = (Layout::new(DType::F32, vec![300]), Scale::default());
            scale.feed(Member { offset: 0, dtype: DType::F32 }, 4, cast_slice(want));
            let tolerances = vec![Tolerance::usual(DType::F32, &scale)];
            let mut comparison = Comparison::new(&layout, DType::F32, tolerances);
            comparison.feed(cast_slice(&[&[0.0], &want[1..]].concat()), cast_slice(want));
            comparison.finish().is_ok()
        };
        let values = |of: fn(f32) -> f32| Vec::from_iter((0..300_u16).map(|it| of(it.into())));
        assert!(!passes_without_the_first(&values(|x| (x / 10.0 - 30.0).exp())));
        assert!(passes_without_the_first(&values(|x| (x / 3.0 - 100.0).exp())));
        assert!(passes_without_the_first(&values(|x| x + 1e-6)));
        assert!(passes_without_the_first(&values(|x| if x < 99.0 { x.cos() * 1e-7 } else { x })));
    }

    #[test]
    fn each_member_of_a_struct_has_its_own_tolerance() {
        let members =
            vec![Member { offset: 0, dtype: DType::F32 }, Member { offset: 4, dtype: DType::F32 }];
        let fields = crate::dtype::Fields { descr: String::new(), bytes: 8, members };
        let layout = Layout { fields: Some(fields.into()), ..Layout::new(DType::U8, vec![1]) };
        let passes = |got: [f32; 2]| {
            let tolerances =
                vec![Tolerance { rtol: 0.1, atol: 0.0, least_missed: None }, Tolerance::default()];
            let mut comparison = Comparison::new(&layout, DType::U8, tolerances);
            comparison.feed(cast_slice(&got), cast_slice(&[1.0_f32; 2]));
            comparison.finish().is_ok()
        };
        assert!(passes([1.05, 1.0]) && !passes([1.0, 1.05]));
    }
}
