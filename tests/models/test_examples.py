"""The examples that download their models, against a real server."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from support.programs import ROOT
from support.server import serving
from transom_client import Client


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        yield running


@pytest.fixture(scope="module")
def printed(server):
    def run(script, *arguments):
        command = [sys.executable, ROOT / "examples" / script, "--url", server.url, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


def test_each_question_finds_its_sentence(printed):
    best = printed("sentences.py").splitlines()[1::4]
    for line, word in zip(best, ("dough", "laptop", "interest"), strict=True):
        assert word in line


def test_whisper_understands_piper(printed):
    assert "quick brown fox jumps over the lazy dog" in printed("transcribe.py").lower()


def test_the_classifier_sees_a_cat_and_a_coffee(printed):
    photos = [ROOT / "examples/photos" / name for name in ("cat.jpg", "coffee.jpg")]
    cat, coffee = printed("classify.py", *photos).splitlines()[1:12:6]
    assert "cat" in cat
    assert "espresso" in coffee


def test_blank_lines_are_no_sentences(printed, tmp_path):
    (tmp_path / "lines.txt").write_text("\nCats purr.\n  \nDogs bark.\n")
    found = printed("sentences.py", "kitten", "--corpus", tmp_path / "lines.txt").splitlines()[1:-1]
    assert [line.split()[1] for line in found] == ["Cats", "Dogs"]


@pytest.mark.parametrize("subtype", ["FLOAT", "PCM_24"])
def test_long_speech_is_all_heard_and_leaves_no_tensors(server, printed, tmp_path, subtype):
    with Client(server.url) as client:
        sound, rate = runpy.run_path(ROOT / "examples/transcribe.py")["speak"](client)
        speech = np.concatenate([sound, np.zeros(61 * rate), sound])
        soundfile.write(tmp_path / "long.wav", speech, rate, subtype)
        lines = printed("transcribe.py", tmp_path / "long.wav").splitlines()
        assert ["brown fox" in line.lower() for line in lines] == [True, True]
        assert not [each for each in client.tensors() if 1500 in each["shape"][1:]]


def test_the_manual_embeds_a_sentence():
    [program] = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/onnx.md").read_text(), re.S | re.M)
    exec(program, names := {})
    assert names["embedding"].shape == (384,)
