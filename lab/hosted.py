#!/usr/bin/env python3
"""usage: lab/hosted.py WIREUP OPEN_MPI_5 TORCH [--all]

Runs real software in the simulator: Debian's Open MPI and MPICH, and the Open MPI and the PyTorch
that are installed under the two prefixes.

- Each repeats by seed while other runs load the machine, and other seeds give other schedules.
- Both Open MPIs do on recorded networks what they did on Linux.
- `explain --confirm` agrees with itself on sites that fail.
- What the sweeps under chaos found still happens.
- Nothing outlives a killed run, and a machine that forbids namespaces gets exit status 3.

With --all it takes every recording and site, and repeats each run 20 times.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples/programs"
RECORDINGS = ["docker0-same-address", "dual-stack", "firewall-drop", "mtu-mismatch"]
RECORDINGS += ["routed-subnets", "three-hosts-two-rails", "unroutable-subnets"]
SITES = ["head-node-drops-callbacks", "only-ssh-is-open", "source-rule-leads-nowhere"]
THREADS_AND_TIMERS = """
import queue, random, signal, threading, time
said = queue.Queue()
signal.signal(signal.SIGALRM, lambda *_: print("alarm", time.time()))
signal.setitimer(signal.ITIMER_REAL, 0.3, 0.3)
def work(name):
    for _ in range(5):
        time.sleep(random.random() / 5)
        said.put((name, hash(name), time.monotonic()))
threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
threads.append(threading.Timer(0.5, said.put, ["timer"]))
for thread in threads: thread.start()
for _ in range(16): print(said.get())
"""
Json = dict[str, Any]


@dataclass
class Mpi:
    name: str
    mpicc: str
    mpirun: str

    def build(self, source: Path, work: Path) -> str:
        program = work / f"{source.stem}-{self.name}"
        command = [self.mpicc, "-O2", str(source), "-o", str(program)]
        subprocess.run(command, env=os.environ | {"OMPI_CC": "cc"}, check=True)
        return str(program)


MPICH = Mpi("mpich", "mpicc.mpich", "/usr/bin/mpiexec.mpich")


def open_mpis(prefix: Path) -> list[Mpi]:
    return [
        Mpi("ompi-4", "mpicc.openmpi", "/usr/bin/mpirun.openmpi"),
        Mpi("ompi-5", f"{prefix}/bin/mpicc", f"{prefix}/bin/mpirun"),
    ]


def answer(command: list[str], path: str = "") -> Json:
    env = os.environ | {"PATH": f"{path}{os.environ['PATH']}"}
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False, env=env)
    result: Json = json.loads(done.stdout)
    return result


def check(holds: bool, what: str) -> bool:
    print(f"{'ok' if holds else 'WRONG'}: {what}", flush=True)
    return holds


class Lab:
    def __init__(self, wireup: str, work: Path, takes_all: bool) -> None:
        self.wireup, self.work, self.takes_all = wireup, work, takes_all
        # More runs than cores, so that each is held up at any moment by the others.
        self.pool = ThreadPoolExecutor((os.cpu_count() or 1) + 1)

    def repeats(self, name: str, arguments: list[str], path: str = "") -> bool:
        def run(seed: int) -> tuple[str, str]:
            with tempfile.TemporaryDirectory() as folder:
                trace = Path(folder) / "trace.jsonl"
                command = [self.wireup, "run", "--json", f"--seed={seed}", f"--trace={trace}"]
                result = answer([*command, *arguments], path)
                if not any(program["stdout"] for program in result.get("programs", [])):
                    sys.exit(f"{name} printed nothing: {result}")
                return json.dumps(result), trace.read_text().partition("\n")[2]

        times = 20 if self.takes_all else 2
        *same, other = self.pool.map(run, [1] * times + [2])
        holds = len(set(same)) == 1 and other[1] != same[0][1]
        return check(holds, f"{name}: {same.count(same[0])} of {times} runs are the same")

    def is_as_recorded(self, mpi: Mpi, program: str, folder: Path) -> bool:
        is_5 = mpi.name == "ompi-5"
        runs = json.loads((folder / "observed.json").read_text())["runs"]
        component = "netlink" if is_5 else "none"
        recorded = next(run for run in runs if run["reachable_component"] == component)
        scenario = folder / "scenario.toml"
        settings = tomllib.loads(scenario.read_text())["protocol"].get("mca", {})
        command = [mpi.mpirun, "--bind-to", "none"]
        command += ["--prtemca", "prte_if_include"] if is_5 else ["--mca", "oob_tcp_if_include"]
        command.append("mgmt0")
        for key, value in {**settings, "pml": "ob1", "btl": "tcp,self"}.items():
            command += ["--mca", key, str(value)]
        hosts = sorted(path.name.split(".")[0] for path in folder.glob("node*.addr.json"))
        command += ["--host", ",".join(hosts), program, "/dev/null", "/dev/null", str(4 << 20), "4"]
        result = answer([self.wireup, "run", str(scenario), "--json", "--", *command])
        outcomes = {(recorded["long_wait"] or recorded)["outcome"].replace("unreachable", "error")}
        # Such a hang was watched only for seconds, and 5.0 gives some up after two minutes.
        if is_5 and outcomes == {"hang"} and not recorded["long_wait"]:
            outcomes.add("error")
        dials = [dial for dial in result.get("connections", []) if dial["opened"]]
        opened = {frozenset((dial["from_addr"], dial["to_addr"])) for dial in dials}
        links = {frozenset((link["a_addr"], link["b_addr"])) for link in recorded["links"]}
        # On the random networks, a race decides which links there are.
        has_links = links <= opened or outcomes != {"connected"} or "random" in folder.name
        holds = result["outcome"] in outcomes and has_links
        return check(holds, f"{mpi.name} on {folder.name}: {result['outcome']}")

    def recordings(self, mpi: Mpi) -> list[bool]:
        program = mpi.build(ROOT / "lab/first_message.c", self.work)
        folders = sorted(path.parent for path in ROOT.glob("scenarios/recordings/*/observed.json"))
        folders = [folder for folder in folders if self.takes_all or folder.name in RECORDINGS]
        return list(self.pool.map(lambda it: self.is_as_recorded(mpi, program, it), folders))

    def confirms(self, mpi: Mpi, site: Path) -> bool:
        captures = [str(path) for path in sorted(site.glob("*.wireup.json"))]
        command = [self.wireup, "explain", *captures, "--confirm", "--json", "--ignore-environment"]
        command += ["--", *shlex.split((site / "command.txt").read_text())]
        result = answer(command, f"{Path(mpi.mpirun).parent}:")
        found = result.get("confirmation", {})
        holds = found.get("agrees") is True and found["profile"] == mpi.name
        return check(holds, f"--confirm under {mpi.name} on {site.name}")

    def sites(self, mpi: Mpi) -> list[bool]:
        sites = sorted((ROOT / "cli/tests/sites").iterdir())
        sites = [site for site in sites if self.takes_all or site.name in SITES]
        return list(self.pool.map(lambda site: self.confirms(mpi, site), sites))

    def findings(self, mpi: Mpi) -> list[bool]:
        def happens(file: Path) -> bool:
            seeds = "0..40" if "sometimes" in tomllib.loads(file.read_text())["expect"] else "0..1"
            command = [self.wireup, "sweep", str(file), "--seeds", seeds, "--allow-exec"]
            env = os.environ | {"PATH": f"{Path(mpi.mpirun).parent}:{os.environ['PATH']}"}
            done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=False)
            return check(done.returncode == 0, f"the finding {file.stem}")

        folder = shutil.copytree(EXAMPLES / "findings", self.work / f"findings-{mpi.name}")
        return list(self.pool.map(happens, sorted(folder.glob(f"{mpi.name}-*.toml"))))

    def leaves_nothing(self) -> bool:
        mark = f"mark-{self.work.name}"

        def marked() -> int:
            listed = subprocess.check_output(["ps", "-e", "-ww", "-o", "args"], text=True)
            return listed.count(mark)

        busy = f"while :; do i=$((i + 1)); done # {mark}"
        line = f"setsid ssh node1 '{busy}' & sleep 9"
        mounts = Path("/proc/self/mountinfo").read_text()
        command = [self.wireup, "run", str(EXAMPLES / "cluster.toml"), "--", "sh", "-c", line]
        with subprocess.Popen(command) as run:
            # wireup's three processes, the shell, its ssh and the other shell.
            while marked() < 6 and run.poll() is None:
                time.sleep(0.05)
            was_running = run.poll() is None
            run.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 30
        while marked() and time.monotonic() < deadline:
            time.sleep(0.05)
        is_clean = not marked() and Path("/proc/self/mountinfo").read_text() == mounts
        return check(was_running and is_clean, "nothing outlives SIGKILL")

    def says_what_to_allow(self) -> bool:
        """The limit is set in a user namespace of this test's own."""
        forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
        command = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", self.wireup, "run"]
        command += [str(EXAMPLES / "cluster.toml"), "--", "true"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        holds = done.returncode == 3 and "max_user_namespaces" in done.stderr
        return check(holds, "a machine without user namespaces is told what to allow")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("wireup", "open_mpi_5", "torch"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.chdir(work)
        lab = Lab(str(args.wireup), work, args.all)
        passed = [lab.leaves_nothing(), lab.says_what_to_allow()]
        cluster = [str(EXAMPLES / "cluster.toml"), "--"]
        for mpi in [*open_mpis(args.open_mpi_5), MPICH]:
            hosts = ["-hosts" if mpi.name == "mpich" else "--host", "node0:2,node1:2", "-n", "4"]
            ring = mpi.build(EXAMPLES / "ring.c", work)
            passed.append(lab.repeats(mpi.name, [*cluster, mpi.mpirun, *hosts, ring]))
            passed += lab.findings(mpi)
        gloo = [str(EXAMPLES / "gloo.toml"), "--allow-exec"]
        passed.append(lab.repeats("Gloo", gloo, f"{args.torch}/bin:"))
        passed.append(lab.repeats("Python", [*cluster, sys.executable, "-c", THREADS_AND_TIMERS]))
        source = ROOT / "hosted/tests/hosted/calls/threads.c"
        subprocess.run(["cc", "-w", "-static", "-pthread", source, "-o", "static"], check=True)
        passed.append(lab.repeats("a static program", [*cluster, "./static"]))
        for mpi in open_mpis(args.open_mpi_5):
            passed += lab.recordings(mpi) + lab.sites(mpi)
    print(f"{sum(passed)} of {len(passed)} checks hold")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
