//! How a kernel's type lies in memory, and whether a value or a buffer lies the same way.

use std::fmt;

use kernq_jobs::device::Backend;
use kernq_jobs::dtype::{DType, Fields, Layout, Member};
use kernq_jobs::plan::ValueKind;
use serde::{Deserialize, Serialize};

/// A message lists at most this many runs of members.
const LISTED_RUNS: usize = 12;

/// A type, down to its numbers. Nesting, arrays and vectors leave no trace but their offsets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub bytes: usize,
    /// By rising offset. A pointer or an enum is an integer.
    pub members: Vec<Member>,
    /// It holds more than `members`, such as a union, so what lies between them may not be padding.
    pub is_partial: bool,
    /// It is a scalar or a vector of the language's own, with this many lanes.
    pub builtin: Option<(DType, usize)>,
    /// Its 16-bit integers may be the bits of halves, as in a library's class for those.
    pub may_wrap_halves: bool,
}

impl Shape {
    pub fn builtin((dtype, lanes): (DType, usize), backend: Backend) -> Self {
        let room = if backend.dialect().pads_vectors { lanes.next_power_of_two() } else { lanes };
        let (bytes, members) = (room * dtype.size(), row(dtype, lanes));
        Self { bytes, members, builtin: Some((dtype, lanes)), ..Self::default() }
    }

    /// On a mismatch, says how to mend it.
    pub fn accepts_value(&self, kind: &ValueKind, bytes: &[u8]) -> Result<(), String> {
        let given = match (kind, self.builtin) {
            (ValueKind::Struct(members), _) => members.iter().flat_map(real_members).collect(),
            (&ValueKind::Scalar(dtype), None) => row(dtype, 1),
            (&ValueKind::Vector(dtype, count), None) => row(dtype, count),
            (&ValueKind::Scalar(dtype), Some(_)) => return self.accepts_lanes(dtype, 1, bytes),
            (&ValueKind::Vector(dtype, count), Some(_)) => {
                return self.accepts_lanes(dtype, count, bytes);
            }
        };
        let is_given = |wanted: &Member| {
            let at = given.binary_search_by_key(&wanted.offset, |member| member.offset);
            let top = bytes.get(wanted.offset + wanted.dtype.size() - 1);
            let keeps_value =
                |dtype: DType| dtype == wanted.dtype || dtype.is_real() || top < Some(&0x80);
            at.is_ok_and(|at| {
                self.takes(given[at].dtype, wanted.dtype) && keeps_value(given[at].dtype)
            })
        };
        if bytes.len() == self.bytes && self.members.iter().all(is_given) {
            return Ok(());
        }
        let given = Self { bytes: bytes.len(), members: given, ..Self::default() };
        Err(format!("the parameter has {self}, and the argument {given}; {}", self.remedy()))
    }

    fn accepts_lanes(&self, dtype: DType, count: usize, bytes: &[u8]) -> Result<(), String> {
        let (part, parts) = real_parts(dtype);
        let fits = |(wanted, lanes): (DType, usize)| {
            // A vector of three is the same as one of four wherever it is padded to that size.
            let padded = matches!(lanes, 3 | 4) && count >= 3;
            // Signed and unsigned agree on a value whose top bit is clear.
            let keeps_value = part == wanted
                || part.is_real()
                || bytes.chunks(part.size()).all(|lane| lane.last().is_some_and(|top| *top < 0x80));
            self.takes(part, wanted) && (count * parts == lanes || padded) && keeps_value
        };
        if bytes.len() == self.bytes && self.builtin.is_some_and(fits) {
            return Ok(());
        }
        Err(self.remedy())
    }

    /// How to write a value of this shape.
    pub fn remedy(&self) -> String {
        match (self.builtin, &self.members[..]) {
            (_, [only]) if only.dtype.size() == self.bytes => {
                format!("pass `{{ {} = … }}`", only.dtype)
            }
            (Some((dtype, lanes)), _) => format!("pass `{{ {dtype} = […] }}` with {lanes} values"),
            (None, _) => {
                "pass `{ struct = […] }` with the same members, where a list stands for a \
                 vector, and `{ array = … }` for an array"
                    .into()
            }
        }
    }

