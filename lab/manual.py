"""Follows a page of the manual as its reader would.

- A block that names a file must be part of that file, and a `diff` block is applied to it.
- Each command of a `console` block is run, unless it ends in `# needs a cluster`.
- It must print what the page shows, if it shows anything. A last line of `...` stands for the rest.
- It must fail if that shows a failure or if it ends in `# fails`, and succeed otherwise.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FAILURE = re.compile(r"FAILED|the job (HANGS|ABORTS)|stopped at the first failure")


def run(command: str, folder: Path, fails: bool = False) -> str:
    print(f"$ {command}", flush=True)
    done = subprocess.run(
        command, check=False, shell=True, cwd=folder, capture_output=True, text=True
    )
    # A Rust test that fails exits with 101, and so does code that does not compile.
    failed = done.returncode == 1 or "test result: FAILED" in done.stdout
    if not (failed if fails else done.returncode == 0):
        sys.exit(f"{done.stdout}{done.stderr}its exit status is {done.returncode}")
    return done.stdout


class Reader:
    """Follows one page, in a copy of the files that it names."""

    def __init__(self, top: Path, update: bool) -> None:
        self.top = self.folder = top
        self.update = update

    def follow(self, page: Path) -> None:
        text = BLOCK.sub(self.block, page.read_text())
        if self.update:
            page.write_text(text)

    def block(self, block: re.Match[str]) -> str:
        kind, name, body = block.groups()
        if kind == "console":
            return f"```console\n{COMMAND.sub(self.command, body)}```"
        if kind in ("sh", "bash", "shell"):
            sys.exit(f"only the commands of a console block are run:\n{body}")
        if name:
            before, after = (side(body, "-"), side(body, "+")) if kind == "diff" else (body, body)
            text = (self.top / name).read_text()
            if text.count(before) != 1:
                sys.exit(f"{name} does not hold this listing:\n{before}")
            if after != before:
                (self.top / name).write_text(text.replace(before, after))
        return block[0]

    def command(self, found: re.Match[str]) -> str:
        command, shown = found.groups()
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return found[0]
        if command.endswith("# needs a cluster"):
            return found[0]
        printed = self.run(command, bool(FAILURE.search(shown)) or command.endswith("# fails"))
        if shown.endswith("\n...\n"):
            printed = "".join(printed.splitlines(True)[: shown.count("\n") - 1]) + "...\n"
        printed = re.sub(r"digest \w{16}", "digest ...", printed) if shown else ""
        if printed != shown and not self.update:
            sys.exit(f"{printed}is not what the page shows. If it is right, give --update")
        return f"$ {command}\n{printed}"

    def run(self, command: str, fails: bool) -> str:
        return run(command, self.folder, fails)


def side(diff: str, sign: str) -> str:
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] in (" ", sign))
