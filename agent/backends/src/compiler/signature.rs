//! Checks a launch's arguments against its kernel's parameters.
//!
//! Drivers take any bytes of the right size and compute garbage from them. Whatever is known of a
//! parameter is checked here, and what is unknown, such as a type in PTX, passes.

use kernq_jobs::device::Backend;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::job::{Buffer, Contents};
use kernq_jobs::plan::ValueKind;
use serde::{Deserialize, Serialize};

use super::shape::Shape;

pub const TENSOR_MAP_BYTES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Param {
    /// As in the source, such as `global const float* x`, or empty.
    pub declaration: String,
    pub kind: Kind,
    pub bytes: Option<usize>,
    /// The kernel declares that it doesn't write through it, which a cast can get round.
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// With the shape of its elements, where they have one and it is known.
    Pointer(Option<Shape>),
    Value(Option<Shape>),
    Local,
    Image {
        /// CUDA's types don't tell.
        dimensions: Option<usize>,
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
    Buffer { spec: &'a Buffer, layout: &'a Layout, cast: bool },
    Value(&'a ValueKind, &'a [u8]),
    Local,
    Null,
    Sampler,
    TensorMap,
}

impl Given<'_> {
    pub fn describe(&self) -> String {
        match self {
            Self::Buffer { spec, layout, .. } => {
                let element = if layout.fields.is_some() { "struct" } else { layout.dtype.name() };
                format!("the {element} buffer `{}`", spec.name)
            }
            Self::Value(ValueKind::Scalar(dtype), _) => format!("a scalar of type {dtype}"),
            Self::Value(ValueKind::Vector(dtype, lanes), _) => {
                format!("a vector of {lanes} {dtype}")
            }
            Self::Value(ValueKind::Struct(_), bytes) => {
                format!("a struct of {} bytes", bytes.len())
            }
            Self::Local => "local memory".into(),
            Self::Null => "a null pointer".into(),
            Self::Sampler => "a sampler".into(),
            Self::TensorMap => "a tensor map".into(),
        }
    }
}

/// The element type and lanes of one of the languages' own types, named without qualifiers.
pub fn builtin_type(name: &str, backend: Backend) -> Option<(DType, usize)> {
    let narrow = match name {
        "__nv_bfloat16" => Some((DType::Bf16, 1)),
        "__nv_bfloat162" => Some((DType::Bf16, 2)),
        "__nv_fp8_e4m3" => Some((DType::F8e4m3, 1)),
        "__nv_fp8_e5m2" => Some((DType::F8e5m2, 1)),
        _ => None,
    };
    if narrow.is_some() {
        return narrow;
    }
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
        match (&self.kind, given) {
            (_, Given::TensorMap) if self.declaration.contains("CUtensorMap") => Ok(()),
            (Kind::Pointer(None), Given::TensorMap) => Ok(()),
            (Kind::Value(_) | Kind::Unknown, Given::TensorMap) => self.fits(TENSOR_MAP_BYTES),
            // A texture's handle is an integer, whatever the source calls its type.
            (
                Kind::Value(Some(Shape { builtin: Some((DType::U64, 1)), .. })),
                Given::Buffer { spec, .. },
            ) if spec.image.get().is_some() => Ok(()),
            (Kind::Pointer(Some(shape)), Given::Buffer { spec, layout, cast: false }) => {
                shape.accepts_elements(layout, is_scratch(spec))
            }
            (Kind::Pointer(_), Given::Buffer { .. } | Given::Null) => Ok(()),
            (Kind::Pointer(_), _) => Err("pass a buffer by its name".into()),
            (Kind::Local, Given::Local) => Ok(()),
            (Kind::Local, _) => Err("pass `{ local_bytes = … }`".into()),
            (Kind::Image { dimensions, floats }, Given::Buffer { spec, layout, cast })
                if let Some(image) = spec.image.get()
                    && dimensions.is_none_or(|it| it == image.sides(layout).len()) =>
            {
                accept_pixels(floats.filter(|_| !cast), image.gives_floats(layout.dtype))
            }
            (Kind::Image { dimensions: None, .. }, _) => {
                Err("pass a buffer that has `image = true`".into())
            }
            (Kind::Image { dimensions: Some(dimensions), .. }, _) => Err(format!(
                "pass a buffer of {dimensions} dimensions that has `image = true`, or \
     `image = {{ channels = 4 }}` if its last side is colours"
            )),
            (Kind::Sampler, Given::Sampler) => Ok(()),
            (Kind::Sampler, _) => {
                Err("pass `{ sampler = { filter = \"nearest\", address = \"clamp\" } }`".into())
            }
            (Kind::Value(Some(shape)), Given::Value(kind, bytes)) => {
                shape.accepts_value(kind, bytes).and_then(|()| self.fits(bytes.len()))
            }
            (Kind::Value(Some(shape)), _) => Err(shape.remedy()),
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

fn accept_pixels(floats: Option<bool>, gives_floats: bool) -> Result<(), String> {
    let (sort, example) = match floats {
        Some(true) if !gives_floats => {
            ("floats", "`image = { normalized = true }` or `dtype = \"f32\"`")
        }
        Some(false) if gives_floats => ("integers", "`dtype = \"i32\"`, without `normalized`"),
        _ => return Ok(()),
    };
    Err(format!(
        "the program takes pixels as {sort}, so give the buffer such a type, as in \
         {example}, or pass it with `cast = true` if that is not so for this image"
    ))
}

/// The job gives it no values and takes none from it.
fn is_scratch(spec: &Buffer) -> bool {
    spec.contents == Contents::Zeros && !spec.output && spec.expect.is_none()
}

/// For a build's log.
pub fn unchecked(c_type: &str) -> String {
    format!("\nwarning: the compiler does not describe `{c_type}`, so its arguments go unchecked\n")
}
