"""Finds the steps that stayed on the CPU in the log that RUNNEL_LOG_PLACEMENT=1 writes."""

import math
import re
from typing import NamedTuple

LINE = re.compile(r"^(?P<device>cpu|gpu:\d+) (?P<kind>\S+) (?P<shape>\[[^]]*\]|\S+) (?P<origin>.*)$", re.MULTILINE)


class Placement(NamedTuple):
    """Copies to and from pinned memory, checks of indices and assertions belong on the CPU, and are left out."""

    gpu_steps: int
    on_token_ids: list[str]  # The log's lines for integer arithmetic on fed ids.
    fallback: list[str]  # Its lines for all other work on the CPU.


def read_placement(log: str, token_ids: int) -> Placement:
    """Covers every plan that the process made, so a step counts even if a later plan moved it to the GPU."""
    gpu_steps = 0
    on_token_ids: list[str] = []
    fallback: list[str] = []
    for step in LINE.finditer(log):
        if step["device"] != "cpu":
            gpu_steps += 1
        elif step["kind"] not in ("staging", "setup") and not step["origin"].endswith("(Assert)"):
            # The log has no types. Within an embedding layer, only the ids have one element for each token.
            elements = math.prod(int(size) for size in re.findall(r"\d+", step["shape"]))
            is_on_ids = step["kind"] == "map" and elements == token_ids and "/embedding" in step["origin"]
            (on_token_ids if is_on_ids else fallback).append(step[0])
    return Placement(gpu_steps, list(dict.fromkeys(on_token_ids)), list(dict.fromkeys(fallback)))
