//! The times that an executor reports agree with each other, whatever the device's clock is worth.

use kernq_tests::{Site, Target, on_every_target};

use super::with_code;

on_every_target!(a_tasks_total_covers_its_kernels);

/// Each task's kernel and total time. Its output takes a while to collect, during which the next
/// task's kernel runs.
fn times(site: &Site, target: Target) -> Vec<[f64; 2]> {
    let job = "
         sweep.n = { start = 0, end = 200 }
         buffers.y = { dtype = 'u32', shape = ['n % 4 == 0 ? 60000 : 1'], output = true }
         steps = [{ kernel = 'spin', global = [1], args = ['y', { i32 = 50000 }] }]";
    let code = "KERNEL spin(GLOBAL unsigned *y, int rounds) {
        unsigned x = 3;
        for (int i = 0; i < rounds; i++) x = x * x + 1;
        *y = x;
    }";
    let tasks = site.run(target, &with_code(job, code)).ok().items();
    let times = |task: &serde_json::Value| {
        ["kernel_seconds", "total_seconds"].map(|time| task["timing"][time].as_f64().unwrap())
    };
    tasks.iter().map(times).collect()
}

fn a_tasks_total_covers_its_kernels(target: Target) {
    for [kernel, total] in times(&Site::new(), target) {
        assert!(0.0 < kernel && kernel <= total, "{kernel} s of {total} s");
    }
}

#[test]
#[ignore = "needs Mesa's rusticl"]
fn rusticl_kernels_take_time() {
    let mut site = Site::new();
    site.use_rusticl();
    // No processor runs this many dependent multiplications in a microsecond.
    for [kernel, total] in times(&site, Target::Cpu) {
        assert!(1e-6 < kernel && kernel <= total, "{kernel} s of {total} s");
    }
}
