//! Axes that look like macros of the program, but whose values never reach it. Every point of such
//! an axis runs the same code, and chance would name the fastest.

use super::macros::{Macros, Place};
use super::program;
use crate::fault::Fault;
use crate::job::Job;
use crate::limits::MAX_FAULTS;
use crate::plan::Plan;
use crate::spec::JobSpec;

/// `job` needs its programs, but not its data.
pub(super) fn without_effect(spec: &JobSpec, job: &Job, plan: &Plan) -> Vec<Fault> {
    let is_defined = |name: &String| job.defines.contains(name);
    let suspects: Vec<_> =
        spec.sweep.keys().filter(|name| is_defined(name) || !plan.reads_axis(name)).collect();
    let names = suspects.iter().map(|name| name.as_str());
    let programs =
        [&job.opencl, &job.cuda].into_iter().flatten().flat_map(|program| program.each());
    let programs: Vec<_> = programs.map(|program| Macros::find(program, names.clone())).collect();
    let fault = |name: &String| {
        let message = if is_defined(name) {
            replaced(name, programs.iter().find_map(|macros| macros.replaced(name))?)
        } else if is_option(spec, name) {
            unread(name, "`options` defines", &format!("take `-D{name}` out of `options`"))
        } else {
            let place = programs.iter().find_map(|macros| macros.used(name))?;
            unread(name, &format!("{place} has"), &format!("keep any default in `#ifndef {name}`"))
        };
        Some(Fault::new(format!("sweep.{name}"), message))
    };
    suspects.iter().copied().filter_map(fault).take(MAX_FAULTS).collect()
}

fn is_option(spec: &JobSpec, name: &str) -> bool {
    program::specs(spec).any(|(_, program)| {
        let line = format!(" {}", program.options.join(" "));
        let mut defined = line.split(" -D").skip(1).map(str::trim_start);
        defined.any(|rest| rest.split(['=', ' ']).next() == Some(name))
    })
}

fn unread(name: &str, owner: &str, remedy: &str) -> String {
    format!(
        "nothing reads the axis `{name}`, so all its values would run the same code, though \
         {owner} a macro of that name; list it in `defines = [\"{name}\"]` above the first table \
         and {remedy}, or rename the axis if it only counts repeats"
    )
}

fn replaced(name: &str, place: Place) -> String {
    format!(
        "{place} replaces the macro `{name}` before anything reads it, so all values of the axis \
         would run the same code; remove that line, or put it between `#ifndef {name}` and `#endif`"
    )
}
