#!/usr/bin/env python3
"""Writes a few conformance graphs for each op, as OP.N.pb, for the search in tests/reliability to start from."""

import argparse
import base64
import json
import lzma
import random
from collections import defaultdict
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conformance", type=Path, help="the folder of the conformance suite")
    parser.add_argument("out", type=Path)
    parser.add_argument("--each", type=int, default=8, help="the most graphs for one op")
    args = parser.parse_args()

    graphs = defaultdict(list)
    for path in sorted((args.conformance / "cases").glob("*.jsonl.xz")):
        with lzma.open(path, "rt") as lines:
            for case in map(json.loads, lines):
                if not any("error" in step for step in case["steps"]):
                    needs_feeds = any(step.get("feeds") for step in case["steps"])
                    for op in case["ops"]:
                        graphs[op].append((needs_feeds, op != case["id"].split("/")[1], case["graph"]))
    args.out.mkdir(parents=True, exist_ok=True)
    for op, found in graphs.items():
        random.Random(0).shuffle(found)
        # First those that hold their own inputs, and that were written for this op.
        for number, (*_, graph) in enumerate(sorted(found, key=lambda item: item[:2])[: args.each]):
            (args.out / f"{op}.{number}.pb").write_bytes(base64.b64decode(graph))


if __name__ == "__main__":
    main()
