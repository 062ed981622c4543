"""Programs and libraries that people really send tensors with."""

import io
import json
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.programs import ROOT, require, tool
from support.wire import ADD, assert_same, npy
from transom_client import Client

PHOTOS = ROOT / "examples" / "photos"
JAVASCRIPT = Path(__file__).parent / "javascript"
CAT, COFFEE = np.load(PHOTOS / "cat.npy"), np.load(PHOTOS / "coffee.npy")


def curl(*arguments):
    command = [tool("curl"), "-sS", "--noproxy", "*", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, cwd=PHOTOS).stdout


def test_curl_adds_two_photographs(server, tmp_path):
    path = tmp_path / "sum.npy"
    headers = curl("-F", "a=@cat.npy", "-F", "b=@coffee.npy", server.url + ADD, "-o", path, "-D-")
    assert_same(np.load(path), np.minimum(CAT.astype(np.int16) + COFFEE, 255).astype(np.uint8))
    assert b'"backend":"cpu"' in headers


@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"], ["--http1.0"]])
def test_curl_posts_a_large_file_with_its_default_headers(server, tmp_path, framing):
    a, b = np.tile(CAT, (2, 1, 1)), np.tile(COFFEE, (2, 1, 1))  # enough for Expect: 100-continue
    np.savez(tmp_path / "in.npz", a, b)
    url = f"{server.url}{ADD}?out.dtype=s16"
    curl("--data-binary", f"@{tmp_path}/in.npz", url, *framing, "-o", tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), a.astype(np.int16) + b)


def test_curls_text_flag_gets_a_pointer_to_the_binary_one(server):
    refusal = json.loads(curl("-d", "@cat.npy", f"{server.url}/v1/kernels/integral_image/run"))
    assert "--data-binary" in refusal["hint"]


def test_javascript_libraries_get_the_sum_or_the_way_to_it(server):
    require((JAVASCRIPT / "node_modules").is_dir(), f"run npm install in {JAVASCRIPT}")
    command = [tool("node"), JAVASCRIPT / "send.mjs", server.url + ADD]
    replies = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for name in ("typed array", "list", "msgpackr", "json", "form"):
        assert replies[name] == [2, 1, -4, 16], name
    assert "Uint8Array" in replies["array buffer"]
    assert "Array.from" in replies["json typed array"]
    assert "encodeUndefinedAsNil" in replies["msgpackr undefined"]
    assert "useRecords" in replies["msgpackr records"]


def test_pytorch_tensors_go_both_ways_through_dlpack(server):
    torch = pytest.importorskip("torch")
    a = torch.arange(60_000.0).reshape(200, 300).T.requires_grad_()
    with Client(server.url) as client:
        for rows in (1, 300):
            result = torch.from_dlpack(client.run("add", a[:rows], a[:rows]))
            assert torch.equal(result, 2 * a[:rows])


def test_a_length_may_be_padded_with_any_number_of_zeros(server):
    body = '{"inputs": {"a": [1], "b": [2]}}'
    reply = curl("-H", f"Content-Length: {len(body):05000}", "--json", body, server.url + ADD)
    assert json.loads(reply)["outputs"]["out"]["data"] == [3]


@pytest.fixture
def npz_reply(server):
    return server.http.post("/v1/kernels/top_k/run?k=2", content=npy(np.float32([1, 3, 2]))).content


def test_an_npz_reply_has_each_members_size_before_its_data(npz_reply):
    members = zipfile.ZipFile(io.BytesIO(npz_reply)).infolist()
    assert len(members) == 2
    for member in members:
        flags, *stated = struct.unpack_from("<6xH6xIII", npz_reply, member.header_offset)
        assert not flags & 8  # which would say that a data descriptor follows
        assert stated == [member.CRC, member.file_size, member.file_size]


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no JDK")
def test_java_reads_an_npz_reply_as_a_stream(npz_reply):
    command = ["java", Path(__file__).with_name("ReadNpz.java")]
    read = subprocess.run(command, input=npz_reply, stdout=subprocess.PIPE, check=True)
    assert read.stdout.split() == [b"values.npy", b"136", b"indices.npy", b"136"]
