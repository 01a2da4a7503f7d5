#!/usr/bin/env python3
"""usage: lab/doc_commands.py WIREUP [--update]

Runs the commands that the README and docs/ show, each page in a fresh copy of their inputs,
and follows their links.
lab/own_protocols.py follows the two pages on users' own protocols.

--update writes what the commands print into the pages.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from manual import BLOCK, ROOT, Reader, run

FOLLOWED_ELSEWHERE = ["own-protocols.md", "external.md"]
INPUTS = ["scenarios", "cli/tests/sites", "cli/tests/stacks", "examples"]
# The output of real software varies with what is installed: in its numbers, and in its order.
HOSTED = re.compile(r" (run|sweep|report) \S+\.toml .*-- mpi")
SEED = re.compile(r"--seed \d+")
BY_CARGO = "cargo run --release --"


def shape(text: str) -> set[str]:
    return set(re.sub(r"\d+ runs?\b|\d+", "N", text).splitlines())


class Manual(Reader):
    # The one that the page's last sweep of a program has found.
    seed = ""

    def command(self, found: re.Match[str]) -> str:
        command, shown = found.groups()
        if not HOSTED.search(command):
            return super().command(found)
        fails = "FAILED" in shown or command.endswith("# fails")
        printed = self.run(SEED.sub(self.seed, command), fails)
        if replay := SEED.search(printed):
            self.seed = replay[0]
        if missing := shape(shown) - shape(printed) - {"..."}:
            sys.exit(f"{printed}lacks these lines of the page: {missing}")
        return found[0]

    def run(self, command: str, fails: bool) -> str:
        if not command.startswith(("cargo ", "lab/")) or command.startswith(BY_CARGO):
            return run(command.replace(BY_CARGO, "wireup"), self.folder, fails)
        # These need the checkout and minutes, so CI must run them itself.
        if command not in (ROOT / ".ci/run").read_text():
            sys.exit(f".ci/run does not run `{command}`")
        return ""


def broken_links(page: Path) -> Iterator[str]:
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())
    ):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{file}#{anchor}"


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    # A heading that comes again is numbered.
    return [
        f"{name}-{n}" if (n := names[:at].count(name)) else name for at, name in enumerate(names)
    ]


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--update"]):
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    if broken := [f"{page}: no {link}" for page in pages for link in broken_links(page)]:
        sys.exit("\n".join(broken))
    for page in pages:
        if page.name not in FOLLOWED_ELSEWHERE:
            with tempfile.TemporaryDirectory() as folder:
                for inputs in INPUTS:
                    shutil.copytree(ROOT / inputs, Path(folder) / inputs)
                Manual(Path(folder), "--update" in sys.argv).follow(page)


if __name__ == "__main__":
    main()
