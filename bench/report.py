#!/usr/bin/env python3
"""Turns the JSON of compare.py, and that of peers.py, into the tables and the chart of docs/performance.md."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from statistics import geometric_mean

from driver import Record
from tables import figure, print_table

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
# Middle tones, which have a contrast of at least 3 to 1 with both white and a dark page.
INK = "#768390"
COLOURS = {"Runnel": "#2f81f7", "ONNX Runtime": "#d9730d", "OpenVINO": "#2da44e"}
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 720, 180, 50, 36, 44
BAR, PEER_BAR, GAP = 11, 5, 8


def read_rows(path: Path) -> dict[str, Record]:
    rows: dict[str, Record] = json.loads(path.read_text())
    if failed := [name for name, row in rows.items() if "error" in row]:
        raise SystemExit(f"{path} has workloads that failed: {', '.join(failed)}")
    return rows


def share(row: Record, key: str) -> float:
    ours, theirs = row[key]
    return float(ours / theirs)


def leads(row: Record) -> dict[str, float]:
    """How many times as fast Runnel is as each peer that ran the workload."""
    return {name: row[key]["seconds"] / row["seconds"] for key, name in PEERS.items() if "seconds" in row.get(key, {})}


def print_tensorflow(rows: dict[str, Record], builds: list[str]) -> None:
    table = []
    for name, row in rows.items():
        config, build = row["config"].split("/")
        table.append(
            [
                f"`{name}`",
                *(figure(seconds * 1e3) for seconds in row["seconds"]),
                f"{1 / share(row, 'seconds'):.2f}x",
                f"{config}, {builds[int(build)]}" if int(build) < len(builds) else config,
                "{:.2f} / {:.2f}".format(*row["first_answer_seconds"]),
                "{:.0f} / {:.0f}".format(*row["peak_mb"]),
            ]
        )
    time, first_answer, memory = (
        geometric_mean(share(row, key) for row in rows.values())
        for key in ("seconds", "first_answer_seconds", "peak_mb")
    )
    table.append(["Geometric mean", "", "", f"**{1 / time:.2f}x**", "", f"{first_answer:.2f}", f"{memory:.2f}"])
    times = ["Runnel, ms", "TensorFlow, ms", "Speed-up", "Its configuration"]
    print_table(["Workload", *times, "First answer, s (ours / theirs)", "Peak MB (ours / theirs)"], table)


def print_peers(rows: dict[str, Record]) -> None:
    table = [[f"`{name}`", figure(row["seconds"] * 1e3)] for name, row in rows.items()]
    header, means = ["Workload", "Runnel, ms"], ["Geometric mean", ""]
    for key, peer in PEERS.items():
        ratios = [leads(row).get(peer) for row in rows.values()]
        for cells, row, ratio in zip(table, rows.values(), ratios, strict=True):
            cells.extend([figure(row[key]["seconds"] * 1e3), f"{ratio:.2f}x"] if ratio else ["cannot run it", ""])
        header += [f"{peer}, ms", "Speed-up"]
        means += ["", f"**{geometric_mean(filter(None, ratios)):.2f}x**" if any(ratios) else ""]
    print_table(header, [*table, means])


def speeds(rows: dict[str, Record], peers: dict[str, Record]) -> dict[str, dict[str, float]]:
    """By workload and then by runtime, as multiples of TensorFlow's speed. Each peer is scaled through Runnel."""
    ours = {name: 1 / share(row, "seconds") for name, row in rows.items()}
    return {
        name: {"Runnel": ours[name], **{peer: ours[name] / lead for peer, lead in leads(peers.get(name, {})).items()}}
        for name in sorted(ours, key=ours.__getitem__, reverse=True)
    }


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, width: float, height: float, runtime: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{COLOURS[runtime]}"/>'


def chart(groups: dict[str, dict[str, float]]) -> str:
    limit = math.ceil(max(speed for group in groups.values() for speed in group.values()))
    unit = (WIDTH - LEFT - RIGHT) / limit
    shapes = []
    for i, runtime in enumerate(name for name in COLOURS if any(name in group for group in groups.values())):
        shapes += [bar(LEFT + 130 * i, 8, BAR, BAR, runtime), text(LEFT + 130 * i + BAR + 5, 8 + BAR - 1, runtime)]
    y = TOP
    for name, group in groups.items():
        shapes.append(text(LEFT - 8, y + BAR - 1, name, "end"))
        shapes.append(text(LEFT + unit * group["Runnel"] + 4, y + BAR - 1, f"{group['Runnel']:.1f}x"))
        for runtime, speed in group.items():
            height = BAR if runtime == "Runnel" else PEER_BAR
            shapes.append(bar(LEFT, y, unit * speed, height, runtime))
            y += height + 1
        y += GAP
    for tick in range(limit + 1):
        x, opacity = LEFT + unit * tick, 1 if tick == 1 else 0.2
        shapes.append(f'<path d="M{x:.0f} {TOP - GAP}V{y}" stroke="{INK}" opacity="{opacity}"/>')
        shapes.append(text(x, y + 16, f"{tick}x", "middle"))
    caption = "Speed, as a multiple of TensorFlow's best configuration"
    shapes.append(text((LEFT + WIDTH - RIGHT) / 2, y + BOTTOM - 8, caption, "middle"))
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + BOTTOM}" {style}>'
    return "\n".join([head, f"<title>{caption}</title>", *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compared", type=Path, help="from compare.py --json")
    parser.add_argument("--peers", type=Path, help="from peers.py --json")
    parser.add_argument("--builds", nargs="+", default=[], help="a name for each --tensorflow that compare.py had")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()

    rows, peers = read_rows(args.compared), read_rows(args.peers) if args.peers else {}
    print_tensorflow(rows, args.builds)
    if peers:
        print_peers(peers)
    if args.chart:
        args.chart.write_text(chart(speeds(rows, peers)))


if __name__ == "__main__":
    main()
