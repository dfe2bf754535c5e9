"""The tiles of the thin family, and their names."""

import re
from typing import NamedTuple

SUFFIX = "_thin"
THREADS = 256
SIDES = (1, 2, 4, 8)
TEAMS = tuple(1 << bits for bits in range(THREADS.bit_length()))


def is_thin(name: str) -> bool:
    return name.endswith(SUFFIX)


class Tile(NamedTuple):
    """The part of the result that a team of threads adds up together. Positions are the result's contiguous axis."""

    lines: int
    positions: int
    team: int

    @staticmethod
    def parse(name: str) -> "Tile":
        match = re.fullmatch(rf"(\d)x(\d)_t(\d{{1,3}}){SUFFIX}", name, re.ASCII)
        tile = Tile(*map(int, match.groups())) if match else None
        if not (tile and tile.lines in SIDES and tile.positions in SIDES and tile.team in TEAMS):
            raise ValueError(
                f"tile {name!r} is no thin tile, such as '2x4_t32{SUFFIX}'; its sides are 1, 2, 4 or 8, "
                f"and its team is a power of two up to {THREADS}"
            )
        return tile

    @property
    def name(self) -> str:
        return f"{self.lines}x{self.positions}_t{self.team}{SUFFIX}"
