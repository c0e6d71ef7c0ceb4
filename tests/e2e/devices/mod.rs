//! Discovery, through the real binary and the real ICD loader.

mod drivers;
mod exclusive;
mod installed;
mod live;
mod machines;
mod windows;

use kernq_tests::Site;
use serde_json::Value;

/// A site that sees only the hardware described, given `--sysfs sys`.
fn made_up(machine: &Value) -> Site {
    let mut site = Site::new();
    site.use_made_up_machine();
    site.set_machine(machine);
    site
}

fn local_devices(site: &Site, args: &[&str]) -> Value {
    site.kernq(&[&["devices", "--local", "--json"], args].concat()).ok().json()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
