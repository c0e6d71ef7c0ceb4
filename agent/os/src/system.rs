//! The operating systems that an agent runs on.

/// As a value, so that the decisions for every system can be tested on any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum System {
    #[default]
    Linux,
    Macos,
    Windows,
}

impl System {
    pub const HERE: System = match () {
        () if cfg!(windows) => System::Windows,
        () if cfg!(target_os = "macos") => System::Macos,
        () => System::Linux,
    };
}

/// The code by which Windows' Device Manager says that a device waits for a restart.
pub const NEEDS_RESTART: u32 = 14;
