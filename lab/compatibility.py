#!/usr/bin/env python3
"""usage: lab/compatibility.py WIREUP

Holds wireup to what its first release documented and shipped. It needs git's history, and the
output of `cargo doc`. `cargo test` opens the files that the release wrote.

- Each flag, scenario key and Rust name in that manual still exists, or has a line in CHANGELOG.md.
- Each of its scenarios still passes, if need be with the times that CHANGELOG.md gives.
- Its example protocols still work.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from manual import ROOT, run
from own_protocols import TARGET
from reference import helps

RELEASE = "1c7cf5c"
CHANGES = (ROOT / "CHANGELOG.md").read_text()
OLD_TIMES = re.findall(r"`(times = .*?)`", CHANGES)[0].replace(" = ", "=", 1)


def lost_flags(wireup: str, manual: str) -> Iterator[str]:
    usages = helps(wireup)
    for command, rest in re.findall(r"\bwireup ([a-z]+)((?: [^\s`#|']+)+)", manual):
        for flag in re.findall(r" (--[a-z-]+)", rest):
            if not re.search(rf"{flag}\b", usages.get(command, "")):
                yield f"wireup {command} {flag}"
    for cell in re.findall(r"^\| (`--.*?) \|", manual, re.MULTILINE):
        yield from set(re.findall(r"--[a-z-]+", cell)) - set("".join(usages.values()).split())


def lost_keys(wireup: str, page: str) -> Iterator[str]:
    schema = subprocess.check_output([wireup, "schema"], text=True)
    for rows in re.findall(r"^\| Key.*\n((?:\|.*\n)+)", page, re.MULTILINE):
        for cell in re.findall(r"^\| (`.*?) \|", rows, re.MULTILINE):
            yield from (key for key in re.findall(r"(\w+)`", cell) if f'"{key}":' not in schema)


def lost_names(manual: str) -> Iterator[str]:
    for owner, member in set(re.findall(r"\b([A-Z]\w+)::(\w+)", manual)):
        pages = list(TARGET.glob(f"doc/wireup_*/**/*.{owner}.html"))
        anchor = re.compile(rf'id="\w+\.{member}"')
        # The listings use these of other crates.
        is_foreign = owner in ("BTreeMap", "Bytes", "Vec", "Self", "Mesh")
        if not is_foreign and not any(anchor.search(page.read_text()) for page in pages):
            yield f"{owner}::{member}"


def changed_scenarios(wireup: str, release: Path) -> Iterator[str]:
    def attempt(file: Path, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [wireup, "run", str(file), *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    for file in sorted(release.glob("scenarios/**/*.toml")):
        done = attempt(file)
        # The network of a recording expects nothing, so it need only be read.
        allowed = (0, 1) if "recordings" in file.parts else (0,)
        if done.returncode not in allowed and attempt(file, "--set", OLD_TIMES).returncode != 0:
            yield f"{file.relative_to(release)}:\n{done.stdout}{done.stderr}"


def try_examples(release: Path) -> None:
    run("cc -o mesh mesh.c", release / "examples/c")
    for language in ["c", "python"]:
        run("wireup sweep job.toml --seeds 0..20 --allow-exec", release / "examples" / language)
    # lab/own_protocols.py builds and runs today's, so the release's is covered while they are one.
    for file in (release / "examples/rust").rglob("*.rs"):
        if file.read_text() != (ROOT / file.relative_to(release)).read_text():
            sys.exit(f"{file.relative_to(release)} has changed, so the release's must be built too")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if run("git rev-parse --is-shallow-repository", ROOT).strip() == "true":
        print(f"NOT CHECKED: a shallow clone may lack commit {RELEASE}")
        return
    wireup = str(Path(sys.argv[1]).resolve())
    os.environ["PATH"] = f"{Path(wireup).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        release = Path(folder)
        run(f"git archive {RELEASE} README.md docs scenarios examples | tar -xC {folder}", ROOT)
        manual = "".join(page.read_text() for page in release.glob("**/*.md"))
        keys = lost_keys(wireup, (release / "docs/scenarios.md").read_text())
        lost = {*lost_flags(wireup, manual), *keys, *lost_names(manual)}
        problems = [f"{name} is gone" for name in sorted(lost) if name not in CHANGES]
        problems += changed_scenarios(wireup, release)
        try_examples(release)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
