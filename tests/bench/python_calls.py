"""Times warm calls from Python with new arrays, through kernq and PyOpenCL. It prints JSON."""

import json
import statistics
import time

import numpy as np
import pyopencl as cl

import kernq

CODE = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
SPEC = {
    "opencl": {"code": CODE},
    "buffers": {"x": {"output": True}},
    "steps": [{"kernel": "twice", "global": ["x.size"], "args": ["x"]}],
    "require": "device.host_cpu",
}


def through_kernq(x):
    return kernq.run(SPEC, {"x": x}).output("x")


def pyopencl():
    platform = next(it for it in cl.get_platforms() if "Portable" in it.name)
    context = cl.Context(platform.get_devices()[:1])
    queue, kernel = cl.CommandQueue(context), cl.Kernel(cl.Program(context, CODE).build(), "twice")

    def call(x):
        buffer, y = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x), np.empty_like(x)
        kernel(queue, x.shape, None, buffer)
        cl.enqueue_copy(queue, y, buffer)
        return y

    return call


def milliseconds(call, size, rounds):
    times = []
    for _ in range(rounds):
        x = np.random.default_rng().random(size, "f4")
        start = time.perf_counter()
        y = call(x)
        times.append(time.perf_counter() - start)
        assert (y == 2 * x).all()
    return 1e3 * statistics.median(times)


if __name__ == "__main__":
    works = {"4 KiB": (1024, 1000), "64 MB": (16_000_000, 11)}
    calls = {"kernq.run": through_kernq, "PyOpenCL": pyopencl()}
    pairs = [(name, work) for work in works for name in calls]
    print(json.dumps({f"{n}, {w}": milliseconds(calls[n], *works[w]) for n, w in pairs}))
