"""Prints the runtime dependencies of pyproject.toml, each pinned to the lowest version that it allows."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet


def main() -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        floors = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        if len(floors) != 1:
            sys.exit(f"pyproject.toml must give {requirement.name} one floor, with >=")
        requirement.specifier = SpecifierSet(f"=={floors[0]}")
        print(requirement)


if __name__ == "__main__":
    main()
