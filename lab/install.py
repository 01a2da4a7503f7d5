#!/usr/bin/env python3
"""usage: lab/install.py [--verify]

Installs wireup from a git URL, uses it in an empty folder, and packages the workspace.

It builds in the usual target folder, and does not optimise wireup's own crates. Cargo's check of
the packages builds every dependency again, so it needs --verify. Without that, each package must
hold every source file of its crate.
"""

import os
import shutil
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from manual import ROOT, run
from own_protocols import TARGET, publish

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]


def profile_flags(origin: Path) -> str:
    # Cargo would take an earlier commit's build for this one's, unless their profiles differ.
    mark = 256 + int(run("git rev-parse HEAD", origin)[:6], 16)
    return " ".join(
        f"--config profile.dev.package.wireup-{crate}.{setting}"
        for crate in WORKSPACE["members"]
        for setting in ["opt-level=0", "debug=false", "incremental=false", f"codegen-units={mark}"]
    )


@contextmanager
def kept(file: Path, aside: Path) -> Iterator[None]:
    """Cargo puts what it builds in the place of the binary that other checks use."""
    if file.exists():
        shutil.move(file, aside)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
        if aside.exists():
            shutil.move(aside, file)


def install(origin: Path, work: Path) -> None:
    empty = work / "empty"
    empty.mkdir()
    flags = profile_flags(origin)
    run(f"cargo install --locked --git {origin.as_uri()} --debug --root .. {flags}", empty)
    assert os.listdir(work / "bin") == ["wireup"]
    run("../bin/wireup init", empty)
    assert run("../bin/wireup run job.toml", empty).endswith("PASSED\n")
    run("../bin/wireup report job.toml --out job.html", empty)


def package(verify: bool) -> None:
    run(f"cargo package --workspace --locked --allow-dirty{'' if verify else ' --no-verify'}", ROOT)
    for crate in WORKSPACE["members"]:
        name = f"wireup-{crate}-{WORKSPACE['package']['version']}"
        with tarfile.open(TARGET / f"package/{name}.crate") as archive:
            files = {file: ROOT / file for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]}
            for file in run("git ls-files src", ROOT / crate).splitlines():
                files[file] = ROOT / crate / file
            for file, source in files.items():
                packed = archive.extractfile(f"{name}/{file}")
                assert packed and packed.read() == source.read_bytes(), (name, file)


def main() -> None:
    if sys.argv[1:] not in ([], ["--verify"]):
        sys.exit(__doc__)
    os.environ["CARGO_TARGET_DIR"] = str(TARGET)
    origin = TARGET / "tutorial-origin"
    publish(origin)
    with tempfile.TemporaryDirectory() as work, kept(TARGET / "debug/wireup", Path(work, "kept")):
        install(origin, Path(work))
        package(verify="--verify" in sys.argv)


if __name__ == "__main__":
    main()
