"""Runs real Open MPI in a network of namespaces, and tells how the job ended."""

import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from network import Namespaces

# mpirun's remote shell. It gives each host a name of its own, or the ranks would count as local.
SHELL = """#!/bin/sh
host=$1
shift
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname $host; $*"
"""
LARGE_BYTES = 4 << 20
# A job that works needs a second or two to start, and a fraction of one for its messages.
LAUNCH_HANGS_AFTER_S = 20
MESSAGES_HANG_AFTER_S = 8


@dataclass
class Run:
    # connected, abort or hang
    outcome: str
    # Whether every rank got past MPI_Init.
    started: bool
    log: str


class OpenMpi:
    """An installation, with lab/first_message.c built for it."""

    def __init__(self, work: Path, prefix: Path | None = None) -> None:
        """Without a prefix it is Debian's."""
        self.work = work
        self.mpirun, mpicc = (
            f"{prefix}/bin/{tool}" if prefix else f"{tool}.openmpi" for tool in ("mpirun", "mpicc")
        )
        said = subprocess.check_output([self.mpirun, "--version"], text=True)
        self.version = said.splitlines()[0].split()[-1]
        self.program = work / f"first_message-{self.version}"
        source = Path(__file__).with_name("first_message.c")
        build = [mpicc, "-O2", "-Wall", "-o", str(self.program), str(source)]
        subprocess.run(build, env=os.environ | {"OMPI_CC": "cc"}, check=True)
        # A name server behind a gateway that does not exist would stall every launch.
        names = work / "nsswitch.conf"
        names.write_text("hosts: files\n")
        subprocess.run(["mount", "--bind", names, "/etc/nsswitch.conf"], check=True)

    def run(self, network: Namespaces, ranks: int, flags: list[str], more_s: int = 0) -> Run:
        """`flags` are mpirun's, which runs on node0. It may take `more_s` longer to start."""
        shell, log = self.work / "shell", self.work / "log"
        shell.write_text(SHELL.format(prefix=network.prefix))
        shell.chmod(0o755)
        settings = {
            "OMPI_MCA_plm_rsh_agent": str(shell),
            "PRTE_MCA_plm_ssh_agent": str(shell),
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "OMPI_MCA_rtc": "^hwloc",
            "TMPDIR": str(self.work),
        }
        command = ["nice", "-n", "5", self.mpirun, "--allow-run-as-root", "--bind-to", "none"]
        command += [*flags, str(self.program), "/dev/null", "/dev/null", str(LARGE_BYTES)]
        # In a namespace of processes of its own, so that no spinning rank outlives mpirun.
        contained = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with log.open("w") as output:
            job = subprocess.Popen(
                [*contained, shell, "node0", f"{shlex.join(command)}; exit $?"],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        started = False
        deadline = time.monotonic() + LAUNCH_HANGS_AFTER_S + more_s
        while job.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
            if not started and log.read_text().count("ready\n") == ranks:
                started = True
                deadline = time.monotonic() + MESSAGES_HANG_AFTER_S
        outcome = {None: "hang", 0: "connected"}.get(job.poll(), "abort")
        job.send_signal(signal.SIGKILL)
        job.wait()
        said = log.read_text()
        # When a rank on another host aborts, the mpirun of 5.0.11 says so but does not always end.
        if "has exited due to process rank" in said:
            outcome = "abort"
        return Run(outcome, said.count("ready\n") == ranks, said)
