//! What NVRTC, nvcc and the assembler have in common.

use super::toolkit::newest_cuda_for;

pub struct Output {
    pub log: String,
    /// A cubin or PTX; `None` if the program has errors.
    pub code: Option<Vec<u8>>,
}

/// What a compiler has to suit.
#[derive(Clone, Copy)]
pub struct Gpu {
    /// Such as 90 for `sm_90`.
    pub architecture: i32,
    pub driver_major: i32,
}

impl Gpu {
    /// The major version of CUDA to install.
    pub fn newest_cuda(self) -> i32 {
        self.driver_major.min(newest_cuda_for(self.architecture))
    }

    /// The option that compiles for exactly this GPU. From sm_90 on, some instructions need an `a`,
    /// which came with CUDA 12, as sm_35 went.
    pub fn option(self, architectures: &[i32]) -> String {
        let is_specific = self.architecture >= 90 && !architectures.contains(&35);
        format!("-arch=sm_{}{}", self.architecture, if is_specific { "a" } else { "" })
    }

    /// Says so if the GPU is older than all that a compiler knows.
    pub fn dropped_by(self, architectures: &[i32]) -> Option<String> {
        let own = self.architecture;
        let oldest = architectures.iter().min().filter(|oldest| **oldest > own)?;
        Some(format!("compiles only for sm_{oldest} and later, and this GPU is sm_{own}"))
    }
}
