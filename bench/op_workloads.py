"""Exports single ops and short chains, each at a small and a large size.

usage: op_workloads.py OUT_DIR [NAME...]
A name is a workload's, such as op_exp_large, or that of a file in op_cases, such as sample.
"""

import importlib
import pkgutil
import sys
from collections.abc import Callable

import op_cases
from export import Workload, main, tf
from op_cases.common import Case

Workloads = dict[str, Callable[[], Workload]]


def workloads(cases: dict[str, Case]) -> Workloads:
    def sized(case: Case, n: int) -> Callable[[], Workload]:
        return lambda: (tf.Module(), case[0], lambda: case[1](n))

    sizes = {name: {"small": 1 + case[2] // 256, "large": case[2]} for name, case in cases.items()}
    return {
        f"op_{name}_{size}": sized(cases[name], n)
        for name in cases
        for size, n in sizes[name].items()
        if size == "large" or n < cases[name][2]
    }


def workloads_by_file() -> dict[str, Workloads]:
    names = [module.name for module in pkgutil.iter_modules(op_cases.__path__) if module.name != "common"]
    return {name: workloads(importlib.import_module(f"op_cases.{name}").CASES) for name in names}


if __name__ == "__main__":
    files = workloads_by_file()
    everything: Workloads = {}
    for file, found in files.items():
        if repeated := everything.keys() & found.keys():
            sys.exit(f"op_cases/{file}.py repeats the names {sorted(repeated)}")
        everything |= found
    sys.argv[2:] = [name for asked in sys.argv[2:] for name in files.get(asked, [asked])]
    main(everything)
