"""The examples, against a real server. The classifier gets a small network, not a download."""

import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest

import transom
from bench import networks
from support.programs import ROOT
from support.server import serving
from transom_client import Client

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def url():
    with serving() as server:
        yield server.url


@pytest.mark.parametrize(("script", "checks"), [("search.py", 1), ("threshold.py", 3)])
def test_a_script_agrees_with_numpy(url, script, checks):
    command = [sys.executable, EXAMPLES / script, "--url", url]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.count("NumPy agrees") == checks


def test_thresholding_survives_an_integral_image_that_wraps():
    example = runpy.run_path(EXAMPLES / "threshold.py")
    page = np.full((4200, 4200), 255, np.uint8)
    page[-40:, -40:] = example["shadowed_page"](40, 40)[0]
    paper = example["threshold_graph"]().run({"page": page})["paper"].numpy()
    assert np.array_equal(
        paper[-60:, -60:], example["threshold_in_numpy"](page[-99:, -99:])[-60:, -60:]
    )


def test_the_classifier_takes_a_frame_to_its_top_five(url, tmp_path):
    example = runpy.run_path(EXAMPLES / "classify.py")
    model = onnx.load_from_string(networks.float_model("ResNet-18", width=0.125))
    model.graph.input[0].name = model.graph.node[0].input[0] = "image"
    onnx.save(model, tmp_path / "float.onnx", save_as_external_data=True)
    frame = np.load(EXAMPLES / "photos" / "cat.npy")
    example["quantize"](tmp_path / "float.onnx", tmp_path / "int8.onnx", [frame])
    with Client(url) as client:
        graph = example["pipeline"](transom.load_onnx(tmp_path / "int8.onnx"))
        result = client.graph(graph).run({"frame": frame})
    image, logits = example["normalise"](transom, frame).numpy(), result["logits"].numpy()
    [expected] = example["unoptimised_session"](tmp_path / "int8.onnx").run(None, {"image": image})
    assert np.abs(logits - expected).mean() < 0.03 * expected.std()
    assert np.array_equal(result["classes"], np.argsort(-logits, stable=True)[:, :5])
