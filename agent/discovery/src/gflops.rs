//! Estimates a device's peak in single precision, the first guess at which is fastest.

use kernq_backends::drivers::view::{Nature, View};

/// Virtual machines often hide the CPU's clock.
const USUAL_CPU_MHZ: u32 = 2000;

/// Units × lanes × clock, with a fused multiply-add counted as two operations.
pub fn estimate(view: &View) -> Option<f64> {
    let clock_mhz = view.clock_mhz.or(view.is_host_cpu().then_some(USUAL_CPU_MHZ))?;
    let lanes = f64::from(view.compute_units?) * f64::from(lanes_per_unit(view)?);
    Some((lanes * f64::from(clock_mhz) * 2.0 / 1000.0).round())
}

fn lanes_per_unit(view: &View) -> Option<u32> {
    Some(match view.vendor.as_str() {
        _ if view.nature == Nature::Simulator => return None,
        _ if view.is_host_cpu() => view.vector_width.unwrap_or(4),
        "nvidia" => nvidia(view.compute_capability),
        "amd" => amd(view),
        "intel" => intel(&view.name),
        "apple" => 128,
        _ => 16,
    })
}

fn nvidia(compute_capability: Option<(u32, u32)>) -> u32 {
    match compute_capability {
        Some((1, _)) => 8,
        Some((2, 0)) => 32,
        Some((2, _)) => 48,
        Some((3, _)) => 192,
        Some((6, 0) | (7, _) | (8, 0)) => 64,
        _ => 128,
    }
}

/// From RDNA on, AMD's own driver counts pairs of units where Mesa counts each.
fn amd(view: &View) -> u32 {
    let chip = view.architecture.split(':').next().and_then(|code| code.strip_prefix("gfx"));
    let units = if view.is_first_party() { 2 } else { 1 };
    match chip.unwrap_or_default().as_bytes() {
        [b'1', b'0', _, _] => 64 * units,
        [b'1', _, _, _] => 128 * units,
        [b'9', b'4' | b'5', _] => 128,
        _ => 64,
    }
}

/// Intel counts execution units, which are twice as wide in Xe-HPC and Xe2.
fn intel(name: &str) -> u32 {
    let wide = ["GPU Max", "Arc(TM) B", "Arc(TM) Pro B", " 130V", " 140V"];
    if wide.iter().any(|family| name.contains(family)) { 16 } else { 8 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimates_match_the_makers_figures() {
        let cases = [
            ("H100 SXM", "nvidia", "", Some((9, 0)), 132, 1980, 66_900.0),
            ("A100", "nvidia", "", Some((8, 0)), 108, 1410, 19_500.0),
            ("RTX 3090", "nvidia", "", Some((8, 6)), 82, 1695, 35_600.0),
            ("RX 5700 XT", "amd", "gfx1010:xnack-", None, 20, 1905, 9_750.0),
            ("RX 7900 XTX", "amd", "gfx1100", None, 48, 2500, 61_400.0),
            ("MI300X", "amd", "gfx942:sramecc+", None, 304, 2100, 163_400.0),
            ("RX 580", "amd", "Ellesmere", None, 36, 1340, 6_170.0),
            ("Arc(TM) A770", "intel", "", None, 512, 2400, 19_660.0),
        ];
        for (name, vendor, architecture, compute_capability, units, clock_mhz, peak) in cases {
            let view = View {
                name: name.into(),
                vendor: vendor.into(),
                platform: vendor.into(),
                architecture: architecture.into(),
                compute_capability,
                compute_units: Some(units),
                clock_mhz: Some(clock_mhz),
                ..View::default()
            };
            let estimate = estimate(&view).unwrap();
            assert!((estimate / peak - 1.0).abs() < 0.01, "{name}: {estimate}");
        }
    }
}
