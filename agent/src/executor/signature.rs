//! Checks a launch's arguments against its kernel's parameters.
//!
//! Drivers take any bytes of the right size and compute garbage from them. Whatever is known of a
//! parameter is checked here, and what is unknown, such as a typedef, passes.

use kernq_jobs::device::Backend;
use kernq_jobs::dtype::DType;
use kernq_jobs::plan::ValueKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Param {
    /// As in the source, such as `global const float* x`, or empty.
    pub declaration: String,
    pub kind: Kind,
    pub bytes: Option<usize>,
    /// The kernel declares that it doesn't write through it, which a cast can get round.
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Pointer(Option<DType>),
    /// A scalar or a vector with its number of lanes; `None` for a struct or a typedef.
    Value(Option<(DType, usize)>),
    Local,
    Image {
        dimensions: usize,
        /// Whether the program takes its pixels as floats or as integers, where that is plain.
        floats: Option<bool>,
    },
    Sampler,
    #[default]
    Unknown,
}

/// An argument, as far as checking it goes.
#[derive(Clone, Copy, Debug)]
pub enum Given<'a> {
    Buffer { name: &'a str, dtype: DType, dimensions: usize, image: bool, cast: bool },
    Value(ValueKind, &'a [u8]),
    Local,
    Null,
}

impl Given<'_> {
    pub fn describe(&self) -> String {
        match self {
            Self::Buffer { name, dtype, .. } => format!("the {dtype} buffer `{name}`"),
            Self::Value(ValueKind::Scalar(dtype), _) => format!("a scalar of type {dtype}"),
            Self::Value(ValueKind::Vector(dtype, lanes), _) => {
                format!("a vector of {lanes} {dtype}")
            }
            Self::Value(ValueKind::Struct, bytes) => format!("a struct of {} bytes", bytes.len()),
            Self::Local => "local memory".into(),
            Self::Null => "a null pointer".into(),
        }
    }
}

/// The element type and lanes of one of the languages' own types, named without qualifiers.
pub fn builtin_type(name: &str, backend: Backend) -> Option<(DType, usize)> {
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let lanes = match &name[base.len()..] {
        "" => 1,
        digits @ ("1" | "2" | "3" | "4" | "8" | "16") => digits.parse().ok()?,
        _ => return None,
    };
    // CUDA's `long` is the host compiler's.
    let short_long = backend == Backend::Cuda && size_of::<std::ffi::c_long>() == 4;
    let dtype = match base {
        "bool" => DType::Bool,
        "char" | "signed char" => DType::I8,
        "uchar" | "unsigned char" => DType::U8,
        "short" => DType::I16,
        "ushort" | "unsigned short" => DType::U16,
        "int" => DType::I32,
        "uint" | "unsigned int" => DType::U32,
        "long" if short_long => DType::I32,
        "ulong" | "unsigned long" if short_long => DType::U32,
        "long" | "longlong" | "long long" => DType::I64,
        "ulong" | "unsigned long" | "ulonglong" | "unsigned long long" => DType::U64,
        "half" | "__half" => DType::F16,
        "float" => DType::F32,
        "double" => DType::F64,
        _ => return None,
    };
    Some((dtype, lanes))
}

impl Param {
    /// On a mismatch, says how to mend it.
    pub fn accepts(&self, given: Given) -> Result<(), String> {
        match (self.kind, given) {
            (Kind::Pointer(Some(wanted)), Given::Buffer { dtype, cast: false, .. })
                if !same_elements(dtype, wanted) =>
            {
                Err(format!(
                    "give the buffer `dtype = \"{wanted}\"` to convert its values, \
                     or pass it with `cast = true` to use its bytes as they are"
                ))
            }
            (Kind::Pointer(_), Given::Buffer { .. } | Given::Null) => Ok(()),
            (Kind::Pointer(_), _) => Err("pass a buffer by its name".into()),
            (Kind::Local, Given::Local) => Ok(()),
            (Kind::Local, _) => Err("pass `{ local_bytes = … }`".into()),
            (
                Kind::Image { dimensions, floats },
                Given::Buffer { image: true, dimensions: given, dtype, cast, .. },
            ) if dimensions == given => accept_pixels(floats.filter(|_| !cast), dtype),
            (Kind::Image { dimensions, .. }, _) => {
                Err(format!("pass a buffer of {dimensions} dimensions that has `image = true`"))
            }
            (Kind::Sampler, _) => {
                Err("a job cannot pass a sampler; declare it in the source, as in \
                 `const sampler_t s = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;`"
                    .into())
            }
            (Kind::Value(Some(wanted)), _) => accept_builtin(wanted, given),
            (Kind::Value(None) | Kind::Unknown, Given::Value(_, bytes)) => self.fits(bytes.len()),
            (Kind::Value(None), _) => {
                Err("pass a value, such as `{ i32 = … }` or `{ struct = […] }`".into())
            }
            (Kind::Unknown, _) => self.fits(size_of::<u64>()),
        }
    }

