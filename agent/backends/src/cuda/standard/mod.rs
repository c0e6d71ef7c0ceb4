//! The standard headers, which NVRTC lacks, as far as device code can use them.

/// What nvcc gives every source unasked, and functions that say nothing of where they run. A source
/// may define the same names itself, so these options are for a second try.
pub const LENIENT: [&str; 4] = [
    "-default-device",
    "-DKERNQ_LENIENT",
    "--pre-include=kernq/library.h",
    "--pre-include=kernq/floats.h",
];

/// Each text, with the names that stand for it. The first is its own.
const HEADERS: [(&str, &str); 5] = [
    (
        include_str!("integers.h"),
        "kernq/integers.h stdint.h cstdint stddef.h cstddef limits.h climits inttypes.h cinttypes",
    ),
    (include_str!("floats.h"), "kernq/floats.h math.h cmath float.h cfloat"),
    (
        include_str!("library.h"),
        "kernq/library.h stdlib.h cstdlib stdio.h cstdio string.h cstring sys/types.h",
    ),
    (include_str!("algorithm.h"), "kernq/algorithm.h algorithm"),
    (include_str!("type_traits.h"), "kernq/type_traits.h type_traits"),
];

/// libcu++ has these, in a namespace of its own.
const OF_LIBCUPP: &str = "array limits tuple utility";

/// NVRTC has `assert` built in. The rest are for the host, and kernels' files often include them
/// without using them.
const EMPTY: &str = "assert.h cassert stdbool.h time.h ctime chrono sys/time.h unistd.h iostream iomanip \
    fstream sstream string vector random memory stdexcept cublas_v2.h cublasLt.h cuda_profiler_api.h";

/// Each name with its text.
pub fn headers() -> impl Iterator<Item = (&'static str, String)> {
    let own = HEADERS.into_iter().flat_map(|(text, names)| {
        let first = names.split(' ').next().unwrap_or_default();
        names.split(' ').map(move |name| {
            (name, if name == first { text.into() } else { format!("#include <{first}>\n") })
        })
    });
    let forward = |name| {
        (
            name,
            format!(
                "#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
            ),
        )
    };
    own.chain(OF_LIBCUPP.split(' ').map(forward))
        .chain(EMPTY.split(' ').map(|name| (name, String::new())))
}
