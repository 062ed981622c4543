"""The commands, in process and against a server."""

import io
import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.certificates import self_signed
from support.onnx_models import model_of, node, tiny_encoder
from support.pictures import GRAY, RGB, SHOWN, opened
from support.programs import run
from support.server import PATIENCE, serving, serving_process
from support.wire import assert_same
from transom.ops.registry import KERNELS
from transom_client import clients
from transom_service.cli import main
from transom_service.settings import Settings

A = np.array([[200, 1], [2, 3]], np.uint8)


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """Runs a command among some files, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    for name, array in {"a": A, "b": A.T, "k=v": A.T, "f": np.float32(A), "mask": A > 1}.items():
        np.save(name, array)
    np.savez("both", A, A.T)
    return lambda line, *more: (main([*line.split(), *more]), *capsys.readouterr())


@pytest.fixture(params=["in process", "remote"])
def transom(request, here):
    flags = ["--url", request.getfixturevalue("server").url] if request.param == "remote" else []
    return lambda line: here(line, *flags)


@pytest.mark.parametrize(
    "words", ["a.npy b.npy", "b=b.npy a=@a.npy", "b.npy a=a.npy", "both.npz", "a.npy k=v.npy"]
)
def test_run_writes_the_result(transom, words):
    status, _, messages = transom(f"run add {words} -o sum.npy policy=wrap")
    assert status == 0
    assert "out: u8 [2, 2]" in messages
    assert_same(np.load("sum.npy"), A + A.T)


def test_pictures_and_raw_frames_go_in_and_pictures_come_out(transom):
    Path("photo.png").write_bytes(SHOWN["orientation 8"][0])
    Path("frame").write_bytes(GRAY.tobytes())
    for words, name, want in (
        ("photo.png", "out.png", np.rot90(RGB)),
        ("x=photo.png", "out.WEBP", np.rot90(RGB)),
        ("x=frame x.dtype=u8 x.shape=6,8 x.strides=10,1", "out.png", GRAY[:, :8]),
    ):
        assert transom(f"run slice {words} -o {name}")[0] == 0
        assert_same(np.asarray(opened(Path(name).read_bytes())), want)
    assert transom("run slice photo.png x.mode=gray -o out.jpg")[0] == 0
    gray = opened(Path("out.jpg").read_bytes())
    assert (gray.format, gray.mode) == ("JPEG", "L")
    status, _, messages = transom("run slice f.npy -o none.png")
    assert (status, "cast it to u8" in messages, Path("none.png").exists()) == (1, True, False)


@pytest.mark.parametrize("words", ["a.npy 25", "a.npy b=25", "25.0 a.npy"])
def test_a_number_may_stand_for_a_file(transom, words):
    assert transom(f"run add {words} -o sum.npy")[0] == 0
    assert_same(np.load("sum.npy"), A + 25)


def test_a_json_list_may_stand_for_a_file(transom):
    for words in ("a.npy b=[[1],[2]]", "[[1],[2]] a.npy"):
        assert transom(f"run add {words} -o sum.npy")[0] == 0
        assert_same(np.load("sum.npy"), A + np.uint8([[1], [2]]))
    assert transom("run warp a.npy matrix=[[1,0.0,0],[0,1,0]] -o same.npy")[0] == 0
    assert_same(np.load("same.npy"), A)
    onnx.save(tiny_encoder(), "net.onnx")
    assert transom("run net.onnx input_ids=[[5,7]] attention_mask=[[1,0]]")[0] == 0


def test_run_prints_json_and_takes_fields(transom):
    fields = "a.dtype=qasymm8 a.scale=2 b.dtype=qasymm8 b.scale=2 out.scale=4"
    result = json.loads(transom(f"run add a.npy a.npy {fields}")[1])
    assert (result["outputs"]["out"]["data"], result["outputs"]["out"]["scale"]) == (A.tolist(), 4)


def test_run_takes_a_request_file_and_variadic_inputs(transom, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(KERNELS["concatenate"].example))
    assert '"data":[[1,3],[2,4]]' in transom("run concatenate request.json")[1]
    transom("run concatenate a.npy b.npy a.npy axis=0 -o all.npy")
    assert_same(np.load("all.npy"), np.concatenate([A, A.T, A]))


def test_a_dash_sends_npy_to_standard_output(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    np.save("a", A)
    assert main(["run", "transpose", "a.npy", "-o", "-"]) == 0
    assert_same(np.load(io.BytesIO(capsysbinary.readouterr().out)), A.T)


def test_several_outputs_need_an_npz(transom):
    status, _, messages = transom("run top_k f.npy k=1 -o top.npy")
    assert (status, ".npz" in messages) == (1, True)
    assert "note: a: bool converted to u8" in transom("run add mask.npy a.npy -o sum.npy")[2]
    assert transom("run top_k f.npy k=1 -o top.npz")[0] == 0
    with np.load("top.npz") as top:
        assert top["indices"].tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("addd a.npy", "did you mean 'add'"),
        ("add a.npy f.npy", "hint: cast a to f32"),
        ("add a.npy a.npy polcy=wrap", "did you mean 'policy'"),
        ("add a.npy missing.npy", "missing.npy"),
        ("add a.npy b=[[1,2]", "JSON"),
        ("missing.onnx a.npy", "No such file"),
    ],
)
def test_a_refusal_is_explained_and_leaves_the_output_alone(transom, words, message):
    status, printed, messages = transom(f"run {words} -o b.npy")
    assert (status, printed) == (1, "")
    assert message in messages
    assert_same(np.load("b.npy"), A.T)


def test_validate_takes_files_or_specs(transom):
    status, printed, _ = transom("validate add a.npy b.dtype=s16 b.shape=7,1,2")
    assert status == 0
    assert "out: s32 [7, 2, 2]\n" in printed
    assert "cpu: supported" in printed
    status, printed, _ = transom("validate add a.npy f.npy --json")
    assert (status, json.loads(printed)["error"]["code"]) == (1, "unsupported_types")


def test_a_kernel_is_found_by_the_name_of_acls_function(transom):
    assert transom("kernels gather")[1] in transom("kernels NEGather")[1]
    assert json.loads(transom("kernels CLGather --json")[1])["name"] == "gather"
    assert "transpose(grouped" in transom("kernels NEChannelShuffleLayer")[1]


def test_kernels_and_devices_are_listed(transom):
    assert [line.split()[0] for line in transom("kernels")[1].splitlines()] == list(KERNELS)
    assert "(u8, s16) -> s16" in transom("kernels add")[1]
    assert len(json.loads(transom("kernels --json")[1])["kernels"]) == len(KERNELS)
    assert transom("devices")[1].startswith("cpu:0")
    assert "unavailable" in json.loads(transom("devices --json")[1])


def test_a_bad_setting_is_named_as_it_was_given(here, monkeypatch):
    monkeypatch.setenv("TRANSOM_MAX_BODY_BYTES", "lots")
    status, _, messages = here("serve --port 70000")
    assert status == 2
    assert "--port: " in messages
    assert "TRANSOM_MAX_BODY_BYTES: " in messages


@pytest.mark.parametrize(("value", "port"), [("81", 81), ("tcp://192.0.2.1:80", 8000), ("", 8000)])
def test_the_port_variable_that_kubernetes_injects_is_ignored(monkeypatch, value, port):
    monkeypatch.setenv("TRANSOM_PORT", value)
    assert Settings().port == port


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        ("TRANSOM_ISA", "run add a.npy b.npy"),
        ("TRANSOM_ISA", "serve --no-warm-up --port=0"),
        ("TRANSOM_THREADS", "check"),
        ("TRANSOM_OPENCL_PATH", "devices"),
    ],
)
def test_a_bad_variable_is_one_line_that_names_it(here, variable, command):
    environment = {**os.environ, variable: "many"}
    done = run(
        sys.executable,
        "-m",
        "transom_service",
        *command.split(),
        check=False,
        env=environment,
        timeout=PATIENCE,
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert variable in line
    assert "'many'" in line


def test_hints_speak_of_the_command_line(here, capsys):
    with serving(api_keys="key") as server:
        assert "TRANSOM_API_KEY," in here(f"devices --url {server.url}")[2]
    assert "its server's --url" in here("run mini a.npy")[2]
    for name in ("a.tif", "a.BMP", "a.gif"):
        assert (here(f"run slice a.npy -o {name}")[0], Path(name).exists()) == (1, False)
    assert "sum.csv is an npy file" in here("run add a.npy b.npy -o sum.csv")[2]
    with pytest.raises(SystemExit):
        here("run add a.npy b.npy --policy wrap")
    assert "KEY=VALUE" in capsys.readouterr().err


def test_a_model_is_validated(transom):
    onnx.save(tiny_encoder(), "net.onnx")
    np.savez("in", input_ids=[[5, 7]], attention_mask=[[True, False]])
    assert "last_hidden_state: f32 [1, 2]" in transom("validate net.onnx in.npz")[1]
    status, printed, _ = transom("validate net.onnx input_ids.shape=1,6 --json")
    assert (status, json.loads(printed)["error"]["code"]) == (1, "invalid_params")


def test_a_model_is_run_and_profiled(transom):
    nodes = [node("Softmax", "x", "a", name="scores"), node("Tanh", "a")]
    onnx.save(model_of(nodes, {"x": ["n", 2]}), "net.onnx")
    status, table, _ = transom("run net.onnx f.npy --profile -o y.npy")
    assert status == 0
    assert re.search(r"%  softmax\w+ +2x2 +node 0 'scores' \(softmax\)", table)
    assert re.search(r"100.0%  total +2 on cpu:0", table)
    printed = json.loads(transom("run net.onnx x=f.npy")[1])
    assert printed["outputs"]["y"]["data"] == np.load("y.npy").tolist()


def test_each_failure_of_tls_has_its_own_hint(here, server, tmp_path, monkeypatch):
    both, pauses = self_signed(tmp_path), []
    monkeypatch.setattr(clients, "sleep", pauses.append)
    known = ssl.create_default_context(cafile=both)
    known.load_cert_chain(both)
    flags = f"--ssl-certfile={both}", f"--ssl-ca-certs={both}", "--ssl-cert-reqs=2"
    with serving_process(*flags, verify=known, stderr=subprocess.PIPE) as secure:
        names = f"names --url {secure.url}"
        assert "SSL_CERT_FILE" in here(names)[2]
        assert "use http://" in here(f"names --url {server.url.replace('http', 'https')}")[2]
        assert not pauses, "trying again would not help"
        assert "use https://" in here(names.replace("https", "http"))[2]
        monkeypatch.setenv("SSL_CERT_FILE", "certificate")
        assert "the command --cert" in here(names)[2]
        assert "--cert-key" in here(f"{names} --cert certificate")[2]
        assert here(f"{names} --cert both")[0] == 0
        assert here(f"{names} --cert certificate --cert-key key")[0] == 0
        secure.process.terminate()
        assert b"PEER_DID_NOT_RETURN_A_CERTIFICATE" in secure.process.stderr.read()
