#!/usr/bin/env python3
"""usage: lab/own_protocols.py WIREUP [--update]

Follows docs/guides/own-protocols.md and docs/guides/external.md as a user would, outside the checkout. The Rust
crate is made from the page's own text, and depends on wireup by git URL. Then it tries what `init` writes.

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
TUTORIAL = ROOT / "docs/guides/own-protocols.md"


class Typist(Reader):
    def block(self, block: re.Match[str]) -> str:
        # It has an address in place of URL by now.
        return block[0] if block[2].endswith("Cargo.toml") else super().block(block)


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


def share_the_build(crate: Path) -> None:
    """For speed: the versions and the folder in which most is built already, and no optimising."""
    quick = "".join(f"[profile.dev.package.wireup-{name}]\nopt-level = 0\n" for name in CRATES)
    with (crate / "Cargo.toml").open("a") as manifest:
        manifest.write(quick)
    shutil.copy(ROOT / "Cargo.lock", crate)
    (crate / "target").symlink_to(TARGET)
    os.environ.update(CARGO_TARGET_DIR=str(TARGET))


def type_in(page: Path, top: Path) -> None:
    """Makes the tutorial's crate from its listings alone. They must be the example's files."""
    origin = TARGET / "tutorial-origin"
    publish(origin)
    for kind, name, body in BLOCK.findall(page.read_text()):
        if not name or kind == "diff":
            continue
        example = ROOT / "examples/rust" / name.removeprefix("mesh/")
        if example.name != "Cargo.toml" and example.read_text() != body:
            sys.exit(f"the tutorial's {name} is not the example's")
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(body)
    manifest = top / "mesh/Cargo.toml"
    manifest.write_text(manifest.read_text().replace("URL", origin.as_uri()))
    share_the_build(top / "mesh")


def start_afresh(top: Path) -> None:
    run("wireup init --python snake && wireup sweep snake/job.toml --seeds 0..20 --allow-exec", top)
    run("wireup init --rust crab", top)
    # The same sources as the tutorial's, which are built by now.
    manifest = top / "crab/Cargo.toml"
    by_git = f'git = "{(TARGET / "tutorial-origin").as_uri()}"'
    text, paths = re.subn(rf'path = "{re.escape(str(ROOT))}/\w+"', by_git, manifest.read_text())
    assert paths == 3, text
    manifest.write_text(text.replace('[profile.dev.package."*"]\ndebug = false\n', ""))
    share_the_build(top / "crab")
    assert "2 passed" in run("cargo test --test protocol", top / "crab")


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
        shutil.copytree(ROOT / "examples", top / "examples", ignore=made)
        Reader(top, "--update" in sys.argv).follow(ROOT / "docs/guides/external.md")
        compare_languages(top / "examples")
        type_in(TUTORIAL, top)
        Typist(top, "--update" in sys.argv).follow(TUTORIAL)
        start_afresh(top)


if __name__ == "__main__":
    main()
