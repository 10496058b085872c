#!/usr/bin/env python3
"""Runs clang-format and clang-tidy on C++ files: those named, those changed since --base, or else all of them.

clang-tidy takes its flags from a configured build, in which the generated headers must have been made. It sees a header
through a source that includes it. Clean results are remembered under ~/.cache/runnel, for all checkouts.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_FORMAT = "clang-format-19"
CLANG_TIDY = "clang-tidy-19"
SOURCE_SUFFIX = ".cc"
SUFFIXES = (SOURCE_SUFFIX, ".h")
# A change to one of these can alter the verdict on any file.
SETTINGS = (ROOT / ".clang-format", ROOT / ".clang-tidy")
# These are built only where their toolkit is installed, and cannot be parsed without it.
OPTIONAL_PATHS = (
    ROOT / "src/runnel/cuda",
    ROOT / "src/runnel/grpc",
    ROOT / "tests/grpc",
    ROOT / "tests/device/generated_kernels.cc",
)
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# The build is GCC's. Clang shares these flags, which are the ones that decide what a file means.
KEPT_FLAGS = ("-D", "-U", "-I", "-std=", "-m", "-isystem", "-pthread")
FLAGS_WITH_VALUE = ("-D", "-U", "-I", "-isystem")


@dataclass(frozen=True)
class Unit:
    """A file and the flags with which clang-tidy parses it."""

    path: Path
    flags: tuple[str, ...]

    @functools.cached_property
    def files(self) -> frozenset[Path]:
        """The file and every project header that it may include, whatever the preprocessor's conditions."""
        folders = tuple(Path(flag[2:]).resolve() for flag in self.flags if flag.startswith("-I"))
        found, pending = {self.path}, [self.path]
        while pending:
            fresh = direct_includes(pending.pop(), folders) - found
            found |= fresh
            pending += fresh
        return frozenset(found)

    def fingerprint(self, settings: str) -> str:
        """A hash of all that the verdict depends on, but not of where the checkout lies."""
        parts = [settings, str(self.path), *self.flags, *(f"{path} {digest(path)}" for path in sorted(self.files))]
        return hashlib.sha256("\n".join(parts).replace(f"{ROOT}/", "").encode()).hexdigest()


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def direct_includes(path: Path, folders: tuple[Path, ...]) -> frozenset[Path]:
    found = set()
    for name in INCLUDE.findall(path.read_text(errors="replace")):
        candidates = (folder / name for folder in (path.parent, *folders) if folder.is_relative_to(ROOT))
        if header := next((candidate for candidate in candidates if candidate.is_file()), None):
            found.add(header.resolve())
    return frozenset(found)


def git_paths(*arguments: str) -> set[Path]:
    listing = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {ROOT / name for name in listing.split("\0") if name}


def select_files(named: list[Path], base: str | None) -> list[Path]:
    untracked = git_paths("ls-files", "-z", "--others", "--exclude-standard")
    paths = untracked | git_paths("ls-files", "-z")
    if named:
        targets = [path.resolve() for path in named]
        paths = {path for path in paths if any(path.is_relative_to(target) for target in targets)}
    elif base:
        changed = untracked | git_paths("diff", "-z", "--name-only", base, "--")
        if changed.isdisjoint(SETTINGS):
            paths = changed
    return sorted(path for path in paths if path.suffix in SUFFIXES and path.is_file())


def clang_flags(command: str) -> tuple[str, ...]:
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-include":  # GCC's precompiled header, which would hide a missing #include.
            next(words)
        elif word in FLAGS_WITH_VALUE:
            flags.append(word + next(words))
        elif word.startswith(KEPT_FLAGS):
            flags.append(word)
    return tuple(flags)


