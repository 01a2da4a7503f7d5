#!/usr/bin/env python3
"""usage: lab/report.py WIREUP OPEN_MPI_5 TORCH

Tests the pages that `wireup report` writes, in headless Chromium. It needs `chromium` on PATH and
the Python package playwright. The last two arguments are prefixes, as for lab/hosted.py.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

from hosted import MPICH, open_mpis

ROOT = Path(__file__).resolve().parent.parent
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Its number among the states of a pair.
STUCK = 6
FITS = "() => document.documentElement.scrollWidth <= innerWidth"
DEBUG_TEXT = re.compile(r"\b[A-Z]\w+( \{|\()|\w::[A-Z]")
COUNTS = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const number = (text) => Number(text?.replace(/\\D/g, "") ?? 0);
    const legend = all("#states li").map((entry) => entry.textContent);
    const pairs = (state) => number(legend.find((entry) => entry.includes(`${state}:`)));
    return {
        outcome: document.querySelector("h1 strong")?.textContent,
        faults: all("li[id^=fault-]").length,
        struck: all(":is(.blamed, .struck) li[id^=fault-]").length,
        processes: all("#time-line tr.process").length,
        links: all("#rails td:nth-child(4)").reduce((sum, cell) => sum + number(cell.textContent), 0),
        stuck: pairs("stuck"),
        failed: pairs("failed"),
        steps: document.getElementById("diagram")?.textContent ?? "",
    };
}"""
JOB = """
description = {description}
engine = "fast"
protocol = {{ name = "{protocol}", profile = "{profile}" }}
workload = {{ pattern = "{pattern}" }}
faults = [{faults}]

[[hosts]]
name = {name}
count = {hosts}
ranks = {ranks}
interfaces = [{{ name = {name}, addrs = ["10.0.0.1/16"], rdma = "infiniband" }}]
"""


@dataclass
class Rig:
    wireup: Path
    folder: Path
    page: Page

    def open(self, *args: str | Path, at: str = "", within: Path = ROOT, env: Any = None) -> Any:
        """Returns what `--json` prints."""
        out = self.folder / "report.html"
        command = [self.wireup, "report", "--json", "--out", out, *args]
        done = subprocess.run(
            command, cwd=within, env=env, capture_output=True, text=True, check=False
        )
        assert f"wrote {out}" in done.stderr, done.stderr
        self.page.goto("about:blank")
        self.page.goto(out.as_uri() + at)
        return json.loads(done.stdout)

    def job(
        self,
        hosts: int,
        ranks: int = 1,
        protocol: str = "tcp",
        profile: str = "robust",
        pattern: str = "all-to-all",
        faults: str = "",
        name: str = "node",
        description: str = "",
    ) -> Path:
        path = self.folder / f"{name}.toml"
        path.write_text(
            JOB.format(
                hosts=hosts,
                ranks=ranks,
                protocol=protocol,
                profile=profile,
                pattern=pattern,
                faults=faults,
                name=json.dumps(name),
                description=json.dumps(description),
            )
        )
        return path

    def shows_pair(self, a: int, b: int) -> None:
        expect(self.page.locator("#diagram th.left")).to_contain_text(f"rank {a}node")
        expect(self.page.locator("#diagram th.right")).to_contain_text(f"rank {b}node")

    def pixels(self, state: int) -> int:
        """How many pixels of the matrix have a state's colour."""
        script = """(canvas, state) => {
            const wanted = getComputedStyle(canvas).getPropertyValue(`--state-${state}`);
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const rgb = (at) => (data[at] << 16) | (data[at + 1] << 8) | data[at + 2];
            let found = 0;
            for (let at = 0; at < data.length; at += 4) found += rgb(at) === parseInt(wanted.slice(1), 16);
            return found;
        }"""
        return int(self.page.locator("#cells").evaluate(script, state))


def test_the_cause_comes_first_and_the_guilty_rail_is_drawn(rig: Rig) -> None:
    rig.open("scenarios/interfaces/docker0.toml")
    expect(rig.page.locator("h1")).to_contain_text("hang: work is still pending")
    expect(rig.page.locator("#verdict").get_by_text("never left its host")).to_be_in_viewport()
    expect(rig.page.locator("#advice").get_by_text("--mca btl_tcp_if_include")).to_be_in_viewport()
    expect(rig.page.locator("#verdict")).not_to_contain_text("PASSED")
    expect(rig.page.locator("#hosts tr.tried b")).to_have_text(["docker0", "docker0"])
    expect(rig.page.locator("#diagram .looped").first).to_be_visible()
    assert rig.pixels(STUCK) > 1000


