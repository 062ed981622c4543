"""The examples, against a real server. The classifier gets a small network, not a download."""

import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image, ImageOps

import transom
from bench import networks
from support.programs import ROOT, run, tool
from support.server import serving
from transom_client import Client

EXAMPLES = ROOT / "examples"
PHOTOS = EXAMPLES / "photos"


@pytest.fixture(scope="module")
def url():
    with serving() as server:
        yield server.url


def script(name, url, *arguments):
    return run(sys.executable, EXAMPLES / name, "--url", url, *arguments).stdout


def pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture, int)


def test_the_search_agrees_with_numpy(url):
    assert "NumPy agrees" in script("search.py", url)


def test_a_thumbnail_is_pillows(url, tmp_path):
    tool("curl")
    run(EXAMPLES / "thumbnail.sh", PHOTOS / "dandelion.jpg", tmp_path / "small.jpg", url)
    with Image.open(PHOTOS / "dandelion.jpg") as photo, Image.open(tmp_path / "small.jpg") as small:
        want = np.asarray(photo.resize((256, 144), Image.Resampling.LANCZOS), int)
        assert small.format == "JPEG"
        assert np.abs(np.asarray(small) - want).mean() < 4  # what JPEG loses


def test_a_page_is_binarised_by_its_local_means(url, tmp_path):
    script("threshold.py", url, "-o", tmp_path / "paper.png")
    page, paper = (pixels(path) for path in (PHOTOS / "page.png", tmp_path / "paper.png"))
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(page, 15, "reflect"), (31, 31))
    margin = page - 0.85 * squares.mean((2, 3))
    is_clear = np.abs(margin) > 1  # of what the nodes round
    assert is_clear.mean() > 0.98
    assert np.array_equal(paper[is_clear], 255 * (margin[is_clear] > 0))
    assert page[paper == 255].min() < page[paper == 0].max() - 100  # no one level would do


def test_motion_is_found_where_the_cat_went_and_nowhere_else(url, tmp_path):
    printed = script("motion.py", url, "-o", tmp_path / "motion.png")
    mask = pixels(tmp_path / "motion.png") > 0
    assert f"{mask.mean():.1%} of the frame" in printed
    assert mask[220:280, 20:130].mean() > 0.7
    mask[220 - 6 : 280 + 6, 20 - 6 : 130 + 6] = False  # the blur and the dilation reach 6 pixels
    assert not mask.any()


def test_the_classifier_takes_a_jpeg_to_its_top_five(url, tmp_path):
    example, photo = runpy.run_path(EXAMPLES / "classify.py"), PHOTOS / "cat.jpg"
    model = onnx.load_from_string(networks.float_model("ResNet-18", width=0.125))
    model.graph.input[0].name = model.graph.node[0].input[0] = "image"
    floats, integers = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(model, floats, save_as_external_data=True)
    example["quantize"](floats, integers, [photo, PHOTOS / "coffee.npy"])
    network = transom.load_onnx(integers)
    with Client(url) as client:
        graph_url = f"{url}/v1/graphs/{client.graph(example['pipeline'](network)).id}"
    probabilities, classes = zip(*example["classify"](graph_url, photo), strict=True)

    with Image.open(photo) as picture:
        covering = ImageOps.cover(picture, (256, 256), Image.Resampling.BICUBIC)
    centre = np.float32(covering)[16:240, 80:304] / 255
    image = ((centre - example["MEAN"]) / example["DEVIATION"]).transpose(2, 0, 1)[None]
    logits = network.run({"image": image})["logits"].numpy()
    assert list(classes) == np.argsort(-logits[0], stable=True)[:5].tolist()
    shares = np.exp(logits[0] - logits.max())
    assert probabilities == pytest.approx(shares[list(classes)] / shares.sum(), 1e-4)
    assert len(list(example["classify"](graph_url, PHOTOS / "cat.npy"))) == 5

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [expected] = onnxruntime.InferenceSession(integers, options).run(None, {"image": image})
    assert np.abs(logits - expected).mean() < 0.03 * expected.std()


def refusal(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert "Traceback" not in done.stderr
    return done.stderr


def as_black_on_clear(gray):
    return Image.fromarray(np.uint8(np.stack([0 * gray] * 3 + [255 - gray], -1)))


def test_a_thumbnail_keeps_transparency_or_says_why_not(url, tmp_path):
    tool("curl")
    thumbnail, logo = EXAMPLES / "thumbnail.sh", tmp_path / "logo.png"
    as_black_on_clear(pixels(PHOTOS / "page.png")).save(logo)
    assert "usage" in refusal(thumbnail)
    assert "ask for PNG" in refusal(thumbnail, logo, tmp_path / "small.jpg", url)
    assert not (tmp_path / "small.jpg").exists()
    run(thumbnail, logo, tmp_path / "small.png", url)
    assert pixels(tmp_path / "small.png")[..., 3].std() > 10


@pytest.mark.parametrize(
    "recode", [as_black_on_clear, lambda gray: Image.fromarray(np.uint16(gray * 257))]
)
def test_a_deep_or_clear_page_gives_the_same_ink(url, tmp_path, recode):
    recode(pixels(PHOTOS / "page.png")).save(tmp_path / "page.png")
    output = "-o", tmp_path / "paper.png"
    want = script("threshold.py", url, *output)
    assert script("threshold.py", url, tmp_path / "page.png", *output) == want


def test_frames_of_two_sizes_are_refused(url):
    frames = PHOTOS / "cat.jpg", PHOTOS / "page.png"
    assert "one size" in refusal(sys.executable, EXAMPLES / "motion.py", "--url", url, *frames)


@pytest.mark.parametrize("name", ["classify.py", "sentences.py", "transcribe.py"])
def test_a_missing_package_gives_the_command_that_installs_it(name):
    hide = "import runpy, sys; sys.modules['onnxruntime'] = sys.modules['tokenizers'] = None"
    program = f"{hide}; runpy.run_path({str(EXAMPLES / name)!r})"
    assert "pip install" in refusal(sys.executable, "-c", program)