    fn fits(&self, bytes: usize) -> Result<(), String> {
        match self.bytes {
            Some(wanted) if wanted != bytes => {
                Err(format!("the parameter has {wanted} bytes and the argument {bytes}"))
            }
            _ => Ok(()),
        }
    }
}

fn accept_pixels(floats: Option<bool>, dtype: DType) -> Result<(), String> {
    let (sort, example) = match floats {
        Some(true) if !is_real(dtype) => ("floats", DType::F32),
        Some(false) if is_real(dtype) => ("integers", DType::I32),
        _ => return Ok(()),
    };
    Err(format!(
        "the program takes pixels as {sort}, so give the buffer such a type, as in \
         `dtype = \"{example}\"`, or pass it with `cast = true` if that is not so for this image"
    ))
}

fn accept_builtin((wanted, lanes): (DType, usize), given: Given) -> Result<(), String> {
    let fits = |dtype: DType, count: usize, bytes: &[u8]| {
        let (part, parts) = real_parts(dtype);
        // A vector of three is the same as one of four wherever it is padded to that size.
        let padded = matches!(lanes, 3 | 4) && count >= 3 && bytes.len() == 4 * wanted.size();
        // Signed and unsigned agree on a value whose top bit is clear.
        let keeps_value = part == wanted
            || bytes.chunks(part.size()).all(|lane| lane.last().is_some_and(|top| *top < 0x80));
        same_elements(dtype, wanted) && (count * parts == lanes || padded) && keeps_value
    };
    match given {
        Given::Value(ValueKind::Scalar(dtype), bytes) if fits(dtype, 1, bytes) => Ok(()),
        Given::Value(ValueKind::Vector(dtype, count), bytes) if fits(dtype, count, bytes) => Ok(()),
        _ if lanes == 1 => Err(format!("pass `{{ {wanted} = … }}`")),
        _ => Err(format!("pass `{{ {wanted} = […] }}` with {lanes} values")),
    }
}

/// Integers of one width are interchangeable, as they are in C, and so are complex numbers and
/// pairs of reals.
fn same_elements(given: DType, wanted: DType) -> bool {
    let given = real_parts(given).0;
    given.size() == wanted.size() && is_real(given) == is_real(wanted)
}

fn is_real(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::F32 | DType::F64)
}

fn real_parts(dtype: DType) -> (DType, usize) {
    match dtype {
        DType::C64 => (DType::F32, 2),
        DType::C128 => (DType::F64, 2),
        _ => (dtype, 1),
    }
}

#[cfg(test)]
mod tests {
    use DType::*;

    use super::*;

    fn accepts(c_type: &str, given: Given) -> bool {
        let builtin = builtin_type(c_type.trim_end_matches('*'), Backend::Opencl);
        let kind = if c_type.ends_with('*') {
            Kind::Pointer(builtin.map(|(dtype, _)| dtype))
        } else {
            Kind::Value(builtin)
        };
        Param { kind, ..Param::default() }.accepts(given).is_ok()
    }

    #[test]
    fn buffers_must_hold_what_the_pointer_points_to() {
        let buffer =
            |dtype, cast| Given::Buffer { name: "b", dtype, dimensions: 1, image: false, cast };
        for (c_type, dtype, expected) in [
            ("float*", F32, true),
            ("float4*", F32, true),
            ("float2*", C64, true),
            ("uint*", I32, true),
            ("uchar*", Bool, true),
            ("real*", F64, true),
            ("float32*", F64, true),
            ("float*", F64, false),
            ("float*", I32, false),
            ("double*", C64, false),
            ("int*", I64, false),
            ("float", F32, false),
        ] {
            assert_eq!(accepts(c_type, buffer(dtype, false)), expected, "{dtype} as {c_type}");
        }
        assert!(accepts("float*", buffer(F64, true)));
        assert!(accepts("float*", Given::Null));
    }

    #[test]
    fn values_must_mean_the_same_to_the_kernel() {
        use ValueKind::*;
        for (c_type, kind, bytes, expected) in [
            ("float", Scalar(F32), &[0xff; 4][..], true),
            ("uint", Scalar(I32), &[7, 0, 0, 0], true),
            ("float2", Scalar(C64), &[0xff; 8], true),
            ("float3", Vector(F32, 4), &[0; 16], true),
            ("Params", Struct, &[0; 24], true),
            ("float", Scalar(I32), &[0; 4], false),
            ("uint", Scalar(I32), &[0xff; 4], false),
            ("long", Scalar(I32), &[0; 4], false),
            ("float4", Vector(F32, 2), &[0; 8], false),
            ("float*", Scalar(U64), &[0; 8], false),
        ] {
            assert_eq!(
                accepts(c_type, Given::Value(kind, bytes)),
                expected,
                "{kind:?} as {c_type}"
            );
        }
    }
}