def test_the_pair_filter_for_each_protocol(rig: Rig) -> None:
    sends = {"tcp": "writes", "cts": "posts a send", "psm": "sends", "stack": "posts a send"}
    for protocol, word in sends.items():
        rig.open(rig.job(hosts=3, protocol=protocol))
        rig.shows_pair(0, 1)
        rig.page.select_option("#pair", "1,2")
        rig.shows_pair(1, 2)
        diagram, rows = rig.page.locator("#diagram"), rig.page.locator("#diagram tbody tr")
        expect(diagram).to_contain_text(word)
        expect(diagram).not_to_contain_text("10.0.0.1")
        assert diagram.locator(".arrow").count() >= 4
        of_one_pair = rows.count()
        rig.page.select_option("#pair", "all")
        expect(diagram).to_contain_text("10.0.0.1")
        assert rows.count() > 2 * of_one_pair
        rig.page.go_back()
        expect(rows).to_have_count(of_one_pair)
        rig.page.uncheck("#detail")
        expect(diagram).not_to_contain_text("application sends")


def test_faults_and_losses_are_marked(rig: Rig) -> None:
    fault = '{ kind = "link-down", on = "node1/node", until = "1s" }'
    rig.open(rig.job(hosts=2, protocol="psm", faults=fault))
    expect(rig.page.locator("#diagram tr.fault")).to_contain_text("link-down (on node1/node")
    expect(rig.page.locator("#diagram tr.healed")).to_contain_text("1.000000 s")
    expect(rig.page.locator("#diagram .arrow.lost").first).to_be_visible()


def test_the_keyboard_alone_is_enough(rig: Rig) -> None:
    rig.open(rig.job(hosts=4))
    light = rig.page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    for key in ["Tab", "Enter", "Tab"]:
        rig.page.keyboard.press(key)
    expect(rig.page.locator("body")).not_to_have_css("background-color", light)
    expect(rig.page.locator("#cells")).to_be_focused()
    for key in ["ArrowRight", "ArrowRight", "ArrowDown"]:
        rig.page.keyboard.press(key)
    expect(rig.page.locator("#cell")).to_have_text("Ranks 1 and 3: linked")
    rig.page.keyboard.press("Enter")
    rig.shows_pair(1, 3)
    for key in ["Tab", "ArrowDown"]:
        rig.page.keyboard.press(key)
    rig.shows_pair(2, 3)


def test_the_page_follows_a_dark_system_and_fits_a_phone(rig: Rig) -> None:
    rig.page.emulate_media(color_scheme="dark")
    rig.open("scenarios/chaos/every-fault.toml")
    expect(rig.page.locator("html")).to_have_css("color-scheme", "dark")
    rig.page.set_viewport_size({"width": 320, "height": 800})
    rig.page.wait_for_function(FITS, timeout=5000)


def test_a_cause_leads_to_its_fault_and_the_fault_to_its_pairs(rig: Rig) -> None:
    rig.open("scenarios/chaos/chaos.toml", "--profile", "ompi-4", "--seed", "276")
    link = rig.page.locator("#verdict .trouble a[href^='#fault-']").first
    fault = rig.page.locator(link.get_attribute("href") or "")
    link.click()
    expect(fault).to_be_focused()
    pair = fault.locator(".pairs a").last
    a, b = map(int, pair.inner_text().split(" and "))
    # The second time, the address is that of the link already.
    for _ in range(2):
        pair.click()
        rig.shows_pair(a, b)
        expect(rig.page.locator("#sequence-title")).to_be_in_viewport()


def test_an_address_opens_its_pair(rig: Rig) -> None:
    for address in ["#pair=3,2", "#pair=2%2C3"]:
        rig.open(rig.job(hosts=4), at=address)
        rig.page.reload()
        rig.shows_pair(2, 3)
        expect(rig.page.locator("#pair")).to_have_value("2,3")


def test_a_failover_is_one_click_away(rig: Rig) -> None:
    rig.open("scenarios/robust/rail-dies-mid-transfer.toml")
    rig.page.locator("#rails tr.lost a").click()
    expect(rig.page.locator("#diagram tr:focus")).to_be_in_viewport()
    rig.page.locator("#moments button", has_text="fault 1 at").click()
    expect(rig.page.locator("#diagram tr.fault")).to_be_in_viewport()


def test_a_host_without_interfaces(rig: Rig) -> None:
    job = rig.job(hosts=2)
    job.write_text(job.read_text() + '[[hosts]]\nname = "bare"\ninterfaces = []\n')
    rig.open(job)
    expect(rig.page.locator("#hosts")).to_contain_text("no interface")
    expect(rig.page.locator("#diagram tbody tr").first).to_be_visible()


def pairs(troubles: list[dict[str, Any]]) -> set[frozenset[int]]:
    return {
        frozenset((t["rank"], t["peer"])) for t in troubles if t["peer"] not in (None, t["rank"])
    }


def compare_counts(page: Page, result: Any, file: Path) -> None:
    shown = page.evaluate(COUNTS)
    struck = sum(fault["struck_at_ns"] is not None for fault in result["faults"])
    wanted = {"outcome": result["outcome"], "struck": struck, "faults": len(result["faults"])}
    if "processes" in result:
        wanted["processes"] = len(result["processes"])
    else:
        failed = pairs(result["failures"])
        wanted |= {"links": result["link_count"], "failed": len(failed)}
        # JSON lists only the first of very many.
        if result["stuck_count"] == len(result["stuck"]):
            wanted["stuck"] = len(pairs(result["stuck"]) - failed)
    assert {key: shown[key] for key in wanted} == wanted, (file, shown, wanted)
    assert not DEBUG_TEXT.search(shown["steps"]), (file, DEBUG_TEXT.search(shown["steps"]))
    assert page.evaluate(FITS), f"{file} overflows"


