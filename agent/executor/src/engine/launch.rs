//! What is checked before a launch, where a driver would compute garbage or abort.

use kernq_backends::compiler::signature::{Given, Kind, Param};
use kernq_backends::compiler::{Binary, Kernel};
use kernq_backends::context::Limits;
use kernq_backends::error::{Error, Result};
use kernq_jobs::device::Backend;
use kernq_jobs::document::nearest;
use kernq_jobs::image::Image;
use kernq_jobs::job::{Buffer, Job};
use kernq_jobs::plan::{Arg, Grid, Launch, Task};
use kernq_jobs::task::ErrorKind;

/// The most work-items in a group that the agent picks, and in a row of it if it has several.
pub const PICKED_GROUP: u64 = 256;
const PICKED_ROW: u64 = 32;

pub fn find_kernel<'a>(binary: &'a Binary, name: &str) -> Result<(usize, &'a Kernel)> {
    binary.kernels.iter().enumerate().find(|(_, kernel)| kernel.name == name).ok_or_else(|| {
        let names = &binary.kernel_names;
        let listed = names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let message = match nearest(name, names.iter().map(String::as_str)) {
            _ if names.is_empty() => "the program has no kernels".into(),
            Some(near) if near == name => {
                "several kernels have this name; give each its own".into()
            }
            Some(near) => {
                format!("no such kernel (did you mean `{near}`?); the program has {listed}")
            }
            None => format!("no such kernel; the program has {listed}"),
        };
        Error::task(ErrorKind::Argument, message)
    })
}

fn is_param(backend: Backend, arg: &Arg) -> bool {
    backend.dialect().local_is_param || !matches!(arg, Arg::Local(_))
}

/// Each argument with its parameter, if it has one and that is known.
pub fn with_params<'a>(
    backend: Backend,
    kernel: &'a Kernel,
    launch: &'a Launch,
) -> impl Iterator<Item = (&'a Arg, Option<&'a Param>)> {
    let mut params = kernel.params.iter().flatten();
    launch
        .args
        .iter()
        .map(move |arg| (arg, is_param(backend, arg).then(|| params.next()).flatten()))
}

/// A buffer that can be an image is still passed to a pointer as a buffer.
pub fn image(backend: Backend, buffer: &Buffer, param: Option<&Param>) -> Option<Image> {
    buffer.image.get().filter(|_| match param.map(|param| &param.kind) {
        Some(Kind::Pointer(_)) => false,
        None | Some(Kind::Unknown) => backend == Backend::Opencl,
        _ => true,
    })
}

/// On CUDA, a handle of no known kind is a texture's.
pub fn may_write(param: Option<&Param>) -> bool {
    param.is_none_or(|param| !param.read_only && !matches!(param.kind, Kind::Value(_)))
}

pub fn check_arguments(
    backend: Backend,
    kernel: &Kernel,
    launch: &Launch,
    job: &Job,
    task: &Task,
) -> Result<()> {
    let Some(params) = &kernel.params else { return Ok(()) };
    let given = launch.args.iter().filter(|arg| is_param(backend, arg)).count();
    if given != params.len() {
        let declared: Vec<_> = params.iter().map(declaration).collect();
        let (count, declared) = (params.len(), declared.join(", "));
        let message = format!("it takes {count} arguments ({declared}), but `args` gives {given}");
        return Err(Error::task(ErrorKind::Argument, message));
    }
    for (position, (arg, param)) in with_params(backend, kernel, launch).enumerate() {
        let Some(param) = param else { continue };
        let given = match *arg {
            Arg::Buffer { buffer, offset: 1.., .. }
                if image(backend, &job.buffers[buffer], Some(param)).is_some() =>
            {
                return Err(Error::task(ErrorKind::Argument, "an image cannot have an `offset`"));
            }
            Arg::Buffer { buffer, cast, .. } => {
                let (spec, layout) = (&job.buffers[buffer], &task.buffers()[buffer].layout);
                Given::Buffer { spec, layout, cast }
            }
            Arg::Value { ref kind, ref bytes } => Given::Value(kind, &launch.values[bytes.clone()]),
            Arg::Local(_) => Given::Local,
            Arg::Null => Given::Null,
            Arg::Sampler(_) => Given::Sampler,
            Arg::TensorMap { .. } => Given::TensorMap,
        };
        param.accepts(given).map_err(|remedy| {
            let (given, wanted) = (given.describe(), declaration(param));
            let message =
                format!("args[{position}] is {given}, but the kernel takes `{wanted}`; {remedy}");
            Error::task(ErrorKind::Argument, message)
        })?;
    }
    Ok(())
}

