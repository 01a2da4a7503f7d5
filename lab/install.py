#!/usr/bin/env python3
"""usage: lab/install.py

Installs wireup from a git URL and from its packages, and uses each in an empty folder.

It builds in the usual target folder, and does not optimise wireup's own crates.
"""

import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from manual import ROOT, run
from own_protocols import TARGET, publish

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
CAPTURE = """\
1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536 state UNKNOWN
    inet 127.0.0.1/8 scope host lo
2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.0.{host}/24 scope global eth0
3: docker0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 172.17.0.1/16 scope global docker0
"""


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


def use(root: Path) -> None:
    assert os.listdir(root / "bin") == ["wireup"]
    empty = root / "empty"
    empty.mkdir()
    run("../bin/wireup init", empty)
    assert run("../bin/wireup run job.toml", empty).endswith("PASSED\n")
    run("../bin/wireup init --python && ../bin/wireup run mesh/job.toml --allow-exec", empty)
    run("../bin/wireup report job.toml --out job.html", empty)
    for host in (1, 2):
        (empty / f"node{host}.txt").write_text(CAPTURE.format(host=host))
    answer = run(
        "../bin/wireup explain node1.txt node2.txt --ignore-environment", empty, fails=True
    )
    assert "because of docker0" in answer, answer
    assert "[node0] node1\n" in run("../bin/wireup run job.toml -- ssh node1 hostname", empty)


def install_from_git(origin: Path, root: Path) -> None:
    flags = f"--locked --debug --root {root} {profile_flags(origin)}"
    run(f"cargo install --git {origin.as_uri()} {flags}", root.parent)


def install_from_packages(origin: Path, root: Path) -> None:
    run("cargo package --workspace --locked --allow-dirty --no-verify", ROOT)
    unpacked = root.with_name("unpacked")
    version = WORKSPACE["package"]["version"]
    # A package has no profile of the workspace's, and the dependencies are built with that one.
    flags = f"{profile_flags(origin)} --config profile.dev.opt-level=1 --config 'profile.dev.lto=\"off\"'"
    flags += " --config 'profile.dev.package.\"*\".debug=false'"
    for crate in WORKSPACE["members"]:
        name = f"wireup-{crate}-{version}"
        shutil.unpack_archive(TARGET / f"package/{name}.crate", unpacked, "gztar")
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"]:
            assert (unpacked / name / file).read_bytes() == (ROOT / file).read_bytes(), name
        # No registry has them, so each is found beside the others.
        if crate != "cli":
            flags += f" --config 'patch.crates-io.wireup-{crate}.path=\"{unpacked / name}\"'"
    cli = unpacked / f"wireup-cli-{version}"
    run(f"cargo metadata --format-version 1 {flags}", cli)
    run(f"cargo install --path . --locked --debug --root {root} {flags}", cli)


def main() -> None:
    if sys.argv[1:]:
        sys.exit(__doc__)
    os.environ["CARGO_TARGET_DIR"] = str(TARGET)
    origin = TARGET / "tutorial-origin"
    publish(origin)
    with tempfile.TemporaryDirectory() as work, kept(TARGET / "debug/wireup", Path(work, "kept")):
        for install in (install_from_git, install_from_packages):
            root = Path(work, install.__name__)
            install(origin, root)
            use(root)


if __name__ == "__main__":
    main()
