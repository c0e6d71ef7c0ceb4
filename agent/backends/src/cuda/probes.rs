//! Text that is appended to a CUDA source, so that its cubin tells about the job's kernels.
//!
//! A job names kernels as the source does, so there is one **probe** for each name.

use std::fmt::Write;

/// The file name under which the compiler reports errors in probes. Probe `i` is on line `i + 1`.
const FILE: &str = "<kernel names>";

/// Followed by a number, a variable that points to the kernel of that number.
pub const KERNEL_PROBE: &str = "kernq_kernel_";
/// Followed by a number, a variable that points to `SIGNATURE` of that kernel's type.
pub const TYPE_PROBE: &str = "kernq_type_";
pub const SIGNATURE: &str = "kernq_signature";

/// Followed by a number, a list with a box for each of that kernel's parameters. A box's one member
/// is the value or what it points to, unless that is incomplete.
pub const SHAPE_PROBE: &str = "kernq_shapes_";

/// Debug information leaves out a type that is only pointed to, so a variable must hold it. A union
/// can hold any class without running its constructor.
const BOXES: &str = "
template <class, class = void> union kernq_box {};
template <class kernq_T> union kernq_box<kernq_T, decltype(void(sizeof(kernq_T[1])))> {
    kernq_T kernq_value;
    __device__ kernq_box() {}
    __device__ ~kernq_box() {}
};
template <class...> struct kernq_list {};
template <class kernq_T, class... kernq_U> struct kernq_list<kernq_T, kernq_U...> {
    kernq_box<kernq_T> kernq_first;
    kernq_list<kernq_U...> kernq_rest;
};
template <class kernq_T, class... kernq_U> struct kernq_list<kernq_T *, kernq_U...> {
    kernq_box<kernq_T> kernq_first;
    kernq_list<kernq_U...> kernq_rest;
};
template <class... kernq_T> __device__ kernq_list<kernq_T...> kernq_boxes(void (*)(kernq_T...));
";

#[derive(Clone, Copy, PartialEq)]
pub enum Probes {
    /// Each instantiates its kernel if that is a template, and leaves in the cubin both the kernel's
    /// symbol and a mangled name that spells its parameter types, even for `extern "C"` kernels.
    Symbols,
    /// For a build with debug information, which then describes those types.
    Shapes,
}

impl Probes {
    pub fn append(self, text: &str, names: &[Option<&str>]) -> String {
        let helpers = match self {
            Self::Symbols => &format!("template <class> __global__ void {SIGNATURE}() {{}}"),
            Self::Shapes => BOXES,
        };
        let mut text = format!("{text}\n\n{helpers}\n#line 1 \"{FILE}\"\n");
        for (index, name) in names.iter().enumerate() {
            let _ = match (self, name.map(|name| name.replace(['\n', '\r'], " "))) {
                (_, None) => writeln!(text),
                (Self::Symbols, Some(name)) => writeln!(
                    text,
                    "extern \"C\" {{ __device__ decltype(&{name}) {KERNEL_PROBE}{index} = &{name}; \
                     __device__ void (*{TYPE_PROBE}{index})() = &{SIGNATURE}<decltype(&{name})>; }}"
                ),
                (Self::Shapes, Some(name)) => writeln!(
                    text,
                    "extern \"C\" {{ __device__ decltype(kernq_boxes((decltype(&{name}))0)) \
                     {SHAPE_PROBE}{index}; }}"
                ),
            };
        }
        text
    }
}

pub fn is_rejected(probe: usize, log: &str) -> bool {
    log.contains(&format!("{FILE}({}): error", probe + 1))
}

pub fn is_about_one(line: &str) -> bool {
    line.starts_with(FILE)
}