fn declaration(param: &Param) -> String {
    match param.bytes {
        _ if !param.declaration.is_empty() => param.declaration.clone(),
        Some(bytes) => format!("{bytes} bytes"),
        None => "?".into(),
    }
}

pub fn grid(backend: Backend, limits: &Limits, kernel: &Kernel, launch: &Launch) -> Result<Grid> {
    let refuse = |message| Err(Error::task(ErrorKind::Limit, message));
    let local_bytes = kernel.local_bytes.saturating_add(launch.local_bytes);
    if local_bytes > limits.local_memory {
        let (own, most) = (kernel.local_bytes, limits.local_memory);
        return refuse(format!(
            "a group needs {local_bytes} bytes of local memory, of which the kernel declares {own}, \
             and this device has {most}; use a smaller `local_bytes` or smaller arrays"
        ));
    }
    let (global, dimensions) = (launch.grid.global, launch.grid.dimensions);
    let is_picked_here = !backend.dialect().picks_groups || limits.host_threads.is_some();
    let picked = || is_picked_here.then(|| pick_group(global, limits, kernel));
    let Some(local) = launch.grid.local.or(kernel.required_group).or_else(picked) else {
        return Ok(launch.grid);
    };
    let shown = |sides: [u64; 3]| format!("{:?}", &sides[..dimensions]);
    if let Some(required) = kernel.required_group
        && (local != required || (0..3).any(|axis| !global[axis].is_multiple_of(local[axis])))
    {
        let message =
            format!("it requires `local = {required:?}`, and a `global` that divides by that");
        return Err(Error::task(ErrorKind::Argument, message));
    }
    let size = local.iter().fold(1_u64, |size, side| size.saturating_mul(*side));
    if size > kernel.max_group_size {
        let (local, most) = (shown(local), kernel.max_group_size);
        return refuse(format!(
            "`local = {local}` is a group of {size} work-items, and this device runs the kernel \
             with at most {most}; use a smaller `local`"
        ));
    }
    if (0..3).any(|axis| local[axis] > limits.group_sides[axis]) {
        let (local, most) = (shown(local), shown(limits.group_sides));
        return refuse(format!("`local = {local}` exceeds this device's limit of {most}"));
    }
    let groups = [0, 1, 2].map(|axis| global[axis] / local[axis]);
    if (0..3).any(|axis| groups[axis] > limits.groups[axis]) {
        let (groups, most) = (shown(groups), shown(limits.groups));
        return refuse(format!(
            "{groups} groups exceed this device's limit of {most}; use a larger `local`"
        ));
    }
    Ok(Grid { local: Some(local), ..launch.grid })
}

/// A group that divides the grid. On a GPU, rows are kept short where there are several, as
/// stencils like. On the host, each thread gets a group, whose private arrays all lie on its stack.
pub fn pick_group(global: [u64; 3], limits: &Limits, kernel: &Kernel) -> [u64; 3] {
    let items = global.iter().fold(1_u64, |items, side| items.saturating_mul(*side));
    let share = limits.host_threads.map_or(items, |threads| items.div_ceil(threads));
    let mut room = PICKED_GROUP.min(kernel.max_group_size).min(share).max(1);
    let has_short_rows = limits.host_threads.is_none() && global[1] >= PICKED_GROUP / PICKED_ROW;
    [0, 1, 2].map(|axis| {
        let row = if axis == 0 && has_short_rows { PICKED_ROW } else { room };
        let most = room.min(row).min(limits.group_sides[axis]);
        let side = (1..=most).rfind(|side| global[axis].is_multiple_of(*side)).unwrap_or(1);
        room /= side;
        side
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pick(global: [u64; 3], max_group_size: u64) -> [u64; 3] {
        let limits = Limits { group_sides: [1024, 1024, 64], ..Limits::default() };
        pick_group(global, &limits, &Kernel { max_group_size, ..Kernel::default() })
    }

    #[test]
    fn picked_groups_are_as_large_as_the_grid_allows() {
        assert_eq!(pick([1 << 20, 1, 1], 1024), [256, 1, 1]);
        assert_eq!(pick([1000, 1, 1], 1024), [250, 1, 1]);
        assert_eq!(pick([640, 480, 1], 1024), [32, 8, 1]);
        assert_eq!(pick([1, 1, 4096], 1024), [1, 1, 64]);
    }

    proptest! {
        #[test]
        fn a_picked_group_divides_the_grid_and_fits(
            global in [1..5000_u64, 1..5000_u64, 1..5000_u64],
            most in 1..1024_u64,
        ) {
            let local = pick(global, most);
            prop_assert!((0..3).all(|axis| global[axis].is_multiple_of(local[axis])));
            prop_assert!(local.iter().product::<u64>() <= most && local[2] <= 64);
        }
    }
}
