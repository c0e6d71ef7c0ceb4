//! Asks a driver's compiler what the types are that it reports only by name: typedefs and structs.
//!
//! OpenCL has no call for that, so the source is compiled again with a **probe** at its end. The
//! first probe compares each type with the built-in ones, and answers in the required group size of
//! an empty kernel. For the remaining types, a second one fills a constant with 1s and another with
//! -1s, which C can do without the members' names. Their bytes show each member's place and type.

use std::collections::HashMap;
use std::fmt::Write;

use kernq_jobs::device::Backend;
use kernq_jobs::dtype::{DType, Member};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::compiler::shape::{Shape, number};

/// Each with the extension that its vectors need.
const SCALARS: [(&str, DType, Option<&str>); 11] = [
    ("char", DType::I8, None),
    ("unsigned char", DType::U8, None),
    ("short", DType::I16, None),
    ("unsigned short", DType::U16, None),
    ("int", DType::I32, None),
    ("unsigned int", DType::U32, None),
    ("long", DType::I64, None),
    ("unsigned long", DType::U64, None),
    ("float", DType::F32, None),
    ("double", DType::F64, Some("cl_khr_fp64")),
    ("half", DType::F16, Some("cl_khr_fp16")),
];
const LANES: [usize; 6] = [1, 2, 3, 4, 8, 16];

// The first probe answers with two numbers from 1: places in the lists above, or one of these.
const VOID: usize = SCALARS.len() + 1;
const RECORD: usize = SCALARS.len() + 2;
const HOLDS_UNION: usize = SCALARS.len() + 3;

/// The second probe sees this many members of a type, within this many bytes.
const SEEN_MEMBERS: usize = 1024;
const SEEN_BYTES: usize = 16 << 10;

/// A type's size, and then its two constants.
const ANSWER_BYTES: usize = 4 + 2 * SEEN_BYTES;

/// The compiler makes no code for inline kernels, which saves most of its time.
const SKIP_KERNELS: &str =
    "#define kernel __inline__ __kernel\n#define __kernel __inline__ __kernel\n";

/// Only the first member of a union can be seen, so whatever holds one is told by its alignment.
const MARK_UNIONS: &str = "#define union union __attribute__((aligned(1024)))\n";

pub struct Prober<'a> {
    pub context: &'a Context,
    pub source: &'a str,
    /// Builds a text as the source was built.
    pub build: &'a dyn Fn(&str) -> Option<Program>,
}

