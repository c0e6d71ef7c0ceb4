//! A library that answers as an OpenCL driver, as CUDA and as NVML would, about made-up devices.
//! It runs no kernels, but can have PoCL run them.
//!
//! Loaded as `FILE`, it describes what `FILE.json` holds at the time of each call. The harness
//! writes that file from a machine's description; `tests/e2e/devices/machines.toml` has the keys.
#![allow(unsafe_code, non_snake_case)]

mod cuda;
mod nvml;
mod opencl;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use serde_json::Value;

fn description_file() -> String {
    format!("{}.json", os::file_holding(description as _))
}

fn description() -> Value {
    serde_json::from_slice(&std::fs::read(description_file()).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value, default: u64) -> u64 {
    value.as_u64().unwrap_or(default)
}

fn c_text(text: &str) -> Vec<u8> {
    [text.as_bytes(), b"\0"].concat()
}

fn from_hex(digits: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Where a caller wants an answer. It may be null.
#[repr(transparent)]
struct Out(*mut u8);

impl Out {
    /// Returns every API's code for success.
    fn put(&self, bytes: &[u8]) -> i32 {
        if !self.0.is_null() {
            // SAFETY: by the contract of each API, the caller has room for the answer.
            unsafe { self.0.copy_from(bytes.as_ptr(), bytes.len()) };
        }
        0
    }

    fn word(&self, value: u64) -> i32 {
        self.put(&(value as u32).to_ne_bytes())
    }
}
