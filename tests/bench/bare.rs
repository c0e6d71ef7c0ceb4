//! Bare host programs: the same work with no scheduler, no isolation and nothing on disk.
//!
//! Each runs in a child process, since PoCL picks its driver from the environment as it loads.
#![allow(unsafe_code, reason = "these call the drivers directly")]

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use kernq_tests::Outcome;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::report::seconds;
use crate::sweeps;

pub const FLAG: &str = "--bare";

const SIZE: usize = 1024;
const TASKS: u32 = 50_000;

/// The figure that the bare program of this name gives.
pub fn measure(program: &str) -> f64 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    if program == "saxpy-in-thread" {
        command.env("POCL_DEVICES", "basic");
    }
    Outcome::of(command.args([FLAG, program])).ok().json().as_f64().unwrap()
}

pub fn child_main(program: &str) {
    let figure = match program {
        "saxpy-threaded" | "saxpy-in-thread" => opencl_saxpy_rate(),
        "churn" => opencl_churn_seconds(),

        _ => panic!("there is no bare program `{program}`"),
    };
    println!("{figure}");
}

fn opencl(source: &str, kernel: &str) -> (Context, CommandQueue, Kernel) {
    let device = Device::new(get_all_devices(CL_DEVICE_TYPE_CPU).unwrap()[0]);
    let context = Context::from_device(&device).unwrap();
    let queue = CommandQueue::create_default(&context, 0).unwrap();
    let program = Program::create_and_build_from_source(&context, source, "").unwrap();
    let kernel = Kernel::create(&program, kernel).unwrap();
    (context, queue, kernel)
}

fn buffer<T>(context: &Context, count: usize) -> Buffer<T> {
    // SAFETY: no host pointer is given.
    unsafe { Buffer::create(context, CL_MEM_READ_WRITE, count, std::ptr::null_mut()) }.unwrap()
}

/// Runs `task` for each `a`, after a warm-up; it returns the last element of `y`.
fn saxpy_rate(mut task: impl FnMut(f32) -> f32) -> f64 {
    assert_eq!(task(2.0), 2047.0);
    let run = || (0..TASKS).for_each(|a| assert!(task(a as f32) > a as f32));
    f64::from(TASKS) / seconds(run)
}

fn ramp() -> Vec<f32> {
    (0..SIZE).map(|i| i as f32).collect()
}

fn opencl_saxpy_rate() -> f64 {
    let (context, queue, kernel) = opencl(include_str!("../../examples/saxpy/saxpy.cl"), "saxpy");
    let (mut x, mut y) = (buffer(&context, SIZE), buffer(&context, SIZE));
    let mut host = ramp();
    // SAFETY: the write is blocking, and `host` is the buffer's size.
    unsafe { queue.enqueue_write_buffer(&mut x, CL_BLOCKING, 0, &host, &[]) }.unwrap();
    // SAFETY: the arguments are the kernel's, and the read is blocking.
    saxpy_rate(|a| unsafe {
        queue.enqueue_fill_buffer(&mut y, &[1f32], 0, SIZE * 4, &[]).unwrap();
        let mut launch = ExecuteKernel::new(&kernel);
        launch.set_arg(&a).set_arg(&x).set_arg(&y).set_arg(&(SIZE as i32));
        launch
            .set_global_work_size(SIZE)
            .set_local_work_size(256)
            .enqueue_nd_range(&queue)
            .unwrap();
        queue.enqueue_read_buffer(&y, CL_BLOCKING, 0, &mut host, &[]).unwrap();
        host[SIZE - 1]
    })
}

fn opencl_churn_seconds() -> f64 {
    let (context, queue, kernel) = opencl(sweeps::CHURN, "churn");
    let out = buffer(&context, sweeps::CHURN_ITEMS);
    let mut host = vec![0u32; sweeps::CHURN_ITEMS];
    // SAFETY: the arguments are the kernel's, and the read is blocking.
    let mut run = |rounds: u32| unsafe {
        let mut launch = ExecuteKernel::new(&kernel);
        launch.set_arg(&out).set_arg(&rounds).set_global_work_size(host.len());
        launch.set_local_work_size(64).enqueue_nd_range(&queue).unwrap();
        queue.enqueue_read_buffer(&out, CL_BLOCKING, 0, &mut host, &[]).unwrap();
    };
    run(1);
    let time = seconds(|| run(sweeps::CHURN_ROUNDS));
    assert_eq!(host[0], sweeps::churned(0, sweeps::CHURN_ROUNDS));
    time
}

/// Seconds to write and sync `count` new files in `folder`, which is the least that saving costs.
pub fn save(folder: &Path, content: &[u8], count: usize) -> f64 {
    seconds(|| {
        for number in 0..count {
            let mut file = File::create_new(folder.join(format!("{number}.bin"))).unwrap();
            file.write_all(content).and_then(|()| file.sync_all()).unwrap();
        }
    })
}
