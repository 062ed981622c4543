"""The device pool, and the queue that splits, batches and places jobs on it."""

from transom.runtime.scheduler.job import Job, prepare_job
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.scheduler import Scheduler

__all__ = ["DevicePool", "Job", "Scheduler", "prepare_job"]
