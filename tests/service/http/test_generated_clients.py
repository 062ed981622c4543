"""Clients that generators make from /openapi.json, against a real server."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, require, run, tool

JAVASCRIPT = Path(__file__).parent / "javascript"
GENERATOR = ROOT / "build/generator/bin/openapi-python-client"
PROGRAM = """
import importlib, io, pkgutil, sys
import generated
from generated import Client, models
from generated.api.add import run_add
from generated.api.reshape import run_reshape
from generated.types import File

for module in pkgutil.walk_packages(generated.__path__, "generated."):
    importlib.import_module(module.name)
client = Client(sys.argv[1], headers={"Accept": "application/json"})
a = models.Tensor(dtype=models.Dtype.U8, data=[[200, 1]])
body = models.RequestAdd(
    models.RequestAddInputs(a, b=100),
    models.RequestAddParams(models.RequestAddParamsPolicy.WRAP),
)
result = run_add.sync(client=client, body=body)
assert isinstance(result, models.Result) and isinstance(result.outputs["out"], models.Tensor)
print(result.outputs["out"].data, result.info.backend)
frame = dict(body=File(io.BytesIO(bytes(range(4)))), x_dtype="uint8", x_shape="2,2")
print(run_reshape.sync(client=client, shape="4,1", **frame).outputs["out"].data)
print(run_add.sync(client=client, a=1).code)
"""


@pytest.fixture
def description(server, tmp_path):
    (path := tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    return path


def test_openapi_python_client(server, description, tmp_path):
    require(GENERATOR.exists(), f"run make {GENERATOR.relative_to(ROOT)}")
    (tmp_path / "config.yaml").write_text("post_hooks: []")  # formatting takes long
    options = f"--path={description}", "--meta=none", "--config=config.yaml"
    made = run(GENERATOR, "generate", *options, "--output-path=generated", cwd=tmp_path)
    said = made.stdout + made.stderr
    # It has no use for msgpack, npy or pictures, and says so. It must leave nothing else out.
    warnings = re.findall(r"^(?:WARNING|ERROR|Unable).*\n\s*(.*)", said, re.MULTILINE)
    assert {each.rpartition(" ")[0] for each in warnings} == {"Unsupported content type"}
    printed = run(sys.executable, "-c", PROGRAM, server.url, cwd=tmp_path).stdout
    assert printed.splitlines() == ["[[44, 101]] cpu", "[[0], [1], [2], [3]]", "invalid_params"]


def test_openapi_typescript(server, description, tmp_path):
    programs = JAVASCRIPT / "node_modules/.bin"
    require((programs / "tsc").exists(), f"run npm install in {JAVASCRIPT}")
    (tmp_path / "node_modules").symlink_to(programs.parent)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(JAVASCRIPT / "documented.ts", tmp_path)
    run(programs / "openapi-typescript", description, "--output=api.ts", cwd=tmp_path)
    options = "--strict", "--module", "nodenext", "--target", "es2022", "--skipLibCheck"
    run(programs / "tsc", *options, "documented.ts", cwd=tmp_path)
    printed = run(tool("node"), tmp_path / "documented.js", server.url).stdout
    assert json.loads(printed) == [
        [300, 3],
        [[26], ["NaN"]],
        [[1, 2]],
        [[1], [2]],
        {"dtype": "s16", "shape": [3, 3]},
        [[0, 5]],
        "invalid_params",
    ]
