"""Finding and running outside programs."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(present, reason):
    """Skip the test for want of something, except in CI, where it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name):
    """A program's path; without it, as `require`."""
    path = shutil.which(name)
    require(path, f"{name} is not installed")
    return path


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, (
        f"{done.args}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    )
    return done


@contextlib.contextmanager
def running(*command, log, **options):
    """A program in the background, which is ended on the way out."""
    with log.open("a") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(40)
        finally:
            process.kill()
