//! All that one driver says when it is asked for its devices.

use std::time::Duration;

use kernq_os::System;
use serde::{Deserialize, Serialize};

use super::view::View;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The library is not installed, and nobody said that it was.
    pub absent: bool,
    pub platforms: Vec<String>,
    pub views: Vec<View>,
    pub problems: Vec<String>,
    /// The processor time that the probe took.
    pub cost: Duration,
}

impl Report {
    pub fn absent() -> Report {
        Report { absent: true, ..Report::default() }
    }

    pub fn problem(message: String) -> Report {
        Report { problems: vec![message], ..Report::default() }
    }
}

/// Picks the advice that fits this system.
pub fn by_system(linux: &'static str, elsewhere: &'static str) -> &'static str {
    if System::HERE == System::Linux { linux } else { elsewhere }
}

/// A driver's string: up to its first NUL, without the padding or anything unprintable.
pub fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).replace(char::is_control, " ").trim().to_owned()
}
