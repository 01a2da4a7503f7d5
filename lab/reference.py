#!/usr/bin/env python3
"""usage: lab/reference.py WIREUP [--update]

Makes the manual's lists of flags and of scenario keys, from `--help` and from `wireup schema`, and
fails if the pages differ from them. --update writes the pages.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from manual import ROOT

Schema = dict[str, Any]
NOTICE = "This page is made from the code by `lab/reference.py`."
KEYS = f"""\
# Scenario keys

{NOTICE} [Scenario files](scenarios.md) explains the parts, and how
to write a duration or a size. A key that is true or false is false unless its row says otherwise.
"""
COMMON = ("--verbose", "--allow-exec", "--set", "--help")
TYPES = {"integer": "whole number", "boolean": "true or false", "string": "text", "object": "table"}


def table(head: list[str], rows: list[list[str]]) -> str:
    cells = [head, ["---"] * len(head), *rows]
    return "".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |\n" for row in cells)


def entries(usage: str, *titles: str) -> list[list[str]]:
    """The names and descriptions under some titles of a `-h`."""
    found: list[list[str]] = []
    for title, body in re.findall(r"^(\w+):\n((?:  .*\n)+)", usage, re.MULTILINE):
        for line in body.splitlines() if title in titles else []:
            if line.startswith(" " * 8):
                found[-1][1] = f"{found[-1][1]} {line.strip()}".strip()
            else:
                found.append([*re.split(r"  +", line.strip(), maxsplit=1), ""][:2])
    return found


def helps(wireup: str) -> dict[str, str]:
    """The help of each command, and under "" that of wireup itself."""
    top = subprocess.check_output([wireup, "-h"], text=True)
    names = [name for name, _ in entries(top, "Commands") if name != "help"]
    return {"": top} | {n: subprocess.check_output([wireup, n, "-h"], text=True) for n in names}


def commands(wireup: str) -> str:
    def flags(usage: str, common: bool) -> str:
        rows = entries(usage, "Arguments", "Options")
        rows = [row for row in rows if any(flag in row[0] for flag in COMMON) == common]
        return table(["Argument", "Meaning"], [[f"`{a}`", b] for a, b in rows]) if rows else ""

    usages = helps(wireup)
    top = usages.pop("")
    index = [[f"[`{n}`](#wireup-{n})", text] for n, text in entries(top, "Commands") if n in usages]
    parts = [f"# Commands and flags\n\n{NOTICE}\n", table(["Command", "What it does"], index)]
    parts += ["Every command takes these:\n", flags(top, common=True)]
    for name, usage in usages.items():
        line = usage.split("Usage: ")[1].split("\n\n")[0]
        examples = re.split(r"^Examples?:\n", usage, flags=re.MULTILINE)[1].split("\n\n")[0]
        examples = re.sub(r"^  ", "", examples.rstrip(), flags=re.MULTILINE)
        parts += [f"## `wireup {name}`\n", f"`{line}`\n", flags(usage, common=False)]
        parts.append(f"```text\n{examples}\n```\n")
    return "\n".join(filter(None, parts))


class Keys:
    """Walks the schema, and gives each table a section where it is first met."""

    def __init__(self, schema: Schema) -> None:
        self.definitions: dict[str, Schema] = schema["definitions"]
        self.tables: list[tuple[str, Schema]] = [("", schema)]

    def kind(self, schema: Schema, path: str) -> str:
        if "$ref" in schema:
            name = schema["$ref"].rsplit("/", 1)[1]
            return name if name.islower() else self.kind(self.definitions[name], path)
        if "properties" in schema:
            known = [name for name, table in self.tables if table is schema]
            self.tables += [] if known else [(path, schema)]
            return f"[table](#{[*known, path][0].replace('.', '')})"
        if "enum" in schema:
            return ", ".join(f"`{name}`" for name in schema["enum"])
        if choices := schema.get("allOf") or schema.get("anyOf") or schema.get("oneOf"):
            one, *others = dict.fromkeys(self.kind(choice, path) for choice in choices)
            is_one_or_many = others == [f"list of: {one}"]
            return f"{one}; or a list" if is_one_or_many else " or ".join([one, *others])
        if "items" in schema:
            return f"list of: {self.kind(schema['items'], path)}"
        names: list[str] = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        return " or ".join(TYPES.get(name, name) for name in names)

    def page(self) -> str:
        parts = [KEYS]
        # The list grows as it is walked.
        for path, schema in self.tables:
            rows = []
            for key, value in schema["properties"].items():
                if "description" not in value:
                    sys.exit(f"the field behind `{key}` in `{path}` has no comment")
                needed = " (needed)" if key in schema.get("required", []) else ""
                kind = self.kind(value, f"{path}.{key}".lstrip("."))
                rows.append([f"`{key}`{needed}", kind, " ".join(value["description"].split())])
            parts += [f"## `{path}`\n" if path else "## The top level\n"]
            parts += [table(["Key", "Value", "Meaning"], rows)]
        return "\n".join(parts)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--update"]):
        sys.exit(__doc__)
    wireup = str(Path(sys.argv[1]).resolve())
    schema = json.loads(subprocess.check_output([wireup, "schema"]))
    for name, text in {"commands": commands(wireup), "keys": Keys(schema).page()}.items():
        page = ROOT / f"docs/reference/{name}.md"
        if "--update" in sys.argv:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"{page} is out of date; run lab/reference.py {sys.argv[1]} --update")


if __name__ == "__main__":
    main()
