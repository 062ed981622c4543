"""Pictures and raw frames in, and pictures out."""

import json
import struct
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image

from support.monitoring import host_scheduler
from support.pictures import (
    DEEP,
    GRAY,
    RGB,
    RGBA,
    SHOWN,
    TOO_DEEP,
    frames,
    opened,
    png,
    saved,
    tiff,
    two_pages,
)
from support.programs import ROOT
from support.server import serving
from support.wire import assert_same, fields, npy, npz, output, packed, problem
from transom.formats import pictures
from transom_client import Client

COPY = "/v1/kernels/slice/run"
RAW = {"content-type": "application/octet-stream"}
KINDS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP")


@pytest.mark.parametrize("name", SHOWN)
def test_a_picture_arrives_as_people_see_it(server, name):
    file, want = SHOWN[name]
    assert_same(output(server.http.post(COPY, content=file)), want)
    assert_same(output(server.http.post(COPY, files={"x": file})), want)
    stored = server.http.post("/v1/tensors", content=file).json()
    assert stored["id"] == server.http.post("/v1/tensors", content=npy(want)).json()["id"]


def test_the_bytes_decide_which_kind_of_picture_it_is(server):
    for content_type in ("image/jpeg", "image/png", "application/octet-stream"):
        reply = server.http.post(COPY, content=saved(RGB), headers={"content-type": content_type})
        assert_same(output(reply), RGB)


def test_mode_converts_and_keeps_the_depth(server):
    def read(file, mode):
        return server.http.post(COPY, files={"x": file}, data={"x.mode": mode})

    luma = (RGB.astype(int) @ [19595, 38470, 7471] + 32768) >> 16
    assert_same(output(read(saved(RGBA), "gray")), np.uint8(luma))
    assert_same(output(read(saved(RGBA), "RGB")), RGB)
    assert_same(output(read(saved(DEEP), "gray")), DEEP)
    for gray in (GRAY, DEEP):
        assert_same(output(read(saved(gray), "rgb")), np.dstack([gray] * 3))
    file, want = SHOWN["clear palette"]
    assert_same(output(read(file, "rgb")), want[..., :3])
    problem(read(saved(RGB), "bgr"), "invalid_tensor", "rgb or gray")
    problem(read(npy(RGB), "gray"), "invalid_tensor", "only to a picture")
    stored = server.http.post("/v1/tensors?mode=gray&dtype=f32", files={"any": saved(RGB)})
    assert stored.json()["spec"] == {"dtype": "f32", "shape": [6, 10]}


def stereo_pair():
    file = frames("MPO")
    second_entry = file.index(struct.pack("<L", 0x030000), file.index(b"MPF\0") + 50) + 16
    return file[:second_entry] + struct.pack("<L", 0x020002) + file[second_entry + 4 :]


LOSSY = {
    **TOO_DEEP,
    **{f"two {kind} frames": (frames(kind), "several frames") for kind in ("PNG", "WEBP", "TIFF")},
    "a stereo pair": (stereo_pair(), "several frames"),
    "a camera's raw file": (tiff(RGB, {254: 1}), "several frames"),
    "a preview first": (two_pages({254: 1}, {}), "several frames"),
}


