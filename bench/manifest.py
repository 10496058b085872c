"""Reads the list of inputs that export.py leaves in a workload's folder."""

from pathlib import Path
from typing import NamedTuple

VARIANTS = 4  # Sets of inputs.


class Feed(NamedTuple):
    key: str
    dtype: int  # A TF_DataType.
    shape: list[int]


def read_feeds(workload: Path) -> list[Feed]:
    lines = [line.split() for line in (workload / "workload.txt").read_text().splitlines()]
    return [Feed(words[2], int(words[3]), [int(size) for size in words[4:]]) for words in lines if words[0] == "feed"]