def test_every_scenario_has_the_counts_of_its_json(rig: Rig) -> None:
    rig.page.set_viewport_size({"width": 360, "height": 800})
    examples = shutil.copytree(ROOT / "examples", rig.folder / "examples")
    open_mpi_5, torch = (Path(prefix).resolve() for prefix in sys.argv[2:])
    subprocess.run(["cc", "-o", "mesh", "mesh.c"], cwd=examples / "c", check=True)
    for mpi in [*open_mpis(open_mpi_5), MPICH]:
        mpi.build(examples / "programs/ring.c", examples / "programs")
    files = [*ROOT.glob("scenarios/**/*.toml"), *examples.glob("**/*.toml")]
    # Only the Rust example's own binary knows its protocol.
    files = sorted(file for file in files if file.parent != examples / "rust")
    assert len(files) > 200
    for file in files:
        args: list[str | Path] = [file, "--allow-exec"]
        if file.parent == examples / "programs" and file.stem != "gloo":
            args += ["--", "mpiexec.mpich", "-hosts", "node0,node1", "./ring-mpich"]
        first = (
            open_mpi_5 if file.stem.startswith("ompi-5") else torch if file.stem == "gloo" else None
        )
        env = os.environ | ({"PATH": f"{first}/bin:{os.environ['PATH']}"} if first else {})
        result = rig.open(*args, within=file.parent, env=env)
        assert not any(it["name"] == "program-missing" for it in result["violations"]), file
        compare_counts(rig.page, result, file)


def test_a_recording_and_a_job_of_one_rank(rig: Rig) -> None:
    rig.open("cli/tests/real/recording")
    expect(rig.page.locator("#verdict")).to_contain_text("gave the recorded outputs")
    expect(rig.page.locator("#diagram tr.bad")).to_contain_text("connection refused")
    rig.open(rig.job(hosts=1))
    expect(rig.page.locator("#diagram")).to_contain_text("is ready")


def test_hostile_text_stays_text(rig: Rig) -> None:
    name = "<img>'\"&lt;<!--"
    description = "</script></noscript><img src=x onerror=console.error(1)><script>"
    fault = f'{{ kind = "link-down", on = {json.dumps("*/" + name)} }}'
    rig.open(rig.job(hosts=2, name=name, description=description, faults=fault))
    expect(rig.page.locator("#description")).to_have_text(description)
    for place in ["#name", "#hosts", "#rails", "#diagram thead", "#diagram tr.fault", "#verdict"]:
        expect(rig.page.locator(place)).to_contain_text(name)
    assert (rig.page.locator("img").count(), rig.page.locator("script").count()) == (0, 2)


def test_1024_ranks(rig: Rig) -> None:
    fault = '{ kind = "firewall", on = "node100/node", action = "drop" }'
    rig.open(rig.job(hosts=128, ranks=8, profile="ompi-4", pattern="ring", faults=fault))
    assert (rig.folder / "report.html").stat().st_size < 2 << 20
    assert rig.page.locator("*").count() < 3000
    rig.shows_pair(799, 800)
    expect(rig.page.locator("#about")).to_contain_text("120 of the job's 1,024 pairs")
    expect(rig.page.locator("#hosts tbody th")).to_contain_text(["node0 – node", "node100"])

    rig.page.select_option("#pair", "7,8")
    rig.shows_pair(7, 8)
    assert rig.pixels(STUCK) > 0, "one stuck pair in a million cells must show"
    box = rig.page.locator("#cells").bounding_box()
    assert box
    rig.page.locator("#cells").click(position={"x": box["width"] - 20, "y": 40})
    expect(rig.page.locator("#zoom-out")).to_be_enabled()
    assert rig.pixels(STUCK) == 0

    rig.page.fill("#typed", "601,600")
    rig.page.keyboard.press("Enter")
    command = shlex.split(rig.page.locator("#about .missing code").inner_text())
    assert command[:2] + command[-2:] == ["wireup", "report", "--out", "pair.html"]
    rig.open(*command[2:-2])
    rig.shows_pair(600, 601)
    expect(rig.page.locator("#diagram")).to_contain_text("link up")


def watch(page: Page) -> list[str]:
    """A list that gathers errors, and requests for anything but the page itself."""
    problems: list[str] = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda line: problems.append(line.text) if line.type == "error" else None)
    page.on("request", lambda r: None if r.is_navigation_request() else problems.append(r.url))
    return problems


def main() -> None:
    chromium = shutil.which("chromium")
    if len(sys.argv) != 4 or not chromium:
        sys.exit(__doc__)
    tests = [test for name, test in globals().items() if name.startswith("test_")]
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        # Chromium's sandbox refuses to start as root.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        for test in tests:
            page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
            problems = watch(page)
            test(Rig(Path(sys.argv[1]).resolve(), Path(folder), page))
            assert not problems, problems
            page.close()
            print("ok", test.__name__, flush=True)


if __name__ == "__main__":
    main()
