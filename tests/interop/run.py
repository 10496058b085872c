#!/usr/bin/env python3
"""Checks that Runnel and Python's TensorFlow read each other's files, and that TensorBoard reads Runnel's.

It runs every NAME_check.py in this folder, in one process, so TensorFlow is imported once. To add a check, write such a
file with a subclass of harness.Check, and a NAME.cc for Runnel's side. The build finds that, and so does this script.
"""

import argparse
import os
import sys
import unittest
from pathlib import Path

from harness import BUILD_VARIABLE

HERE = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="*", help="run only NAME_check.py")
    parser.add_argument("--build", type=Path, default=HERE.parent.parent / "build/release", help="the build's folder")
    arguments = parser.parse_args()

    os.environ[BUILD_VARIABLE] = str(arguments.build)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    checks = unittest.defaultTestLoader.discover(str(HERE), f"{arguments.name}_check.py")
    result = unittest.TextTestRunner().run(checks)
    return 0 if result.wasSuccessful() and result.testsRun > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
