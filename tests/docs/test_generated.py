import subprocess
import sys

from support.programs import ROOT

GENERATOR = ROOT / "docs" / "generate.py"


def test_the_kernel_reference_and_the_stubs_are_current():
    done = subprocess.run([sys.executable, GENERATOR, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
