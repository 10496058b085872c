"""Turns the headers, the .ops files and the manual into what Doxygen reads. The sources hold none of its markup."""

import html
import os
import re
from dataclasses import dataclass
from pathlib import Path

# The folders of include/runnel, in the order in which the reference shows them.
SUBJECTS = {
    "tensor": "Tensors, types and shapes",
    "graph": "Operands, graphs and custom ops",
    "runtime": "Sessions, eager execution and saved models",
    "autodiff": "Gradients",
    "variables": "Variables",
    "functions": "Functions of operands",
    "nn": "Neural-network functions and losses",
    "rnn": "Recurrent networks and decoding",
    "train": "Optimizers, checkpoints and export",
    "distributed": "Training across ranks",
    "data": "Datasets, tables and queues",
    "metrics": "Metrics",
    "summary": "Summaries",
    "learn": "Layers and models",
    "formats": "File formats",
    "compute": "Elementwise expressions",
    "base": "Errors, files and threads",
}
SIGNATURE = re.compile(
    r"(?P<group>\w+)\.(?P<name>\w+)\((?P<inputs>.*?)\) -> \((?P<outputs>.*?)\)"
    r"(?: \[(?P<attributes>.*)\])?(?P<traits>[^\]]*?) -- (?P<sentence>.*)"
)
GRADIENTS = {"yes": "It has a gradient.", "none": "It stops gradients.", "no": "It has no gradient."}


@dataclass(frozen=True)
class Support:
    """An op's row of `runnel ops --tsv`."""

    kernel: str
    gradient: str


def group(name: str, title: str, parent: str = "", text: str = "") -> str:
    """A page under "Library and ops". The search finds it by its title."""
    return f"/** @defgroup {name} {title}\n{f'@ingroup {parent}' if parent else ''}\n\n{text}\n*/\n"


def code(text: str) -> str:
    # A backslash, an at sign or a hash would start one of Doxygen's commands.
    return "<tt>" + re.sub(r'([\\@#%"|])', r"\\\1", html.escape(text, quote=False)) + "</tt>"


def op_table(op: re.Match[str]) -> str:
    rows = []
    for role, entries, separator in (
        ("Input", op["inputs"], ", "),
        ("Output", op["outputs"], ", "),
        ("Attribute", op["attributes"], "; "),
    ):
        for entry in entries.split(separator) if entries else []:
            name, _, rest = entry.partition(": ")
            kind, _, default = rest.partition(" = ")
            cells = (role, code(name), code(kind), default and code(default))
            rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>\n")
    head = "<tr><th></th><th>Name</th><th>Type</th><th>Default</th></tr>"
    return f"<table>{head}{''.join(rows)}</table>" if rows else ""


def op_pages(lines: list[str], support: dict[str, Support]) -> str:
    """A page for each line of the .ops files, under its TensorFlow name."""
    ops = [op for line in lines if (op := SIGNATURE.fullmatch(line))]
    text = group("ops", "Ops", text="TensorFlow's ops, by the namespace of their C++ functions.")
    for space in sorted({op["group"] for op in ops}):
        text += group(f"ops_{space}", space, "ops")
    for op in sorted(ops, key=lambda op: op["name"]):
        row = support[op["name"]]
        kernel = "It has a kernel." if row.kernel == "yes" else "It has no kernel."
        traits = f"Traits: {code(op['traits'].strip())}." if op["traits"].strip() else ""
        about = f"@brief {op['sentence']}\n\n{kernel} {GRADIENTS[row.gradient]} {traits}\n\n{op_table(op)}"
        text += group(f"op_{op['name']}", op["name"], f"ops_{op['group']}", about)
    return text


def without_type_checks(template: re.Match[str]) -> str:
    """Only the template parameters that a caller chooses."""
    chosen = re.findall(r"detail::AllowedType<\w+> (\w+(?: = [\w:]+(?:<\w+>)?)?)", template[0])
    return f"template <{', '.join('class ' + parameter for parameter in chosen)}>\n" if chosen else ""


def op_struct(text: str, op: str, kind: str) -> str:
    text = re.sub(r" = detail::required<.*>\(\);(?:  //)?", ";  // Required.", text).replace("  // ", "  ///< ")
    return f"/// The {'attributes' if kind == 'Attrs' else 'outputs'} of @ref op_{op}.\n{text}"


def op_functions(text: str, op: str) -> str:
    text = re.sub(r"^/// The op `.*", f"/// The op @ref op_{op}.", text, flags=re.M)
    text = re.sub(r"^template <.*>\n", without_type_checks, text, flags=re.M)
    return share_comments(re.sub(r"\bArg_\w+", "auto", text))


