#!/usr/bin/env python3
"""usage: lab/doc_commands.py WIREUP [--update]

Runs the commands that the README and docs/ show, each page in a fresh copy of the scenarios.
lab/own_protocols.py follows the two pages on users' own protocols.

--update writes what the commands print into the pages.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from manual import ROOT, Reader, run

FOLLOWED_ELSEWHERE = ["own-protocols.md", "external.md"]
BY_CARGO = "cargo run --release --"


class Manual(Reader):
    def run(self, command: str, fails: bool) -> str:
        if not command.startswith(("cargo ", "lab/")) or command.startswith(BY_CARGO):
            return run(command.replace(BY_CARGO, "wireup"), self.folder, fails)
        # These need the checkout and minutes, so CI must run them itself.
        if command not in (ROOT / ".ci/run").read_text():
            sys.exit(f".ci/run does not run `{command}`")
        return ""


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--update"]):
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if page.name not in FOLLOWED_ELSEWHERE:
            with tempfile.TemporaryDirectory() as folder:
                shutil.copytree(ROOT / "scenarios", Path(folder) / "scenarios")
                Manual(Path(folder), "--update" in sys.argv).follow(page)


if __name__ == "__main__":
    main()
