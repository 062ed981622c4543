"""What `transom serve` refuses to start with, and what it says when it starts."""

import json
import logging
import os

import pytest

from support.server import serving_process
from transom_service.cli import main
from transom_service.server import serve
from transom_service.settings import Settings

KEYED = "TRANSOM_API_KEYS=hunter2"


@pytest.fixture
def start(monkeypatch, capsys, caplog):
    """Gives the status, and all that is said, for words that are variables or flags."""
    for name in [name for name in os.environ if name.startswith("TRANSOM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(serve, "serve", lambda settings: serve._log_settings(settings) or 0)
    monkeypatch.setattr(logging.getLogger("transom"), "handlers", [caplog.handler])

    def command(line):
        for word in line.split():
            if not word.startswith("--"):
                monkeypatch.setenv(*word.split("=", 1))
        status = main(["serve", *(word for word in line.split() if word.startswith("--"))])
        said = capsys.readouterr().err + caplog.text
        assert "hunter2" not in said
        return status, said

    return command


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("TRANSOM_NAMED_KEY=a=hunter2", "leaves it open"),
        ("TRANSOM_KEYS=hunter2", "leaves it open"),
        ("TRANSOM_API_KEYS_FILE=keys", "leaves it open"),
        ("TRANSON_API_KEYS=hunter2", "leaves it open"),
        (f"{KEYED} TRANSOM_NAMED_KEY=a=hunter2", "mean TRANSOM_NAMED_KEYS?"),
        ("TRANSOM_MAX_BODY_BYTE=1MiB", "mean TRANSOM_MAX_BODY_BYTES?"),
        ("TRANSOM_SSL_CERT_FILE=chain.pem", "mean TRANSOM_SSL_CERTFILE?"),
        ("transom_stroe=here", "mean TRANSOM_STORE?"),
        ("TRANSOM_API_KEYS=one,shop:run=hunter2", "TRANSOM_NAMED_KEYS"),
        ("--store=:temporary", ":temporary:"),
        ("--store=temporary:", ":temporary:"),
        ("--store=s3:/bucket", "s3://"),
    ],
)
def test_what_cannot_be_meant_is_refused(start, line, words):
    status, said = start(line)
    assert (status, words in said) == (2, True), said


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        (f"{KEYED} TRANSOM_API_KEY=hunter2 TRANSOM_NAMED_KEYS=", ""),
        ("TRANSOM_API_KEY=hunter2 TRANSOM_API_KEYS= --allow-anonymous", ""),
        ("TRANSOM_API_KEYS=aHVudGVyMg== TRANSOM_TEST_SEED=1 TRANSOM_AUTO_BACKENDS=cpu", ""),
        ("TRANSOM_SERVICE_HOST=192.0.2.1 TRANSOM_SERVICE_PORT_HTTP=80 OTHER_API_KEYS=a", ""),
        ("TRANSOM_PORT_80_TCP_PROTO=tcp TRANSOM_KEYS_PORT=tcp://192.0.2.1:80", ""),
        ("TRANSOM_GRPC_PORT=tcp://192.0.2.1:80 TRANSOM_GRPC_SERVICE_PORT=80", ""),
        ("--store=:temporary: --max-store-bytes=1MiB", ""),
        ("TRANSOM_API_KEY=hunter2", "leaves it open"),
        ("TRANSOM_API_KEYS=", "is empty"),
        ("TRANSOM_URL=http://localhost", "TRANSOM_URL is not a setting"),
        (f"{KEYED} TRANSOM_API_KEY2=hunter2", "TRANSOM_API_KEY2 is not a setting"),
        ("TRANSOM_API_KEYS=ci=hunter2", "key-1 is taken whole"),
        ("TRANSOM_MAX_STORE_BYTES=1MiB --store=here", "bounds only the default store"),
    ],
)
def test_the_rest_starts_and_what_has_no_effect_is_logged(start, line, warning):
    status, said = start(line)
    assert (status, warning in said, bool(said)) == (0, True, bool(warning)), said


def test_the_log_says_whether_keys_are_on(caplog):
    caplog.set_level(logging.INFO, "transom")
    serve._log_settings(Settings(api_keys=[]))
    serve._log_settings(Settings(api_keys="a", named_keys="shop:run=b"))
    assert "keys: none" in caplog.text
    assert "keys: key-1, shop:run" in caplog.text


def test_the_log_names_the_store_and_says_if_it_is_new(tmp_path):
    for ending in (" (new)", ""):
        with (
            (tmp_path / "log").open("w") as log,
            serving_process("--store=stroe", cwd=tmp_path, stderr=log),
        ):
            pass
        lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
        assert f"store: {tmp_path}/stroe{ending}" in [line["message"] for line in lines]
