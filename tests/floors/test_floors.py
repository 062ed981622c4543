"""Run by `make test-floors`: the environment under test really has the lowest versions."""

import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from support.programs import ROOT

CONFIGURATION = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = CONFIGURATION["project"]["optional-dependencies"]
FOR_USERS = [
    *CONFIGURATION["build-system"]["requires"],
    *CONFIGURATION["project"]["dependencies"],
    *EXTRAS["onnx"],
    *EXTRAS["s3"],
]


def floors(requirement):
    return [Version(each.version) for each in requirement.specifier if each.operator == ">="]


@pytest.mark.parametrize("requirement", list(map(Requirement, FOR_USERS)), ids=str)
def test_the_floor_is_what_is_installed(requirement):
    assert floors(requirement) == [Version(version(requirement.name))]


def test_every_extra_has_floors():
    requirements = [Requirement(each) for extra in EXTRAS.values() for each in extra]
    assert [each for each in requirements if each.name != "transom" and not floors(each)] == []
