"""The device pool, and the queue that splits, batches and places jobs on it."""

from transom.runtime.scheduler.job import Job, prepare_job
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.scheduler import Scheduler, default_scheduler

__all__ = ["DevicePool", "Job", "Scheduler", "default_scheduler", "prepare_job"]
