"""The examples that download their models, against a real server."""

import subprocess
import sys

import pytest

from support.programs import ROOT
from support.server import serving


@pytest.fixture(scope="module")
def printed():
    def run(script, *arguments):
        command = [sys.executable, ROOT / "examples" / script, "--url", server.url, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    with serving() as server:
        yield run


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
