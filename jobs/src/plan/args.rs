//! Kernel arguments, and how each backend lays out those that are passed by value.

use std::ops::Range;

use super::Failure;
use super::compiler::{Compiler, ElementTerm, Term, is_complex};
use super::slot::Slot;
use crate::device::Backend;
use crate::dtype::{DType, Member};
use crate::expr::Env;
use crate::image::Sampler;
use crate::spec::{self, Formulas};

/// One argument of a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arg {
    /// An allocation, from `offset` bytes on. `cast` waives the check of its dtype.
    Buffer {
        buffer: usize,
        offset: u64,
        cast: bool,
    },
    /// Its bytes lie in the launch's `values`, laid out for the backend.
    Value {
        kind: ValueKind,
        bytes: Range<usize>,
    },
    /// Bytes of local memory. On CUDA it is no parameter.
    Local(u64),
    Null,
    Sampler(Sampler),
    /// The box's sides are in the order of the buffer's.
    TensorMap {
        buffer: usize,
        sides: Vec<u64>,
        swizzle: u64,
    },
}

/// A buffer's address, which belongs at `at` in a launch's `values`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub at: usize,
    pub buffer: usize,
    /// In bytes.
    pub offset: u64,
}

/// What packing a value needs of a task.
pub(super) trait Packer: Env<Slot> {
    /// Notes that a named buffer's address belongs at `at`.
    fn point_to(&mut self, buffer: usize, offset: Option<&Term>, at: usize) -> Result<(), Failure>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Scalar(DType),
    /// With the number of components.
    Vector(DType, usize),
    /// With all the numbers in it, however deep, by rising offset.
    Struct(Vec<Member>),
}

#[derive(Debug)]
pub(super) enum ArgPlan {
    Buffer { buffer: usize, offset: Option<Term>, cast: bool },
    Value(ValuePlan),
    Local(Term),
    Null,
    Sampler(Sampler),
    TensorMap { buffer: usize, sides: Vec<Term>, swizzle: Term },
}

#[derive(Debug)]
pub(super) enum ValuePlan {
    /// A scalar if there is one.
    Components(DType, Vec<ElementTerm>),
    Struct(Vec<ValuePlan>),
    /// To a buffer, with an offset, or to nothing.
    Pointer(Option<(usize, Option<Term>)>),
}

pub(super) fn compile(args: &[spec::Arg], step: &str, compiler: &mut Compiler) -> Vec<ArgPlan> {
    let compiled = args.iter().enumerate().map(|(position, arg)| {
        let path = format!("{step}.args[{position}]");
        match arg {
            spec::Arg::Buffer { name, offset, cast } => ArgPlan::Buffer {
                buffer: buffer(name, &path, compiler),
                offset: offset.as_ref().map(|offset| compiler.size(offset, &path, ".offset")),
                cast: *cast,
            },
            spec::Arg::LocalBytes(bytes) => ArgPlan::Local(compiler.size(bytes, &path, "")),
            spec::Arg::Null => ArgPlan::Null,
            spec::Arg::Sampler(sampler) => {
                sampler.fault().into_iter().for_each(|message| compiler.fault(&path, message));
                ArgPlan::Sampler(*sampler)
            }
            spec::Arg::TensorMap(map) => ArgPlan::TensorMap {
                buffer: buffer(&map.buffer, &path, compiler),
                sides: compiler.sizes(&map.sides, &path, ".box"),
                swizzle: compiler.size(&map.swizzle, &path, ".swizzle"),
            },
            value => ArgPlan::Value(ValuePlan::new(value, &path, compiler)),
        }
    });
    compiled.collect()
}

fn buffer(name: &str, path: &str, compiler: &mut Compiler) -> usize {
    let names = &compiler.names;
    let mut values = names.counters.iter().copied().chain(names.sweep.names());
    if names.find_buffer(name).is_none() && (name.contains('.') || values.any(|it| it == name)) {
        let remedy = format!("pass a value with its type, as in `{{ i32 = \"{name}\" }}`");
        compiler.fault(path, format!("`{name}` is not a buffer; {remedy}"));
        return 0;
    }
    compiler.buffer(name, path, "")
}

