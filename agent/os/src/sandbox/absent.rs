//! Stands in for confinement on the systems where there is none.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, io};

use crate::sandbox::grants::Grants;

/// There is no such value, so no node here can claim to be confined.
#[derive(Clone, Copy, Debug)]
pub enum Support {}

impl Support {
    pub fn detect() -> Result<Support, String> {
        Err("only Linux has a sandbox".into())
    }

    pub fn isolate(self, _: &Grants, _: &Path) -> io::Result<Isolation> {
        match self {}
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

pub enum Isolation {}

impl Isolation {
    pub fn variables(&self) -> Vec<(&'static str, PathBuf)> {
        match *self {}
    }

    pub fn confine(&self, _: &mut Command, _: &Grants, _: &Path) -> io::Result<()> {
        match *self {}
    }
}

pub fn gpu_files(_pci: &str, _vendor: &str) -> Option<Vec<PathBuf>> {
    None
}