def choose_units(files: list[Path], build: Path) -> list[Unit]:
    """The fewest units, roughly, through which clang-tidy sees all the files."""
    entries = json.loads((build / "compile_commands.json").read_text())
    compiled = [Unit(Path(entry["file"]).resolve(), clang_flags(entry["command"])) for entry in entries]
    known = {unit.path: unit for unit in compiled if not unit.path.is_relative_to(build)}
    folders = (ROOT / "include", ROOT / "src", ROOT / "tests", build / "generated")
    plain_flags = ("-xc++", "-std=c++20", *(f"-I{folder}" for folder in folders))

    units: list[Unit] = []
    for path in sorted(files, key=lambda path: path.suffix != SOURCE_SUFFIX):
        if path in known:
            units.append(known[path])
        elif path.suffix != SOURCE_SUFFIX and any(path in unit.files for unit in units):
            continue
        elif includers := [unit for unit in known.values() if path in unit.files]:
            # The header's own source, if it has one, instantiates the most of it.
            units.append(min(includers, key=lambda unit: (unit.path.stem != path.stem, len(unit.files), unit.path)))
        elif any(path.is_relative_to(optional) for optional in OPTIONAL_PATHS):
            print(f"clang-tidy: skipping {path.relative_to(ROOT)}, which this build leaves out")
        else:
            units.append(Unit(path, plain_flags))
    return units


def check_format(files: Iterable[Path], fix: bool) -> bool:
    mode = ["-i"] if fix else ["--dry-run", "--Werror"]
    return subprocess.run([CLANG_FORMAT, *mode, *map(str, files)], check=False).returncode == 0


def run_tidy(unit: Unit) -> subprocess.CompletedProcess[str]:
    # Warnings are GCC's job.
    command = [CLANG_TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit.path), "--", "-w", *unit.flags]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def split_findings(output: str) -> list[str]:
    """Cuts clang-tidy's output into errors, each with its excerpt and notes."""
    return [part for part in re.split(r"^(?=\S+:\d+:\d+: error: )", output, flags=re.MULTILINE) if part.strip()]


def check_tidy(units: list[Unit], jobs: int) -> bool:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "runnel" / "lint"
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    settings = version.strip().splitlines()[0] + digest(ROOT / ".clang-tidy")
    stamps = {unit: cache / unit.fingerprint(settings) for unit in units}
    stale = [unit for unit in units if not stamps[unit].exists()]

    started, failed = time.monotonic(), 0
    shown: set[str] = set()  # A slip in a header comes back from every source that includes it.
    with ThreadPoolExecutor(jobs) as pool:
        for unit, result in zip(stale, pool.map(run_tidy, stale), strict=True):
            if result.returncode == 0:
                stamps[unit].touch()
                continue
            failed += 1
            print(f"clang-tidy: {unit.path.relative_to(ROOT)} failed", flush=True)
            for finding in split_findings(result.stdout) or [result.stderr]:
                if finding not in shown:
                    shown.add(finding)
                    print(finding.replace(f"{ROOT}/", "").rstrip(), flush=True)
    seconds = time.monotonic() - started
    print(f"clang-tidy: {len(units) - failed} clean ({len(units) - len(stale)} cached), {failed} not, {seconds:.0f} s")
    return failed == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="files or folders to check")
    parser.add_argument("--base", metavar="COMMIT", help="check what differs from this commit, committed or not")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="default: build/release")
    parser.add_argument("--fix", action="store_true", help="reformat the files in place before checking them")
    parser.add_argument("--format-only", action="store_true", help="skip clang-tidy, and so need no build")
    parser.add_argument("-j", "--jobs", type=int, default=2, help="clang-tidy processes at a time (default: 2)")
    args = parser.parse_args()

    for path in args.paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            parser.error(f"{path} is not in {ROOT}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    for tool in [CLANG_FORMAT] if args.format_only else [CLANG_FORMAT, CLANG_TIDY]:
        if not shutil.which(tool):
            parser.error(f"{tool} is missing; run `scripts/install-deps {tool}`")
    if not args.format_only and not (args.build / "compile_commands.json").is_file():
        parser.error(f"{args.build} is not configured; run `cmake --preset release`")
    try:
        files = select_files(args.paths, args.base)
    except subprocess.CalledProcessError:
        parser.error("git could not list the files to check")
    if not files:
        print("no C++ to check")
        return 0

    formatted = check_format(files, args.fix)
    print(f"clang-format: {len(files)} files, {'clean' if formatted else 'not clean; --fix mends them'}", flush=True)
    tidy = args.format_only or check_tidy(choose_units(files, args.build.resolve()), args.jobs)
    return 0 if formatted and tidy else 1


if __name__ == "__main__":
    sys.exit(main())
