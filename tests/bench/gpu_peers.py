"""Peers on an NVIDIA GPU: `gpu_peers.py profile SIZE...` or `gpu_peers.py tune`. It prints JSON."""

import json
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import cupy
import numpy

HERE = Path(__file__).parent


def profile(*sizes):
    """The median microseconds of the saxpy kernel at each size, by CUPTI through PyTorch."""
    import torch

    source = (HERE.parents[1] / "examples/saxpy/saxpy.cu").read_text()
    kernel = cupy.RawKernel(f'extern "C" {{ {source} }}', "saxpy")
    torch.cuda.init()
    medians = []
    for size in map(int, sizes):
        x, y = cupy.ones(size, "f4"), cupy.ones(size, "f4")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as run:
            for _ in range(100):
                kernel((size // 256,), (256,), (numpy.float32(2), x, y, numpy.int32(size)))
                cupy.cuda.runtime.deviceSynchronize()
        medians.append(statistics.median(e.device_time for e in run.events() if e.name == "saxpy"))
    return medians


def tune():
    """The seconds in which Kernel Tuner compiles and times each form of variant.cu."""
    from kernel_tuner import tune_kernel

    space = {"DEPTH": list(range(20, 40)), "WIDTH": list(range(20, 30)), "block_size_x": [32]}
    # kernq's clock also starts with a context made and the compiler loaded.
    cupy.arange(2).sum().item()
    source, start = (HERE / "variant.cu").read_text(), time.perf_counter()
    out = numpy.zeros(32, "u4")
    # It notes the GPU's UUID, and fails on one with a zero byte, at which CuPy cuts it short.
    with mock.patch("kernel_tuner.backends.cupy.uuid"):
        results, _ = tune_kernel("variant", source, 32, [out], space, lang="cupy", quiet=True)
    assert len(results) == 200 and all(result["time"] > 0 for result in results)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps({"profile": profile, "tune": tune}[sys.argv[1]](*sys.argv[2:])))
