"""The examples that download their models, against a real server."""

import subprocess
import sys

import pytest

from support.programs import ROOT
from support.server import serving


@pytest.fixture(scope="module")
def printed():
    def run(script):
        command = [sys.executable, ROOT / "examples" / script, "--url", server.url]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    with serving() as server:
        yield run


def test_each_question_finds_its_sentence(printed):
    best = printed("sentences.py").splitlines()[1::4]
    for line, word in zip(best, ("dough", "laptop", "interest"), strict=True):
        assert word in line


def test_whisper_understands_piper(printed):
    assert "quick brown fox jumps over the lazy dog" in printed("transcribe.py").lower()
