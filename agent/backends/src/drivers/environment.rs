//! The agent's variables that drivers get. Probes, executors and commands get the same ones, so a
//! device that a probe lists is there for jobs too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::{env, io};

use super::driver::{Api, Driver};
use super::native;

pub type Variables = BTreeMap<String, String>;

/// How the variables begin by which drivers are found and set up.
const PREFIXES: &[&[&str]] = &[
    // Loaders, and the libraries that drivers for CPUs are built on.
    &["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "NIX_LD", "OPENCL_", "OCL_", "CL_", "HWLOC_"],
    &["CUDA_", "NVIDIA_", "__NV_"],
    &["AMD_", "GPU_", "HIP_", "HSA_", "HSAKMT_", "PAL_", "ROC_", "ROCM_", "ROCR_"],
    // Intel's.
    &["NEO_", "NEOReadDebugKeys", "Override", "IGC_", "INTEL_", "INTELFPGA", "ZE_", "ZES_"],
    // Mesa's, and those of drivers that run on Vulkan.
    &["MESA_", "RUSTICL_", "CLOVER_", "GALLIUM_", "LIBGL_", "DRI_PRIME", "LP_", "RADV_", "R600_"],
    &["NOUVEAU_", "PAN_", "ZINK_", "VK_", "CLVK_"],
    &["POCL_", "OCLGRIND_", "MALI_", "XILINX_", "XCL_"],
];

/// Vendors use their prefixes for their web services too, as in `NVIDIA_API_KEY`.
const SECRET_WORDS: [&str; 8] =
    ["KEY", "TOKEN", "SECRET", "PASSW", "PASSPHRASE", "_PWD", "CREDENTIAL", "AUTH"];

/// These choose among the OpenCL drivers, and a child is given just one.
const CHOOSERS: [&str; 2] = ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"];

pub fn inherited() -> Vec<(OsString, OsString)> {
    env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_for_drivers)).collect()
}

fn is_for_drivers(name: &str) -> bool {
    PREFIXES.iter().copied().flatten().any(|prefix| name.starts_with(prefix))
        && !SECRET_WORDS.iter().any(|word| name.contains(word))
        && !CHOOSERS.contains(&name)
}

/// The variables that a child needs to load this driver alone, starting from none. They may
/// name a file in `folder`.
pub fn for_driver(driver: &Driver, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
    let mut variables = inherited();
    if driver.api == Api::Opencl {
        variables.extend(native::isolate(driver, folder)?);
    }
    Ok(variables)
}
