"""What pyproject.toml promises. scripts/check-install and scripts/check-lowest try it with pip."""

import os
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from support.processes import ROOT, finish, start

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
REQUIREMENTS = [*PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"]["cu12"]]
PINNED = {Requirement(line).name for line in REQUIREMENTS if "==" in line}
DEPENDENCIES = {own.name: own for own in map(Requirement, REQUIREMENTS) if own.name not in PINNED}


def test_every_package_is_listed_and_is_found_without_a_link():
    folders = {
        ".".join(Path(folder).relative_to(ROOT).parts): Path(folder).resolve()
        for folder, _, names in os.walk(ROOT / "cutlass_ops", followlinks=True)
        if any(name.endswith((".py", ".cuh", ".json")) for name in names)
    }
    settings = PROJECT["tool"]["setuptools"]
    assert settings["packages"] == sorted(folders)
    for package, folder in folders.items():
        parent = max((name for name in settings["package-dir"] if f"{package}.".startswith(f"{name}.")), key=len)
        assert ROOT.resolve() / (settings["package-dir"][parent] + package[len(parent) :].replace(".", "/")) == folder


def test_the_numpy_that_crashes_on_dlpack_is_not_allowed():
    assert list(DEPENDENCIES["numpy"].specifier.filter(["2.0.2", "2.1.0", "2.1.1"])) == ["2.1.1"]


def test_every_dependency_has_a_lowest_version_to_test():
    pins = [Requirement(line) for line in finish(start(ROOT / "scripts/lowest_versions.py"))[0].splitlines()]
    assert [(pin.name, pin.extras) for pin in pins] == [(name, wanted.extras) for name, wanted in DEPENDENCIES.items()]
    for pin in pins:
        (exact,) = pin.specifier
        assert exact.operator == "=="
        assert f">={exact.version}" in map(str, DEPENDENCIES[pin.name].specifier)