def generated_header(text: str) -> str:
    """Puts each op's structs and functions on its page, and hides the templates that check their arguments."""
    blocks = []
    for block in text.split("\n\n"):
        if struct := re.search(r"^struct (\w+)(Attrs|Outputs) \{", block, re.M):
            op, shown = struct[1], op_struct(block, struct[1], struct[2])
        elif function := re.search(r"^/// The op `(\w+)`", block, re.M):
            op, shown = function[1], op_functions(block, function[1])
        else:
            blocks.append(block)
            continue
        blocks.append(f"/// @addtogroup op_{op}\n/// @{{\n\n{shown.replace('Type_', '')}\n\n/// @}}")
    return "\n\n".join(blocks)


def share_comments(text: str) -> str:
    """Gives a comment's first paragraph to each later declaration of the run that it heads, with no new line."""
    lines, comment, previous = [], "", ""
    for line in text.split("\n"):
        shared = ""
        if line.startswith("///"):
            comment = (comment if previous.startswith("///") else "") + (line[3:] or "\n")
        elif not line and previous[:1] != " ":
            comment = ""
        elif comment and re.match(r"[A-Za-z\[]", line) and re.search(r"[;}](  //.*)?$", previous):
            shared = "/**" + comment.partition("\n")[0] + " */ "
        lines.append(shared + line)
        previous = line or previous
    return "\n".join(lines)


def library_pages(subjects: set[str]) -> str:
    text = group("library", "Library", text="Each header of `include/runnel`, by subject. `runnel/runnel.h` has most.")
    for subject in [*SUBJECTS, *sorted(subjects - SUBJECTS.keys())]:
        text += group(f"library_{subject}", SUBJECTS.get(subject, subject), "library")
    return text


def library_header(text: str, name: Path) -> str:
    """Gives the header `name`, such as nn/losses.h, a page of all that it declares. Lines keep their numbers."""
    page = f"header_{name.parent}_{name.stem}"
    opening = re.match(r"#pragma once\n\n((?://.*\n)+)", text)
    about = re.sub(r"^// ?", "", opening[1], flags=re.M) if opening else ""
    text = re.sub(r"^namespace (runnel::)?detail \{$.*?^\}  // namespace \S*detail$", blank, text, flags=re.M | re.S)
    # The page must close around each line that opens or ends a namespace, or it would list that too.
    text = re.sub(
        r"^(?:(namespace \S+ \{)|(\})  // namespace \S+)$(.*?)^(?=namespace |\}  // namespace )",
        rf"\1\2 /** @addtogroup {page} */ /** @{{ */\3/** @}} */ ",
        share_comments(text),
        flags=re.M | re.S,
    )
    text += group(page, name.name, f"library_{name.parent}", f'{about}\n\n`#include "runnel/{name}"`')
    return re.sub(r"\bdocs/([\w-]+)\.md\b", lambda link: f"@ref {page_name(Path(link[0]))}", text)


def blank(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def page_name(path: Path) -> str:
    """What Doxygen calls the page of a file, given from the repository's root."""
    return "index" if path == Path("README.md") else re.sub(r"\W", "_", str(path))


def manual_page(text: str, path: Path, linked_sources: set[Path]) -> str:
    """Makes GitHub's links and anchors work in Doxygen. It adds the other files that they name to `linked_sources`."""

    def heading(match: re.Match[str]) -> str:
        title, label = match[2].replace("`", ""), page_name(path)
        if len(match[1]) > 1:
            label += "-" + re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        return f"{match[1]} {title} {{#{'mainpage' if label == 'index' else label}}}"

    def link(match: re.Match[str]) -> str:
        target = Path(os.path.normpath(path.parent / match[2])) if match[2] else path
        if target.suffix != ".md":
            linked_sources.add(target)
        return f"[{match[1].replace('`', '')}](@ref {page_name(target)}{'-' + match[3] if match[3] else ''})"

    parts = re.split(r"(^```.*?^```$)", text, flags=re.M | re.S)
    for index in range(0, len(parts), 2):
        prose = re.sub(r"^(#+) (.*)$", heading, parts[index], flags=re.M)
        parts[index] = re.sub(r"(?<![!\w\]])\[([^\]]+)\]\(([\w./-]*)(?:#([\w-]+))?\)", link, prose)
    return "".join(parts)


def source_pages(root: Path, sources: set[Path]) -> str:
    """Pages for the examples and other files that the manual links to."""
    paths = sorted(sources)
    text = "/** @page sources Source files\n" + "".join(f"- @subpage {page_name(path)}\n" for path in paths) + "*/\n"
    for path in paths:
        body = f"@include {root / path}" if (root / path).is_file() else "See the repository."
        text += f"/** @page {page_name(path)} {path}\n{body}\n*/\n"
    return text
