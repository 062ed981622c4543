"""Requests generated from the OpenAPI description get replies that it describes."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

from support.fuzzing import SECONDS, SMALL_LIMITS
from support.samples import SEED
from support.server import PATIENCE, serving_process
from transom.ops.registry import KERNELS

HOOKS = Path(__file__).with_name("server_errors.py")
CHECKS = (
    "no_unasked_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)
OTHER_PATHS = "|^(?!/v1/kernels/[^{])"
ROUNDS = [["reduce"], *(list(KERNELS)[start : start + 16] for start in range(0, len(KERNELS), 16))]
"""The kernels of each. The first has the other routes too, and is all of the short form."""


def test_schemathesis(tmp_path):
    # Room for whatever it stores, since a full store's 507 would count as a server error.
    limits = {**SMALL_LIMITS, "max_store_bytes": 1 << 30, "log_level": "error"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    deadline, seed = time.monotonic() + SECONDS, SEED
    with serving_process(*flags) as server:
        for kernels in itertools.cycle(ROUNDS) if SECONDS else ROUNDS[:1]:
            if seed > SEED and time.monotonic() > deadline:
                break
            paths = f"^/v1/kernels/({'|'.join(kernels)})/"
            subprocess.run(
                [
                    *(
                        sys.executable,
                        "-m",
                        "schemathesis.cli",
                        "run",
                        f"{server.url}/openapi.json",
                    ),
                    f"--checks={','.join(CHECKS)}",
                    f"--phases={'examples,fuzzing' if SECONDS else 'fuzzing'}",
                    f"--max-examples={10 if SECONDS else 5}",
                    f"--seed={seed}",
                    f"--request-timeout={PATIENCE}",
                    "--suppress-health-check=all",
                    "--warnings=off",
                    "--no-color",
                    f"--include-path-regex={paths}" + OTHER_PATHS * (kernels is ROUNDS[0]),
                ],
                cwd=tmp_path,
                env={**os.environ, "SCHEMATHESIS_HOOKS": str(HOOKS)},
                check=True,
            )
            seed += 1
