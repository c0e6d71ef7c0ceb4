mod axes;
mod faults;
mod files;
mod overrides;

/// A sound job, to which a test adds top-level keys.
const BASE: &str = "opencl.code = ''\nsteps = [{ kernel = 'k', global = 1 }]\n";
