"""The pages on the API and the settings say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import transom.errors
from support.wire import tool
from transom_service.settings import Settings

ROOT = Path(__file__).parents[2]
API = (ROOT / "docs" / "api.md").read_text()


def examples(language, server):
    text = re.sub(r"(http://)?localhost:8000", server.url, API)
    found = re.findall(f"```{language}\n(.*?)```", text, re.S)
    assert found
    return found


def test_the_shell_examples_run(server, tmp_path):
    tool("curl")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = f'transom() {{ "{sys.executable}" -m transom_service "$@"; }}\n'
    script = command + "".join(examples("sh", server))
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True)
    assert '"data":[300,3]' in printed
    assert '"cost":{"ops":6,"bytes":24}' in printed
    assert "out: s16 [300, 450, 3]" in printed


def test_the_python_examples_run(server):
    for example in examples("python", server):
        exec(example, {})


def test_every_error_code_is_listed_under_its_status():
    rows = re.findall(r"^\| (\d{3}.*?) \| (.*) \|$", API, re.M)
    for error in vars(transom.errors).values():
        if isinstance(error, type) and issubclass(error, transom.Error):
            assert any(str(error.status) in s and f"`{error.code}`" in c for s, c in rows), error


def test_every_setting_is_listed():
    listed = re.findall(r"^\| `--([a-z-]+)`", (ROOT / "docs" / "settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(name.replace("_", "-") for name in Settings.model_fields)
