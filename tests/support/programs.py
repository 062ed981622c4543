"""Finding and running outside programs."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.fail(f"{', '.join(missing)} not on PATH; docs/deployment.md says where to get them")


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
