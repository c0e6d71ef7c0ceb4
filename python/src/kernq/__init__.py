"""Run OpenCL and CUDA kernel jobs here or on a kernq cluster, with arrays in and out.

y = kernq.run("job.toml", arrays={"x": x}).output("y")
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
from kernq._serverless import local, run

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
    "local",
    "run",
]
