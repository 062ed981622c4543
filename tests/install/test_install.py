"""`pip install` gives a working transom away from the checkout, by each way that users take."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scikit_build_core.build import build_sdist

from support.programs import ROOT, run

# With this folder inside the sources, ccache sees the same paths in every copy of them.
SAME_PATHS = "--config-settings=build-dir=build/native"
PINNED = f"--constraint={ROOT / 'constraints.txt'}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a new virtual environment."""
    folder = tmp_path_factory.mktemp("home")
    run(sys.executable, "-m", "venv", folder / "venv")
    return folder


def user_runs(home, program, *arguments):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment.update(TMPDIR=str(home), CCACHE_BASEDIR=str(home), CCACHE_NOHASHDIR="true")
    return run(home / "venv/bin" / program, *arguments, cwd=home, env=environment)


def sdist(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        return home / build_sdist(str(home))


def wheel(home):
    user_runs(home, "pip", "wheel", "--no-deps", SAME_PATHS, sdist(home))
    return next(home.glob("transom-*.whl"))


def git_url(home):
    return f"git+{ROOT.as_uri()}"


def tracked_package_files():
    listed = subprocess.check_output(["git", "ls-files", "*/transom*/*"], cwd=ROOT, text=True)
    return {Path(*Path(line).parts[1:]) for line in listed.splitlines()}


@pytest.mark.parametrize("source", [wheel, sdist, git_url])
def test_it_installs_and_runs(home, source):
    user_runs(home, "pip", "uninstall", "--yes", "transom")
    user_runs(home, "pip", "install", PINNED, SAME_PATHS, source(home))

    [site] = home.glob("venv/lib/python*/site-packages")
    assert [name for name in tracked_package_files() if not (site / name).exists()] == []

    np.save(home / "a.npy", np.uint8([200, 3]))
    result = f"{source.__name__}.npy"
    user_runs(home, "transom", "run", "add", "a.npy", "a.npy", "backend=cpu", "-o", result)
    assert np.load(home / result).tolist() == [255, 6]
    user_runs(home, "python", "-c", "import transom_client, transom_service.http.app")
