//! Finds out what this system allows, so that the tests that need more show as ignored.

use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(user_namespaces)");
    println!("cargo::rerun-if-changed=build.rs");
    let tried = Command::new("unshare").args(["-rmpf", "--mount-proc", "true"]).output();
    if tried.is_ok_and(|tried| tried.status.success()) {
        println!("cargo::rustc-cfg=user_namespaces");
    }
}