impl Prober<'_> {
    /// A type that the compiler doesn't describe is left out, and one that is `void` has no shape.
    pub fn shapes(&self, names: &[&str]) -> HashMap<String, Option<Shape>> {
        let (mut shapes, mut records) = (HashMap::new(), Vec::new());
        let sorts = ask_apart(names, &|names| self.sorts(names));
        for (name, [sort, lanes]) in &sorts {
            let scalar = SCALARS.get(sort.wrapping_sub(1)).map(|(_, dtype, _)| *dtype);
            let builtin = scalar.zip(LANES.get(lanes.wrapping_sub(1)).copied());
            if builtin.is_some() || *sort == VOID {
                let shape = builtin.map(|builtin| Shape::builtin(builtin, Backend::Opencl));
                shapes.insert(name.to_string(), shape);
            } else {
                records.push(*name);
            }
        }
        for (name, mut shape) in ask_apart(&records, &|names| self.records(names)) {
            if sorts[name][0] == HOLDS_UNION {
                (shape.members, shape.is_partial) = (Vec::new(), true);
            }
            shapes.insert(name.into(), Some(shape));
        }
        shapes
    }

    fn sorts(&self, names: &[&str]) -> Option<Vec<[usize; 2]>> {
        let program = self.build_with(MARK_UNIONS, names, &sorting_probe(names))?;
        let sort = |index| {
            let kernel = Kernel::create(&program, &format!("kernq_sort_{index}")).ok()?;
            let sides = kernel.get_compile_work_group_size(self.context.default_device()).ok()?;
            sides.first_chunk().copied().filter(|sides| !sides.contains(&0))
        };
        (0..names.len()).map(sort).collect()
    }

    fn records(&self, names: &[&str]) -> Option<Vec<Shape>> {
        let program = self.build_with("", names, &filling_probe(names))?;
        let answers = self.run(&program, names.len() * ANSWER_BYTES).ok()?;
        answers.chunks(ANSWER_BYTES).map(read_record).collect()
    }

    /// A source may not bear the macros before it, so it is also tried as it is.
    fn build_with(&self, macros: &str, names: &[&str], probe: &str) -> Option<Program> {
        let words = names.iter().copied().chain(SCALARS.map(|(name, ..)| name));
        let undefined: String = words
            .flat_map(str::split_whitespace)
            .filter(|word| *word != "union")
            .map(|word| format!("#undef {word}\n"))
            .collect();
        let (source, probe) = (self.source, undefined + probe);
        (self.build)(&format!("{SKIP_KERNELS}{macros}{source}\n\n#undef __kernel\n{probe}"))
            .or_else(|| (self.build)(&format!("{source}\n\n{probe}")))
    }

    fn run(&self, program: &Program, bytes: usize) -> opencl3::Result<Vec<u8>> {
        let (context, mut answers) = (self.context, vec![0; bytes]);
        let kernel = Kernel::create(program, "kernq_show")?;
        // SAFETY: the device is the context's own, `answers` has `bytes` bytes, the kernel's one
        // parameter is a pointer, and the read ends before `answers` is used.
        unsafe {
            let queue = CommandQueue::create(context, context.default_device(), 0)?;
            let zeros = answers.as_mut_ptr().cast();
            let buffer = Buffer::<u8>::create(context, CL_MEM_COPY_HOST_PTR, bytes, zeros)?;
            kernel.set_arg(0, &buffer.get())?;
            queue.enqueue_nd_range_kernel(kernel.get(), 1, std::ptr::null(), &1, &1, &[])?;
            queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut answers, &[])?;
        }
        Ok(answers)
    }
}

type Question<'a, T> = &'a dyn Fn(&[&str]) -> Option<Vec<T>>;

/// Asks about all the types at once. One that fails the probe is found by halving, and left out.
fn ask_apart<'n, T>(names: &[&'n str], ask: Question<T>) -> HashMap<&'n str, T> {
    if names.is_empty() {
        return HashMap::new();
    }
    match ask(names) {
        Some(answers) => names.iter().copied().zip(answers).collect(),
        None if names.len() == 1 => HashMap::new(),
        None => {
            names.chunks(names.len().div_ceil(2)).flat_map(|half| ask_apart(half, ask)).collect()
        }
    }
}

fn sorting_probe(names: &[&str]) -> String {
    let mut probe = String::from(
        "#ifdef union\n#undef union\n#define KERNQ_UNION_ALIGNMENT 1024\n\
         #else\n#define KERNQ_UNION_ALIGNMENT 1\n#endif\n\
         #define KERNQ_IS __builtin_types_compatible_p\n",
    );
    for name in SCALARS.iter().filter_map(|(.., extension)| *extension) {
        let _ = writeln!(probe, "#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif");
    }
    for (index, name) in names.iter().enumerate() {
        let _ = writeln!(probe, "typedef {name} kernq_type_{index};");
        let name = format!("kernq_type_{index}");
        // Every compiler knows the scalar `half`, which needs no extension to be pointed to.
        let _ = writeln!(
            probe,
            "enum {{ kernq_code_{index} = KERNQ_IS({name}, half) ? {} :",
            SCALARS.len()
        );
        for (sort, (scalar, _, extension)) in (1..).zip(SCALARS) {
            let condition = extension.map_or("1".into(), |name| format!("defined({name})"));
            let _ = writeln!(probe, "#if {condition}");
            let _ = writeln!(probe, "KERNQ_IS({name}, {scalar}) ? {sort} :");
            for (place, lanes) in LANES.iter().enumerate().skip(1) {
                let vector = format!("{}{lanes}", scalar.replace("unsigned ", "u"));
                let _ = writeln!(probe, "KERNQ_IS({name}, {vector}) ? {} :", sort + 100 * place);
            }
            probe += "#endif\n";
        }
        let _ = writeln!(
            probe,
            "KERNQ_IS({name}, void) ? {VOID} :
             __alignof__(*__builtin_choose_expr(KERNQ_IS({name}, void), (char *)0, ({name} *)0))
                 >= KERNQ_UNION_ALIGNMENT ? {HOLDS_UNION} : {RECORD} }};
             __kernel __attribute__((reqd_work_group_size(
                 kernq_code_{index} % 100, kernq_code_{index} / 100 + 1, 1)))
             void kernq_sort_{index}(__global int *kernq_unused) {{}}"
        );
    }
    probe
}

