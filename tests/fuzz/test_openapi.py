"""Requests generated from the OpenAPI description get replies that it describes."""

import os
import subprocess
import sys
import time
from pathlib import Path

from support.fuzzing import SECONDS, SMALL_LIMITS
from support.samples import SEED
from support.server import serving_process

HOOKS = Path(__file__).with_name("server_errors.py")
CHECKS = (
    "no_unasked_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


def test_schemathesis(tmp_path):
    # Room for whatever it stores, since a full store's 507 would count as a server error.
    limits = {**SMALL_LIMITS, "max_store_bytes": 1 << 30, "log_level": "error"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    deadline, seed = time.monotonic() + SECONDS, SEED
    with serving_process(*flags) as server:
        while seed == SEED or time.monotonic() < deadline:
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
                    f"--max-examples={25 if SECONDS else 5}",
                    f"--seed={seed}",
                    "--suppress-health-check=all",
                    "--warnings=off",
                    "--no-color",
                    # In the short form, one kernel stands for the others, whose schemas are alike.
                    *([] if SECONDS else ["--exclude-path-regex=^/v1/kernels/(?!reduce/|[{])."]),
                ],
                cwd=tmp_path,
                env={**os.environ, "SCHEMATHESIS_HOOKS": str(HOOKS)},
                check=True,
            )
            seed += 1
