"""The pages on the API and the settings say what the code does."""

import re

import transom.errors
from support.programs import ROOT
from transom_service.settings import Settings

API = (ROOT / "docs" / "api.md").read_text()


def test_every_error_code_is_listed_under_its_status():
    rows = re.findall(r"^\| (\d{3}.*?) \| (.*) \|$", API, re.M)
    for error in vars(transom.errors).values():
        if isinstance(error, type) and issubclass(error, transom.Error):
            assert any(str(error.status) in s and f"`{error.code}`" in c for s, c in rows), error


def test_every_setting_is_listed():
    listed = re.findall(r"^\| `--([a-z-]+)`", (ROOT / "docs" / "settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(name.replace("_", "-") for name in Settings.model_fields)
