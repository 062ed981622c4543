"""Every example in the README and docs/ runs as it is written, against a real server."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support.backends import scheduler_for
from support.onnx_models import model_of, node, tiny_encoder
from support.programs import ROOT, run, tool
from support.server import serving

PATHS = {str(path.relative_to(ROOT / "docs")): path for path in ROOT.glob("docs/**/*.md")}
PATHS["README.md"] = ROOT / "README.md"
PAGES = {name: path.read_text() for name, path in PATHS.items()}
OTHER_TOOLS = re.compile(
    r"^(\w+=\S+ )*(make|docker|kubectl|pytest|python -m (pytest|bench)) ", re.M
)
"""These build, deploy, test or measure the project, which no test can do in passing."""
BACKENDS = {"python.md": "opencl", "opencl.md": "opencl", "gles.md": "gles"}
PRINTED = {
    "README.md": ["transom-info: ", "cast b to f32"],
    "api.md": ['"data":[300,3]', '"cost":{"ops":6,"bytes":36}', "out: s32 [300, 450, 3]"],
    "getting-started.md": ['"data":[[11.0]]', '"shape":[126,224,3]'],
    "onnx.md": ['"outputs":{"logits":', "[101.0,7592.0,102.0]", "f32 [1, 128]"],
}
SAVED = {"storage.md": {"sum.npy": [11, 255], "logits.npy": [[0, 2]]}}
# In full, `check` takes minutes on a device that is emulated.
# The one download is of a model, for which a tiny one with the same inputs is already there.
COMMAND = f"""curl() {{
  case "$*" in *https://huggingface.co/*) return ;; esac
  command curl "$@"
}}
transom() {{
  if [ "$1" = check ]; then set -- "$@" --kernel add --device cpu:0; fi
  if [ "$1" = upload ]; then set -- "$@" --url http://localhost:8000; fi
  {shlex.quote(sys.executable)} -m transom_service "$@"
}}
"""


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def scripts(page):
    return [block for block in blocks(page, "sh") if not OTHER_TOOLS.search(block)]


@pytest.fixture(scope="module")
def address():
    with serving() as server:
        yield server.url.removeprefix("http://")


@pytest.fixture(autouse=True)
def _among_the_readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for name, array in {"a": np.uint8([1, 200]), "b": np.uint8([10, 100])}.items():
        np.save(name, array)
    np.save("image", np.float32([[-1, 2]]))
    Image.fromarray(np.load("examples/photos/cat.npy")).save("photo.jpg")
    relu = node("Relu", "input.1", "logits")
    onnx.save(model_of([relu], {"input.1": [1, 2]}, outputs=["logits"]), "model.onnx")
    encoder = tiny_encoder()
    encoder.graph.input.add(name="token_type_ids", type=encoder.graph.input[0].type)
    onnx.save(encoder, "minilm.onnx")
    np.savez("tokens", input_ids=[[101, 0]], attention_mask=[[1, 0]], token_type_ids=[[0, 0]])


def run_python(page, address=""):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block.replace("localhost:8000", address), page, "exec"), names)
    if "client" in names:
        names["client"].close()
    return names


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_python(page, address):
    scheduler_for(BACKENDS.get(page, "cpu"))
    run_python(page, address)


@pytest.mark.parametrize("page", sorted(filter(scripts, PAGES)))
def test_shell(page, address):
    script = "".join([COMMAND, *scripts(page)]).replace("localhost:8000", address)
    for program in {"curl", "jq"} & set(re.findall(r"\w+", script)):
        tool(program)
    printed = run("bash", "-e", "-o", "pipefail", "-c", script).stdout
    for text in PRINTED.get(page, ()):
        assert text in printed
    for name, values in SAVED.get(page, {}).items():
        assert np.load(name).tolist() == values
    for shown in re.findall(r"!\[.*\]\((.*)\)", PAGES[page]):  # a result that the page shows
        with Image.open(ROOT / shown) as committed, Image.open(Path(shown).name) as made:
            assert np.array_equal(committed, made)
    for saved in Path().glob("*.npy"):
        np.load(saved)  # and not a problem that curl wrote in its place


@pytest.mark.parametrize("page", sorted(PAGES))
def test_what_is_not_run_names_what_exists(page):
    text = PAGES[page]
    subprocess.run(["bash", "-n"], input="".join(blocks(page, "sh")), text=True, check=True)
    for block in blocks(page, "json"):
        json.loads(block)
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"(?:^ *|`)make ([a-z-]+)", text, re.M)) <= set(targets)
    for path in re.findall(
        r"[ `]((?:kernels|service|tests|deploy|examples|bench)/[\w./-]*\w)", text
    ):
        assert list(ROOT.glob(f"{path.partition('NAME')[0]}*")), path
    folder = PATHS[page].parent
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", text):
        assert (folder / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (folder / path).read_text() if path else text, re.M)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, (path, anchor)


def test_the_how_to_page_shows_the_kernel_as_it_is():
    source = (ROOT / "kernels/transom/ops/elementwise/absolute_difference.py").read_text()
    assert blocks("adding-a-kernel.md", "py")[0] == source
    assert len(source.splitlines()) < 38  # with its two lines in the registry, under 40
