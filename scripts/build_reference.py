"""Writes the API reference with Doxygen, and checks that it is whole. scripts/reference builds what this needs."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import reference_pages as pages

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = ROOT / "docs/reference"
HEADERS = ROOT / "include/runnel"
# What needs a comment, in Doxygen's words, if it belongs to a namespace.
FUNCTIONS_AND_TYPES = {"function", "enum", "typedef", "class", "struct", "union", "concept"}


def op_support(build: Path) -> dict[str, pages.Support]:
    table = subprocess.check_output([build / "bin/runnel", "ops", "--tsv"], text=True)
    return {op: pages.Support(*rest) for op, *rest in (row.split("\t") for row in table.splitlines()[1:])}


def doxygen_input(build: Path, support: dict[str, pages.Support]) -> Iterator[tuple[Path, str]]:
    signatures = [line for file in ROOT.glob("src/runnel/ops/*/*.ops") for line in file.read_text().splitlines()]
    headers = [header.relative_to(HEADERS) for header in HEADERS.glob("*/*.h")]
    subjects = {str(name.parent) for name in headers}
    yield Path("modules.dox"), pages.library_pages(subjects) + pages.op_pages(signatures, support)
    for name in headers:
        yield "runnel" / name, pages.library_header((HEADERS / name).read_text(), name)
    for header in build.glob("generated/runnel/api/*.h"):
        yield Path("runnel/api", header.name), pages.generated_header(header.read_text())
    sources: set[Path] = set()
    for page in [ROOT / "README.md", ROOT / "bench/README.md", *ROOT.glob("docs/**/*.md")]:
        yield page.relative_to(ROOT), pages.manual_page(page.read_text(), page.relative_to(ROOT), sources)
    for picture in ROOT.glob("docs/*.svg"):
        yield picture.relative_to(ROOT), picture.read_text()
    yield Path("layout.xml"), (SETTINGS / "layout.xml").read_text()
    yield Path("sources.dox"), pages.source_pages(ROOT, sources)


def missing_ops(xml: Path, ops: set[str]) -> list[str]:
    """Those that have no page, or no function on it."""
    compounds = ElementTree.parse(xml / "index.xml").iterfind("compound[@kind='group']")
    shown = {page.findtext("name") for page in compounds if page.find("member[@kind='function']") is not None}
    return sorted(op for op in ops if f"op_{op}" not in shown)


def declarations(xml: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    """The functions and types that belong directly to a namespace, with their full names."""
    compounds = ElementTree.parse(xml / "index.xml").findall("compound")
    spaces = {compound.findtext("name") for compound in compounds if compound.get("kind") == "namespace"}
    for compound in compounds:
        page = ElementTree.parse(xml / f"{compound.get('refid')}.xml")
        for found in (*page.iter("compounddef"), *page.iter("memberdef")):
            name = (found.findtext("compoundname") or found.findtext("qualifiedname", "")).partition("< ")[0]
            if found.get("kind") in FUNCTIONS_AND_TYPES and name.rpartition("::")[0] in spaces:
                yield name, found


def uncommented(xml: Path) -> dict[str, str]:
    """The line of each "HEADER NAME" that has no comment. One comment serves all the overloads in a header."""
    lines, commented = {}, set()
    for name, declaration in declarations(xml):
        location = next(declaration.iterfind("location"))
        entry = f"{location.get('file')} {name}"
        lines[entry] = location.get("line", "")
        if any(declaration.find(f"{part}description/para") is not None for part in ("brief", "detailed")):
            commented.add(entry)
    return {entry: line for entry, line in lines.items() if entry not in commented}


def problems(xml: Path, ops: set[str]) -> Iterator[str]:
    for op in missing_ops(xml, ops):
        yield f"the op {op} has no page, or no function on it: see scripts/reference_pages.py"
    for entry, line in uncommented(xml).items():
        header, name = entry.split(" ", 1)
        yield f"include/{header}:{line}: {name} needs a /// comment, above it or above its run of declarations"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    build = parser.parse_args().build.resolve()
    folder = build / "reference"
    support = op_support(build)

    shutil.rmtree(folder, ignore_errors=True)
    for name, text in doxygen_input(build, support):
        path = folder / "input" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    subprocess.run(["doxygen", SETTINGS / "Doxyfile"], cwd=folder, check=True)

    found = sorted(problems(folder / "xml", set(support)))
    print(*found, f"{folder}/html/index.html: {len(support)} ops, {len(found)} problems", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
