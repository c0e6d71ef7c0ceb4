//! A cubin on the device, and the driver's own compiler for PTX.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUjit_option::*;
use cudarc::driver::sys::{self, CUfunction, CUresult};
use kernq_jobs::plan::Grid;
use kernq_jobs::task::ErrorKind;

use super::call::{Call, CallShape};
use super::cubin::Cubin;
use super::graph::Graphs;
use super::target::Output;
use super::{Memory, check, describe, fetch, optional};
use crate::compiler::signature::Param;
use crate::compiler::{Binary, Kernel};
use crate::error::{Error, Result};

type ParamInfo = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> CUresult;

pub struct Module {
    handle: sys::CUmodule,
    /// Each kernel's, and whether it is declared with `__cluster_dims__`.
    functions: Vec<(CUfunction, bool)>,
    pub variables: Vec<Variable>,
    /// The launches that the driver has taken once, and so will take again.
    pub accepted: RefCell<HashSet<CallShape>>,
    pub graphs: Rc<Graphs>,
}

/// A `__device__` or `__constant__` variable.
pub struct Variable {
    name: String,
    pub address: u64,
    pub bytes: u64,
    pub first_value: Memory,
}

impl Module {
    pub fn load(binary: &mut Binary, shared_bytes: u64) -> Result<Self> {
        let cubin = Cubin::read(&binary.code)?;
        let mut handle = null_mut();
        // SAFETY: the code has just been read as an ELF file, whose headers give its length.
        match unsafe { sys::cuModuleLoadData(&mut handle, binary.code.as_ptr().cast()) } {
            result @ (CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                check(result)?
            }
            result => {
                let message = format!("this device cannot load the program: {}", describe(result));
                return Err(Error::task(ErrorKind::Build, message));
            }
        }
        let (functions, variables, accepted, graphs) = Default::default();
        let mut module = Self { handle, functions, variables, accepted, graphs };
        for kernel in &mut binary.kernels {
            module.add_function(kernel, shared_bytes)?;
        }
        for variable in cubin.variables {
            module.add_variable(variable.name, &variable.symbol)?;
        }
        if !module.variables.is_empty() {
            // SAFETY: there is a context. The first values must be saved before a kernel runs.
            check(unsafe { sys::cuCtxSynchronize() })?;
        }
        Ok(module)
    }

    /// It has no arguments yet.
    pub fn call(&self, kernel: usize, grid: Grid) -> Call {
        let (function, has_cluster) = self.functions[kernel];
        let mut call = Call::new(function, grid);
        if has_cluster {
            call.bind_groups();
        }
        call
    }

    /// The variable that a buffer's `symbol` names, if it has room for the buffer.
    pub fn variable(&self, name: &str, bytes: u64) -> Result<&Variable> {
        let message = match self.variables.iter().find(|variable| variable.name == name) {
            Some(variable) if variable.bytes >= bytes => return Ok(variable),
            Some(Variable { bytes: room, .. }) => {
                format!("the symbol `{name}` holds {room} bytes, but its buffer has {bytes}")
            }
            None => {
                let names: Vec<_> = self.variables.iter().map(|variable| &*variable.name).collect();
                let names = if names.is_empty() { "none".into() } else { names.join(", ") };
                format!(
                    "there is no `__constant__` or `__device__` variable `{name}`; the program has {names}"
                )
            }
        };
        Err(Error::task(ErrorKind::Argument, message))
    }

    fn add_function(&mut self, kernel: &mut Kernel, shared_bytes: u64) -> Result<()> {
        let symbol = CString::new(&*kernel.symbol).unwrap_or_default();
        // SAFETY: the module and then the function are live, and each call only writes its result.
        unsafe {
            let function =
                fetch(|out| sys::cuModuleGetFunction(out, self.handle, symbol.as_ptr()))?;
            let attribute = |name| fetch(|value| sys::cuFuncGetAttribute(value, name, function));
            kernel.max_group_size = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u64;
            kernel.local_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u64;
            // More than 48 KiB must be asked for. If that is refused, so is a launch that needs it.
            let dynamic = shared_bytes.saturating_sub(kernel.local_bytes) as i32;
            sys::cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                dynamic,
            );
            // So must a cluster of more than 8 groups.
            sys::cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                1,
            );
            let cluster = attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
            self.functions.push((function, cluster.is_ok_and(|width| width > 0)));
            add_param_sizes(function, kernel);
        }
        Ok(())
    }

    fn add_variable(&mut self, name: String, symbol: &str) -> Result<()> {
        let symbol = CString::new(symbol).unwrap_or_default();
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is live, and the call only writes the address and the size.
        match unsafe {
            sys::cuModuleGetGlobal_v2(&mut address, &mut bytes, self.handle, symbol.as_ptr())
        } {
            CUresult::CUDA_ERROR_NOT_FOUND => return Ok(()),
            result => check(result)?,
        }
        let first_value = Memory::allocate(bytes as u64)?;
        // SAFETY: both ranges are device memory of this size.
        check(unsafe { sys::cuMemcpyDtoD_v2(first_value.0, address, bytes) })?;
        self.variables.push(Variable { name, address, bytes: bytes as u64, first_value });
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.graphs.clear();
        // SAFETY: the module is live, and no task that uses it is in flight.
        unsafe { sys::cuModuleUnload(self.handle) };
    }
}

/// Drivers tell the sizes from 12.4 on.
fn add_param_sizes(function: CUfunction, kernel: &mut Kernel) {
    // SAFETY: this is the function's type.
    let Some(param_info) = (unsafe { optional::<ParamInfo>("cuFuncGetParamInfo") }) else { return };
    let size = |index| {
        let mut offset = 0;
        // SAFETY: the function is live, and the call only writes the offset and the size.
        fetch(|size| unsafe { param_info(function, index, &mut offset, size) }).ok()
    };
    let sizes: Vec<_> = (0..).map_while(size).collect();
    let typed = kernel.params.take().filter(|params| params.len() == sizes.len());
    let mut params = typed.unwrap_or_else(|| vec![Param::default(); sizes.len()]);
    params.iter_mut().zip(sizes).for_each(|(param, bytes)| param.bytes = Some(bytes));
    kernel.params = Some(params);
}

/// Compiles PTX for the device of the current context.
pub fn assemble(ptx: &[u8]) -> Result<Output> {
    let mut log = vec![0_u8; 64 << 10];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    let mut text = [ptx, b"\0"].concat();
    let (mut cubin, mut bytes) = (null_mut(), 0);
    // SAFETY: the options, the log and the text outlive the linker, and the cubin is copied out
    // before the linker frees it.
    let (result, code) = unsafe {
        let linker =
            fetch(|out| sys::cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), out))?;
        let (kind, data, name) =
            (sys::CUjitInputType::CU_JIT_INPUT_PTX, text.as_mut_ptr().cast(), c"ptx");
        let mut result = sys::cuLinkAddData_v2(
            linker,
            kind,
            data,
            text.len(),
            name.as_ptr(),
            0,
            null_mut(),
            null_mut(),
        );
        if result == CUresult::CUDA_SUCCESS {
            result = sys::cuLinkComplete(linker, &mut cubin, &mut bytes);
        }
        let linked = result == CUresult::CUDA_SUCCESS;
        let code = linked.then(|| std::slice::from_raw_parts(cubin.cast::<u8>(), bytes).to_vec());
        sys::cuLinkDestroy(linker);
        (result, code)
    };
    let mut log =
        CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
    if code.is_none() {
        log += &format!("\nerror: {}", describe(result));
    }
    Ok(Output { log, code })
}
