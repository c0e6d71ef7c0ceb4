"""Run OpenCL and CUDA kernel jobs on a kernq cluster, with NumPy arrays in and out.

job = kernq.Client().submit("job.toml", arrays={"x": x})
y = job.wait().output("y")
"""

from kernq._client import Client
from kernq._errors import (
    Fault,
    InvalidJobError,
    JobFailedError,
    KernqError,
    NotFoundError,
    RefusedError,
    UnauthorizedError,
    UnreachableError,
)
from kernq._job import Job

__all__ = [
    "Client",
    "Fault",
    "InvalidJobError",
    "Job",
    "JobFailedError",
    "KernqError",
    "NotFoundError",
    "RefusedError",
    "UnauthorizedError",
    "UnreachableError",
]