/// The loop is unrolled so that the compiler reads the constants itself. NVIDIA's writes a 3-vector
/// into device memory without its padding, which shifts the members after it.
fn filling_probe(names: &[&str]) -> String {
    let (ones, minus_ones) = ("1,".repeat(SEEN_MEMBERS), "-1,".repeat(SEEN_MEMBERS));
    let mut probe = String::from("#pragma clang diagnostic ignored \"-Wint-conversion\"\n");
    let mut body = String::new();
    for (index, name) in names.iter().enumerate() {
        let _ = writeln!(
            probe,
            "__constant struct {{ {name} kernq_value; char kernq_end; }}
                 kernq_plus_{index} = {{{ones}}}, kernq_minus_{index} = {{{minus_ones}}};"
        );
        let _ = writeln!(
            body,
            "*(__global unsigned int *)kernq_out = sizeof({name});
             #pragma unroll 256
             for (int kernq_i = 0; kernq_i <= sizeof({name}) && kernq_i < {SEEN_BYTES}; kernq_i++) {{
                 kernq_out[4 + kernq_i] = ((__constant char *)&kernq_plus_{index})[kernq_i];
                 kernq_out[4 + {SEEN_BYTES} + kernq_i] =
                     ((__constant char *)&kernq_minus_{index})[kernq_i];
             }}
             kernq_out += {ANSWER_BYTES};"
        );
    }
    probe + &format!("__kernel void kernq_show(__global char *kernq_out) {{\n{body}}}\n")
}

fn read_record(answer: &[u8]) -> Option<Shape> {
    let (size, constants) = answer.split_first_chunk()?;
    let bytes = u32::from_le_bytes(*size) as usize;
    let (plus, minus) = constants.split_at_checked(SEEN_BYTES)?;
    let pairs: Vec<_> = plus.iter().copied().zip(minus.iter().copied()).take(bytes).collect();
    let mut members = Vec::new();
    for at in 0..pairs.len() {
        // An integer is known by its lowest byte, and a real by its highest.
        let real = |size: usize| Some(((at + 1).checked_sub(size)?, number(size, true)?));
        let (offset, dtype) = match (pairs[at], at.checked_sub(1).map(|before| pairs[before])) {
            ((1, 1), _) => (at, DType::Bool),
            ((1, 0xff), _) => {
                let higher = pairs[at + 1..].iter().take_while(|pair| **pair == (0, 0xff));
                (at, number(1 + higher.count(), false)?)
            }
            ((0x3c, 0xbc), _) => real(2)?,
            ((0x3f, 0xbf), Some((0x80, 0x80))) => real(4)?,
            ((0x3f, 0xbf), Some((0xf0, 0xf0))) => real(8)?,
            _ => continue,
        };
        members.push(Member { offset, dtype });
    }
    // The member that follows the type gets its 1 only if all of the type's own have had theirs.
    let is_partial = plus.get(bytes) != Some(&1);
    if is_partial && members.len() < SEEN_MEMBERS && bytes < SEEN_BYTES {
        // That 1 has landed elsewhere, so the other members may have too.
        members.clear();
    }
    Some(Shape { bytes, members, is_partial, ..Shape::default() })
}