    /// Whether a buffer is an array of this shape. Nothing but kernels sees a `scratch` one.
    pub fn accepts_elements(&self, layout: &Layout, scratch: bool) -> Result<(), String> {
        if let Some(fields) = &layout.fields {
            return self.accepts_fields(fields);
        }
        let Some(first) = self.members.first().map(|member| member.dtype) else { return Ok(()) };
        let dtype = real_parts(layout.dtype).0;
        let is_mixed = self.members.iter().any(|member| !same_elements(member.dtype, first));
        let remedy = match () {
            // No dtype describes such records, so they come as bytes.
            () if is_mixed && !scratch && !matches!(dtype, DType::U8 | DType::I8) => {
                format!(
                    "each element has {self}, so give the records as a structured `.npy` file, or as bytes of `u8`"
                )
            }
            () if !is_mixed && !self.takes(dtype, first) => {
                format!("give the buffer `dtype = \"{first}\"` to convert its values")
            }
            () if !self.divides(layout, scratch) => format!(
                "each element has {self}, which {layout} is not an array of; give the buffer room \
                 for whole elements and their padding"
            ),
            () => return Ok(()),
        };
        Err(format!("{remedy}, or pass it with `cast = true` to use its bytes as they are"))
    }

    fn accepts_fields(&self, fields: &Fields) -> Result<(), String> {
        let members = Vec::from_iter(fields.members.iter().flat_map(real_members));
        let is_given = |wanted: &Member| {
            let at = members.binary_search_by_key(&wanted.offset, |member| member.offset);
            at.is_ok_and(|at| self.takes(members[at].dtype, wanted.dtype))
        };
        if fields.bytes == self.bytes && self.members.iter().all(is_given) {
            return Ok(());
        }
        let given = Self { bytes: fields.bytes, members, ..Self::default() };
        Err(format!(
            "each element has {self}, and the file's have {given}; give NumPy's dtype the same fields, \
         with `align=True` for C's padding, or pass the buffer with `cast = true`"
        ))
    }

    /// An array of any length may be read as vectors, but it must have left room for their padding.
    fn divides(&self, layout: &Layout, scratch: bool) -> bool {
        let packed: u64 = self.members.iter().map(|member| member.dtype.size() as u64).sum();
        let (total, is_padded) = (layout.bytes(), !self.is_partial && packed < self.bytes as u64);
        let row = match layout.shape[..] {
            [_, .., last] => last.saturating_mul(layout.dtype.size() as u64),
            _ => 0,
        };
        match () {
            () if is_padded && self.builtin.is_some() && total == packed => true,
            () if is_padded && row == packed => false,
            // Rows of four floats are no records of three, even if the totals agree.
            () if self.builtin.is_none() && !scratch && !nests(row, self.bytes as u64) => false,
            () if total.is_multiple_of(self.bytes as u64) => true,
            () if is_padded && total.is_multiple_of(packed) => false,
            () => self.builtin.is_some() || scratch,
        }
    }

    fn takes(&self, given: DType, wanted: DType) -> bool {
        same_elements(given, wanted)
            || (self.may_wrap_halves && given == DType::F16 && wanted.size() == 2)
// OpenCL has no types for the narrow floats, so kernels take their bits.
|| (given.saved() != given && !wanted.is_real() && given.size() == wanted.size())
    }
}

/// As in `32 bytes (3 f32 at 0, i32 at 16)`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let adjoin =
            |a: &Member, b: &Member| a.dtype == b.dtype && a.offset + a.dtype.size() == b.offset;
        let describe = |run: &[Member]| match run.len() {
            1 => format!("{} at {}", run[0].dtype, run[0].offset),
            count => format!("{count} {} at {}", run[0].dtype, run[0].offset),
        };
        let mut runs = self.members.chunk_by(adjoin).map(describe);
        let mut listed: Vec<_> = runs.by_ref().take(LISTED_RUNS).collect();
        listed.extend((runs.next().is_some() || self.is_partial).then(|| "…".into()));
        write!(f, "{} bytes ({})", self.bytes, listed.join(", "))
    }
}

/// The members of `count` elements that lie side by side.
fn row(dtype: DType, count: usize) -> Vec<Member> {
    let (dtype, parts) = real_parts(dtype);
    (0..count * parts).map(|lane| Member { offset: lane * dtype.size(), dtype }).collect()
}

fn real_members(member: &Member) -> impl Iterator<Item = Member> {
    let (dtype, parts) = real_parts(member.dtype);
    (0..parts).map(move |part| Member { offset: member.offset + part * dtype.size(), dtype })
}

/// A complex number is a pair of reals.
fn real_parts(dtype: DType) -> (DType, usize) {
    match dtype {
        DType::C64 => (DType::F32, 2),
        DType::C128 => (DType::F64, 2),
        _ => (dtype, 1),
    }
}

