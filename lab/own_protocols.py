#!/usr/bin/env python3
"""usage: lab/own_protocols.py WIREUP [--update]

Follows docs/own-protocols.md and docs/external.md as a user would, outside the checkout. The Rust
example there depends on wireup by git URL.

--update writes what the commands print into the pages.
"""

import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from manual import BLOCK, ROOT, Reader, run

TARGET = (ROOT / os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
CRATES = ["cli", "protocol", "real", "sim"]


def publish(origin: Path) -> None:
    """Commits the checkout's files, changed ones included, to a repository of their own.

    The same files give the same commit, which cargo then need not build again.
    """
    shutil.rmtree(origin, ignore_errors=True)
    for name in run("git ls-files -z --cached --others --exclude-standard", ROOT).split("\0"):
        if (ROOT / name).is_file() and not name.startswith(("docs/", "lab/")):
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, origin / name)
    for role in ["AUTHOR", "COMMITTER"]:
        values = {"NAME": "lab", "EMAIL": "lab@localhost", "DATE": "2000-01-01T00:00:00Z"}
        os.environ.update({f"GIT_{role}_{key}": value for key, value in values.items()})
    run("git init -q && git add -A && git commit -q --no-gpg-sign --no-verify -m wireup", origin)


def depend_by_git(crate: Path) -> None:
    origin = TARGET / "tutorial-origin"
    publish(origin)
    manifest = (crate / "Cargo.toml").read_text()
    by_git = re.sub(r'path = "\.\./[^"]*"', f'git = "{origin.as_uri()}"', manifest)
    listed = next(b[3] for b in BLOCK.finditer((ROOT / "docs/own-protocols.md").read_text()))
    if listed.replace("URL", origin.as_uri()) not in by_git:
        sys.exit("the tutorial's dependencies are not the example's")
    # For speed: the versions and the folder in which most is built already, and no optimising.
    quick = "".join(f"[profile.dev.package.wireup-{name}]\nopt-level = 0\n" for name in CRATES)
    (crate / "Cargo.toml").write_text(by_git + quick)
    shutil.copy(ROOT / "Cargo.lock", crate)
    (crate / "target").symlink_to(TARGET)
    os.environ.update(CARGO_TARGET_DIR=str(TARGET))


def compare_languages(examples: Path) -> None:
    def wireup(language: str, arguments: str, fails: bool = False) -> Any:
        command = f"wireup {arguments} --allow-exec --json"
        return json.loads(run(command, examples / language, fails))

    sweep = "sweep job.toml --seeds 0..100 --engine fast --profile racy"
    c, python = wireup("c", sweep, fails=True), wireup("python", sweep, fails=True)
    assert c["digest"] == python["digest"], "the C and Python examples act differently"
    sizes = []
    for seed in c["failing_seeds"]:
        shrink = f"shrink job.toml --engine fast --profile racy --seed {seed} --out {seed}.toml"
        shrunk = wireup("c", shrink)
        assert shrunk["ranks"] <= 3 and shrunk["faults"] <= 1, shrunk
        assert wireup("c", f"run {seed}.toml", fails=True)["outcome"] == "hang"
        sizes.append(shrunk["ranks"])
    # Shrinking makes one change at a time, and a seed's pause may hit the race only with 3 ranks.
    assert statistics.median(sizes) == 2, sizes
    assert wireup("c", "real job.toml --local")["link_count"] == 6


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--update"]):
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["INSTA_UPDATE"] = "no"
    made = shutil.ignore_patterns("target", "findings", "run1")
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        # With new times, or cargo would keep the fixed example that the last run built.
        shutil.copytree(ROOT / "examples", top / "examples", ignore=made, copy_function=shutil.copy)
        Reader(top, "--update" in sys.argv).follow(ROOT / "docs/external.md")
        compare_languages(top / "examples")
        depend_by_git(top / "examples/rust")
        Reader(top, "--update" in sys.argv).follow(ROOT / "docs/own-protocols.md")


if __name__ == "__main__":
    main()
