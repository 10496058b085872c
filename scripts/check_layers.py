#!/usr/bin/env python3
"""Checks that each folder of src/runnel and include/runnel includes only the layers above it.

docs/architecture.md explains the order. Public headers must also include nothing that is private to src/.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CORE = ("base", "tensor", "compute", "graph", "formats", "autodiff", "ops", "compiler", "runtime")
LIBRARY = ("functions", "variables", "distributed", "nn", "rnn", "summary", "train", "data", "metrics", "learn")
SHELLS = ("c_api", "self_test", "cli")
ORDER = CORE + LIBRARY + SHELLS
UMBRELLA = "runnel.h"
# The generated typed API, runnel/api/<group>.h, belongs to `graph`.
ALIASES = {"api": "graph"}
SUFFIXES = (".h", ".cc", ".inc", ".cu", ".cuh")
INCLUDE = re.compile(r'\s*#\s*(?:include|define\s+HWY_TARGET_INCLUDE)\s*["<]([^">]+)[">]')


def through(layer: str) -> set[str]:
    return set(ORDER[: ORDER.index(layer) + 1])


ALLOWED = {
    **{layer: through(layer) for layer in CORE},
    **{layer: through(layer) - {"ops", "compiler"} for layer in LIBRARY},
    **{layer: through(layer) | {UMBRELLA} for layer in SHELLS},
    UMBRELLA: through(LIBRARY[-1]),
    # A module is loaded on demand, so nothing else may include it.
    "cuda": through("compiler") | {"cuda"},
    "mpi": through("ops") | {"mpi"},
    "grpc": through("ops") | {"grpc"},
}


def layer_of(name: Path) -> str:
    """The layer of a path that begins with runnel/."""
    return ALIASES.get(name.parts[1], name.parts[1])


def include_problem(root: Path, layer: str, public: bool, header: Path) -> str | None:
    if ".." in header.parts:
        return "name a header from runnel/, without `..`"
    if header.parts[0] != "runnel":
        return None
    # The sources that protoc writes may sit in runnel/proto, wherever their schemas are.
    target = "formats" if header.parts[1] == "proto" else layer_of(header)
    if target not in ALLOWED[layer]:
        return f"`{layer}` may not use `{target}`"
    if public and (root / "src" / header).is_file():
        return "a public header may not use a private one"
    return None


def problems(root: Path) -> Iterator[str]:
    for tree in ("include", "src"):
        for path in sorted((root / tree / "runnel").rglob("*")):
            if path.suffix not in SUFFIXES:
                continue
            where, layer = path.relative_to(root), layer_of(path.relative_to(root / tree))
            if layer not in ALLOWED:
                yield f"{where}: `{layer}` is not a layer; give it a place in scripts/check_layers.py"
                continue
            for number, line in enumerate(path.read_text().splitlines(), 1):
                match = INCLUDE.match(line)
                if match and (problem := include_problem(root, layer, tree == "include", Path(match[1]))):
                    yield f"{where}:{number}: includes {match[1]}: {problem}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parent.parent)
    found = list(problems(parser.parse_args().root))
    print(*found, f"layers: {len(found)} problems" if found else "layers: in order", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