/// Integers of one width are interchangeable, as they are in C.
fn same_elements(given: DType, wanted: DType) -> bool {
    given == wanted || (given.size() == wanted.size() && !given.is_real() && !wanted.is_real())
}

/// The signed integer, or the real, of this size.
pub fn number(bytes: usize, real: bool) -> Option<DType> {
    use DType::*;
    [I8, I16, I32, I64, F16, F32, F64]
        .into_iter()
        .find(|it| it.size() == bytes && it.is_real() == real)
}

/// Whether either size is a whole number of the other.
fn nests(one: u64, other: u64) -> bool {
    one.is_multiple_of(other) || other.is_multiple_of(one)
}

#[cfg(test)]
mod tests {
    use DType::*;

    use super::*;

    fn vector(dtype: DType, lanes: usize) -> Shape {
        Shape::builtin((dtype, lanes), Backend::Opencl)
    }

    fn members(members: &[(usize, DType)]) -> Vec<Member> {
        members.iter().map(|&(offset, dtype)| Member { offset, dtype }).collect()
    }

    fn record(bytes: usize, parts: &[(usize, DType)]) -> Shape {
        Shape { bytes, members: members(parts), ..Shape::default() }
    }

    #[test]
    fn buffers_must_hold_what_the_pointer_points_to() {
        let (point, mixed) =
            (record(12, &[(0, F32), (4, F32), (8, F32)]), record(8, &[(0, U8), (4, F32)]));
        let cases: [(&Shape, DType, &[u64], bool); 19] = [
            (&vector(F32, 1), F32, &[5], true),
            (&vector(F32, 4), F32, &[5], true),
            (&vector(F32, 2), C64, &[5], true),
            (&vector(U32, 1), I32, &[5], true),
            (&vector(U8, 1), Bool, &[5], true),
            (&vector(F32, 3), F32, &[3, 4], true),
            (&vector(F32, 3), F32, &[3], true),
            (&point, F32, &[5, 3], true),
            (&mixed, U8, &[5, 8], true),
            (&vector(F32, 1), F64, &[5], false),
            (&vector(F32, 1), I32, &[5], false),
            (&vector(F64, 1), C64, &[5], false),
            (&vector(I32, 1), I64, &[5], false),
            (&vector(F32, 3), F32, &[4, 3], false),
            (&vector(F32, 3), F32, &[9], false),
            (&point, F32, &[5, 4], false),
            (&point, U8, &[5, 12], false),
            (&mixed, U8, &[8, 5], false),
            (&mixed, F32, &[5, 2], false),
        ];
        for (shape, dtype, sides, expected) in cases {
            let layout = Layout::new(dtype, sides.into());
            assert_eq!(
                shape.accepts_elements(&layout, false).is_ok(),
                expected,
                "{layout} as {shape}"
            );
        }
        assert_eq!(mixed.accepts_elements(&Layout::new(F32, vec![5, 2]), true), Ok(()));
    }

    #[test]
    fn values_must_mean_the_same_to_the_kernel() {
        use ValueKind::*;
        let pair = record(8, &[(0, F32), (4, F32)]);
        for (shape, kind, bytes, expected) in [
            (&vector(F32, 1), Scalar(F32), &[0xff; 4][..], true),
            (&vector(U32, 1), Scalar(I32), &[7, 0, 0, 0], true),
            (&vector(F32, 2), Scalar(C64), &[0xff; 8], true),
            (&vector(F32, 3), Vector(F32, 4), &[0; 16], true),
            (&vector(F32, 2), Struct(members(&[(0, F32), (4, F32)])), &[0; 8], true),
            (&pair, Scalar(C64), &[0; 8], true),
            (&pair, Struct(members(&[(0, C64)])), &[0; 8], true),
            (&vector(F32, 1), Scalar(I32), &[0; 4], false),
            (&vector(U32, 1), Scalar(I32), &[0xff; 4], false),
            (&vector(I64, 1), Scalar(I32), &[0; 4], false),
            (&vector(F32, 4), Vector(F32, 2), &[0; 8], false),
            (&pair, Scalar(F64), &[0; 8], false),
            (&pair, Struct(members(&[(0, F32), (4, I32)])), &[0; 8], false),
        ] {
            assert_eq!(shape.accepts_value(&kind, bytes).is_ok(), expected, "{kind:?} as {shape}");
        }
    }
}