@pytest.mark.parametrize("name", LOSSY)
def test_nothing_is_silently_reduced(server, name):
    file, cause = LOSSY[name]
    problem(server.http.post(COPY, content=file), "invalid_tensor", cause)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_says_so(server, kind):
    file = saved(np.tile(RGB, (4, 4, 1)), kind)
    for kept in (20, len(file) // 2, len(file) - 30):
        problem(server.http.post(COPY, content=file[:kept]), "malformed_body", "truncated")


@pytest.mark.parametrize("kind", ["GIF", "PPM", "ICO", "EPS", "TGA", "PCX"])
def test_no_other_decoder_runs(server, kind):
    file = saved(np.tile(RGB, (4, 4, 1)), kind)
    problem(server.http.post(COPY, files={"x": file}), "malformed_body", "JPEG, PNG, WebP")
    declared = server.http.post(COPY, content=file, headers={"content-type": "image/png"})
    problem(declared, "malformed_body", "JPEG, PNG, WebP")


def claiming(kind, side):
    """A small file whose header gives both sides as `side`."""
    if kind == "PNG":
        return png(side, side, 8, 2, b"")
    if kind == "TIFF":
        return tiff(RGB, {256: side, 257: side})
    file = saved(RGB, kind, lossless=True)
    if kind == "JPEG":
        return file.replace(b"\x08\0\x06\0\x0a", struct.pack(">BHH", 8, side, side))
    if kind == "BMP":
        return file[:18] + struct.pack("<II", side, side) + file[26:]
    return file[:21] + struct.pack("<I", (side - 1) * (1 + 2**14)) + file[25:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_huge_claim_is_refused_before_any_decoding(server, monkeypatch, kind):
    monkeypatch.delattr(pictures, "read_pixels")
    problem(server.http.post(COPY, content=claiming(kind, 16_000)), "body_too_large")


def test_the_budget_is_charged_from_the_header(monkeypatch):
    monkeypatch.delattr(pictures, "read_pixels")
    with serving(host_scheduler(), memory_budget=64 << 20) as small:
        for file in (claiming("PNG", 4000), png(1, 10**7, 1, 0, b"")):
            problem(small.http.post(COPY, content=file), "body_too_large", "memory budget is")
        tiled = tiff(RGB, {322: 2**15, 323: 2**15})
        problem(small.http.post(COPY, content=tiled), "body_too_large", "a tile")


def test_even_a_small_picture_is_coded_off_the_event_loop(server, monkeypatch):
    file, threads = saved(RGB), []
    for owner, name in ((pictures, "read_pixels"), (Image, "fromarray")):

        def spy(*arguments, real=getattr(owner, name)):  # noqa: B008
            threads.append(threading.current_thread().name)
            return real(*arguments)

        monkeypatch.setattr(owner, name, spy)
    assert server.http.post(COPY, content=file, headers={"accept": "image/png"}).is_success
    assert [name.startswith("transom-codec") for name in threads] == [True, True]


def ask(server, array, accept):
    return server.http.post(COPY, content=npy(array), headers={"accept": accept})


def test_png_and_webp_replies_are_exact(server):
    cases = [("png", each) for each in (GRAY, DEEP, RGB, RGBA, RGBA[..., :2], RGBA[..., :1])]
    for kind, array in [*cases, ("webp", RGB), ("webp", RGBA * np.uint8([1, 1, 1, 0]))]:
        reply = ask(server, array, f"image/{kind}")
        assert reply.headers["content-type"] == f"image/{kind}"
        assert json.loads(reply.headers["transom-output"])["shape"] == list(array.shape)
        assert_same(np.asarray(opened(reply.content)), array.squeeze())
    stored = server.http.post("/v1/tensors", content=npy(RGB)).json()["id"]
    reply = server.http.get(f"/v1/tensors/{stored}", headers={"accept": "image/png"})
    assert_same(np.asarray(opened(reply.content)), RGB)


@pytest.mark.parametrize(
    ("array", "kind", "way"),
    [
        (np.float32(GRAY), "png", "cast it to u8"),
        (np.uint16(RGB), "png", "cast it to u8"),
        (RGB.transpose(2, 0, 1), "png", "transpose"),
        (RGB[None], "png", "reshape"),
        (GRAY[:0], "png", "[H, W]"),
        (RGBA, "jpeg", "no alpha"),
        (DEEP, "webp", "only PNG"),
        (np.zeros((1, 16_384), np.uint8), "webp", "16,383"),
    ],
)
def test_a_result_that_is_no_picture_is_refused_with_the_way_out(server, array, kind, way):
    problem(ask(server, array, f"image/{kind}"), "not_acceptable", way, "npy")


@pytest.mark.parametrize(
    ("array", "accept", "chosen"),
    [
        (RGB, "*/*", "application/x-npy"),
        (RGB, "image/*", "image/png"),
        (RGB, "image/jpeg, image/png;q=0.9, */*;q=0.1", "image/jpeg"),
        (RGBA, "image/jpeg, image/png;q=0.9", "image/png"),
        (np.float32(RGB), "image/png, application/json;q=0.1", "application/json"),
        (RGB, "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", "application/x-npy"),
    ],
)
def test_the_best_format_that_holds_the_result_is_chosen(server, array, accept, chosen):
    assert ask(server, array, accept).headers["content-type"] == chosen


def test_a_raw_frame_may_start_with_anything(server):
    starts = (b"", b"\x80", b"\x81" * 60, b"{", b"[" * 60, b"\xff\xd8\xff", b"\x1f\x8b", b"II*")
    query = "x.dtype=u8&x.shape=6,10"
    for frame in (GRAY.tobytes(), *(start.ljust(60, b"\0") for start in starts)):
        want = np.frombuffer(frame, np.uint8).reshape(6, 10)
        assert_same(output(server.http.post(f"{COPY}?{query}", content=frame, headers=RAW)), want)
        assert_same(output(server.http.post(f"{COPY}?{query}", files={"x": frame})), want)
        stored = server.http.post("/v1/tensors?dtype=u8&shape=6,10", content=frame, headers=RAW)
        assert stored.json() == server.http.post("/v1/tensors", content=npy(want)).json()


def test_a_raw_frame_has_strides_and_a_checked_size(server):
    def send(query, frame):
        return server.http.post(f"{COPY}?{query}", content=frame.tobytes(), headers=RAW)

    for frame in (DEEP, ~DEEP):  # the second finds the first's prepared call
        assert_same(output(send("x.dtype=u16&x.shape=6,7&x.strides=20,2", frame)), frame[:, :7])
    problem(send("x.dtype=u8&x.shape=6,9", 0 * GRAY), "invalid_tensor", "60 bytes", "strides")
    problem(send("x.shape=6,10", GRAY), "malformed_body", "NAME.dtype")
    problem(send("", GRAY * 0 + 7), "malformed_body", "NAME.shape")


def test_other_formats_are_still_recognised_as_octet_stream(server):
    document = json.dumps({"Inputs": {"x": {"data": GRAY.tolist()}}}, indent=2)
    texts = (document.encode(), document.encode("utf-16"))
    for body in (npy(GRAY), npz(GRAY), packed(x=GRAY), saved(GRAY), *texts):
        reply = server.http.post(f"{COPY}?x.dtype=u8&x.shape=6,10", content=body, headers=RAW)
        assert_same(output(reply), GRAY)
    path, want = "/v1/tensors?dtype=u8&shape=6,10", {**fields(GRAY), "data": GRAY.tolist()}
    for tensor in (want, want["data"]):
        stored = server.http.post(path, content=json.dumps(tensor), headers=RAW).json()
        assert server.http.get(f"/v1/tensors/{stored['id']}").json() == want


def test_the_client_sends_a_pillow_image_as_it_is_seen(server):
    file, want = SHOWN["a phone held upright"]
    with Client(server.url) as client:
        assert_same(client.run("slice", opened(file)).numpy(), want)


def test_curl_makes_a_thumbnail(server, tmp_path):
    photo = Image.fromarray(np.load(ROOT / "examples/photos/cat.npy"))
    photo.save(tmp_path / "photo.jpg", quality=95)
    url = f"{server.url}/v1/kernels/resize/run?size=240,320"
    for kind in ("png", "jpeg"):
        words = ["-F", "x=@photo.jpg", "-H", f"Accept: image/{kind}", url, "-o", "small"]
        subprocess.run(["curl", "-sSf", "--noproxy", "*", *words], cwd=tmp_path, check=True)
        small = opened((tmp_path / "small").read_bytes())
        assert (small.format, small.size) == (kind.upper(), (320, 240))
        assert np.abs(np.float32(small) - np.float32(photo.resize(small.size))).mean() < 4


def test_a_small_tensor_may_be_typed_beside_a_picture(server):
    url, files, shift = "/v1/kernels/warp/run", {"x": saved(GRAY)}, "[[1, 0, 1.0], [0, 1, 0]]"
    for typed in ({"data": {"matrix": shift}}, {"params": {"matrix": shift}}):
        assert_same(output(server.http.post(url, files=files, **typed))[:, :-1], GRAY[:, 1:])
    for text in ("[[1, 0", "1,5", "[" * 5000, "[[1], [2, 3]]", "[{}]", "[null]", '["a"]'):
        assert server.http.post(url, files=files, data={"matrix": text}).status_code == 422


def test_no_query_is_offered_that_would_refuse_a_deep_picture(server):
    reply = server.http.post("/v1/kernels/equalize_histogram/run", files={"x": saved(DEEP)})
    assert reply.json()["hint"].endswith("first divide it by 257; (u8) -> u8 is supported")


def test_an_nv12_frame_with_its_pictures_shape_is_told_its_own(server):
    reply = server.http.post(f"{COPY}?x.dtype=u8&x.shape=4,8", content=bytes(48), headers=RAW)
    problem(reply, "invalid_tensor", "its shape is [6, 8]")


@pytest.mark.parametrize("inputs", ["hello world", {"x": "hello"}, {"x": ["hello", "world"]}])
def test_a_sentence_is_sent_to_a_tokenizer(server, inputs):
    hint = server.http.post(COPY, json={"inputs": inputs}).json()["hint"]
    assert ("tokenizer" in hint, "Rust" in hint) == (True, False)
