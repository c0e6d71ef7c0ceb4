//! Stands in for confinement on the systems where there is none.

use std::process::Command;
use std::{fmt, io};

use super::Grants;

/// There is no such value, so no node here can claim to be confined.
#[derive(Clone, Copy, Debug)]
pub enum Support {}

impl Support {
    pub fn detect() -> Result<Support, String> {
        Err("only Linux has a sandbox".into())
    }

    pub fn confine(self, _: &mut Command, _: &Grants) -> io::Result<()> {
        match self {}
    }
}

impl fmt::Display for Support {
    fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
        match *self {}
    }
}
