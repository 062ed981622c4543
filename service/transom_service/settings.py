"""The server's settings. Each is a flag of `transom serve` and a TRANSOM_* variable."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import ByteSize, Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from transom.formats.allowance import DEFAULT_BODY_BYTES, DEFAULT_LIST_BYTES
from transom.planner import Limits

Bytes = Annotated[ByteSize, Field(gt=0)]
"""A size, written as a number of bytes or like 512MiB."""
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_DEFAULT_PORT = 8000
_JOB_LIMITS = Limits()


class Settings(BaseSettings):
    """A field's docstring is its help text."""

    model_config = SettingsConfigDict(
        env_prefix="TRANSOM_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=_DEFAULT_PORT, ge=0, le=65535)
    """The port to listen on."""
    workers: int = Field(default=1, ge=1, le=1024)
    """Server processes, which share the port, the threads and the memory budget."""
    threads: int | None = Field(default=None, ge=1)
    """Compute threads over all workers. By default, as many as the CPU limit allows."""
    warm_up: bool = True
    """Open every device and build its programs before reporting ready."""

    max_body_bytes: Bytes = ByteSize(DEFAULT_BODY_BYTES)
    """The largest request body, before and after decompression."""
    max_list_bytes: Bytes = ByteSize(DEFAULT_LIST_BYTES)
    """How much of a body may be lists of numbers rather than bytes."""
    max_output_bytes: Bytes = ByteSize(_JOB_LIMITS.output_bytes)
    """The most that a job's outputs may take, and likewise its live intermediates."""
    max_ops: int = Field(default=_JOB_LIMITS.ops, gt=0)
    """The most arithmetic operations in one job."""
    max_waiting: int = Field(default=1024, ge=1)
    """Jobs that may wait in each worker's queue."""
    memory_budget: Bytes | None = None
    """Memory for all requests in flight, over all workers. By default, half the memory limit."""
    deadline_seconds: Seconds = 60
    """The longest that a job may take, queueing included."""
    body_timeout_seconds: Seconds = 30
    """How long a request's body or its reply may stall."""

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: Any) -> Any:
        """Kubernetes sets TRANSOM_PORT=tcp://... wherever a Service is called transom."""
        return _DEFAULT_PORT if isinstance(value, str) and value.startswith("tcp://") else value

    @property
    def job_limits(self) -> Limits:
        return Limits(self.max_output_bytes, self.max_ops)

    @property
    def worker_budget_bytes(self) -> int:
        return (self.memory_budget or memory_limit() // 2) // self.workers


def memory_limit(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of this process's control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = {Path("/")}  # a container sees its own group as the root
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                groups |= {Path(path), *Path(path).parents}
    for group in groups:
        for file in (f".{group}/memory.max", f"memory{group}/memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((root / "sys/fs/cgroup" / file).read_text()))
    return min(limits)
