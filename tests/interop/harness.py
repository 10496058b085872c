"""What the checks against Python's TensorFlow share."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD_VARIABLE = "RUNNEL_INTEROP_BUILD"


class Check(unittest.TestCase):
    """A test with a folder of its own, which can run the C++ programs beside this file."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def runnel(self, program: str, *arguments: str | Path) -> str:
        """Runs the program made from PROGRAM.cc, which must succeed, and gives its output."""
        return self.output_of(Path(os.environ[BUILD_VARIABLE]) / "tests/interop" / program, *arguments)

    def example(self, program: str, *arguments: str | Path) -> str:
        """The same for one of examples/."""
        return self.output_of(Path(os.environ[BUILD_VARIABLE]) / "bin" / program, *arguments)

    def output_of(self, *command: str | Path) -> str:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout
