"""Prints the runtime dependencies for CUDA 12, each pinned to the lowest version that pyproject.toml allows."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["cu12"]
    pinned = {Requirement(line).name for line in lines if "==" in line}
    for requirement in (own for own in map(Requirement, lines) if own.name not in pinned):
        floors = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        if len(floors) != 1:
            sys.exit(f"pyproject.toml must give {requirement.name} one floor, with >=")
        requirement.specifier = SpecifierSet(f"=={floors[0]}")
        print(requirement)


if __name__ == "__main__":
    main()