impl ValuePlan {
    fn new(arg: &spec::Arg, path: &str, compiler: &mut Compiler) -> Self {
        let value = match arg {
            spec::Arg::Typed(dtype, value) => {
                let components = match value {
                    Formulas::Many(parts) if !is_complex(*dtype) || is_nested(parts) => parts,
                    scalar => std::slice::from_ref(scalar),
                };
                let each =
                    components.iter().map(|it| compiler.element(it, Some(*dtype), path.into()));
                Self::Components(*dtype, each.collect())
            }
            spec::Arg::Struct(fields) => {
                let each = fields.iter().enumerate().map(|(position, field)| {
                    Self::new(field, &format!("{path}.struct[{position}]"), compiler)
                });
                Self::Struct(each.collect())
            }
            spec::Arg::Array(elements) => {
                match Self::new(elements, &format!("{path}.array"), compiler) {
                    Self::Components(dtype, parts) => Self::Struct(
                        parts.into_iter().map(|part| Self::Components(dtype, vec![part])).collect(),
                    ),
                    other => other,
                }
            }
            spec::Arg::Null => Self::Pointer(None),
            spec::Arg::Buffer { name, offset, .. } => {
                let offset = offset.as_ref().map(|offset| compiler.size(offset, path, ".offset"));
                Self::Pointer(Some((buffer(name, path, compiler), offset)))
            }
            _ => {
                compiler
                    .fault(path, "a struct holds scalars, vectors, arrays, buffers and structs");
                return Self::Struct(Vec::new());
            }
        };
        match &value {
            Self::Components(_, parts) if parts.is_empty() => {
                compiler.fault(path, "the vector is empty")
            }
            Self::Struct(fields) if fields.is_empty() => {
                compiler.fault(path, "the struct is empty")
            }
            _ => {}
        }
        value
    }

    /// Appends the value to a launch's `values`.
    pub(super) fn pack(
        &self,
        env: &mut impl Packer,
        backend: Backend,
        values: &mut Vec<u8>,
    ) -> Result<Arg, Failure> {
        let start = values.len().next_multiple_of(self.alignment(backend));
        let mut kind = match self {
            Self::Components(dtype, parts) if parts.len() == 1 => ValueKind::Scalar(*dtype),
            Self::Components(dtype, parts) => ValueKind::Vector(*dtype, parts.len()),
            Self::Struct(_) | Self::Pointer(_) => ValueKind::Struct(Vec::new()),
        };
        self.append(env, backend, values, &mut |at, dtype| {
            if let ValueKind::Struct(members) = &mut kind {
                members.push(Member { offset: at - start, dtype });
            }
        })?;
        Ok(Arg::Value { kind, bytes: start..values.len() })
    }

    /// A count that the backend has no vector type for is laid out as an array.
    fn alignment(&self, backend: Backend) -> usize {
        match self {
            Self::Components(dtype, parts) => match (backend, parts.len()) {
                _ if is_complex(*dtype) || *dtype == DType::Bool => dtype.size(),
                (Backend::Cuda, count @ (2 | 4)) => (count * dtype.size()).min(16),
                (Backend::Opencl, count @ (2 | 3 | 4 | 8 | 16)) => {
                    count.next_power_of_two() * dtype.size()
                }
                _ => dtype.size(),
            },
            Self::Pointer(_) => size_of::<u64>(),
            Self::Struct(fields) => {
                fields.iter().map(|it| it.alignment(backend)).max().unwrap_or(1)
            }
        }
    }

    /// Pads the value on both sides to its alignment, as C does, and tells where each number lies.
    fn append(
        &self,
        env: &mut impl Packer,
        backend: Backend,
        bytes: &mut Vec<u8>,
        placed: &mut dyn FnMut(usize, DType),
    ) -> Result<(), Failure> {
        let alignment = self.alignment(backend);
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        match self {
            Self::Components(dtype, parts) => {
                for part in parts {
                    placed(bytes.len(), *dtype);
                    bytes.extend_from_slice(&part.encode(env, *dtype)?);
                }
            }
            Self::Pointer(target) => {
                if let Some((buffer, offset)) = target {
                    env.point_to(*buffer, offset.as_ref(), bytes.len())?;
                }
                placed(bytes.len(), DType::U64);
                bytes.extend([0; size_of::<u64>()]);
            }
            Self::Struct(fields) => {
                for field in fields {
                    field.append(env, backend, bytes, placed)?;
                }
            }
        }
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        Ok(())
    }
}

fn is_nested(parts: &[Formulas]) -> bool {
    parts.iter().any(|part| matches!(part, Formulas::Many(_)))
}

/// What an argument has that only one backend knows, and that backend.
pub(super) fn speciality(arg: &spec::Arg) -> Option<(&'static str, Backend)> {
    match arg {
        spec::Arg::Sampler(_) => Some(("a sampler", Backend::Opencl)),
        spec::Arg::TensorMap(_) => Some(("a tensor map", Backend::Cuda)),
        spec::Arg::Array(elements) => speciality(elements),
        spec::Arg::Struct(fields) => fields.iter().find_map(|field| match field {
            spec::Arg::Buffer { .. } => Some(("a pointer in a struct", Backend::Cuda)),
            field => speciality(field),
        }),
        _ => None,
    }
}
