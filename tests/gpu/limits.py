"""The probe and the real nvidia-smi."""

import shutil
import subprocess

from hamipy.probe import run_probe
from hamipy.probe.reports.data import to_document
from tests.gpu.frameworks import start_client
from tests.gpu.rig import ANSWER_SECONDS, MIB, Skip


def _probe(rig, exit_code, seconds, **options):
    report = run_probe(memory=rig.limit, environment=rig.host, **options)
    misses = [f"it took {report.seconds:.1f} s, not under {seconds}"] * (report.seconds > seconds)
    if report.exit_code != exit_code:
        bad = report.having("fail") + report.having("unknown")
        misses += [report.headline, *(f"{result.check}: {result.finding.seen}" for result in bad)]
    return {"summary": report.headline, "probe": to_document(report), "misses": misses}


def quick(rig):
    return _probe(rig, 0, 5, quick=True)


def full(rig):
    return _probe(rig, 0, 90, cores=30, only=["memory.vmm"] if rig.brief else [])


def control(rig):
    """With no enforcer both checks must fail, or their passing above would mean nothing."""
    checks = ["memory.linear"] + ["compute.long"] * (not rig.brief)
    outcome = _probe(rig, 1, 90, cores=30, library="none", only=checks)
    results = outcome["probe"]["results"]
    outcome["misses"] += [f"{r['check']} did not fail" for r in results if r["status"] != "fail"]
    return outcome | {"summary": f"with no enforcer: {outcome['summary']}"}


def nvidia_smi(rig):
    if not (program := shutil.which("nvidia-smi")):
        raise Skip("nvidia-smi is not on PATH")
    inside = rig.slice()
    start_client(rig, "cuda-python", inside).receive()

    def run(environment, *arguments):
        command = [program, "-i", rig.card.uuid, *arguments]
        options = {"capture_output": True, "text": True, "timeout": ANSWER_SECONDS}
        return subprocess.run(command, env=environment, **options)

    if run(rig.host).returncode:
        raise Skip("nvidia-smi does not run on this driver, even outside a slice")
    query = ["--query-gpu=memory.total,memory.used", "--format=csv,noheader,nounits"]
    seen, table = run(inside.env, *query).stdout.strip(), run(inside.env)
    expected = f"{rig.limit // MIB}, {sum(card.used for card in inside.read().cards) // MIB}"
    figures, noise = seen.split(", "), 2 if rig.level == "card" else 0
    agrees = len(figures) == 2 and all(
        figure.isdecimal() and abs(int(figure) - int(wanted)) <= noise
        for figure, wanted in zip(figures, expected.split(", "), strict=True)
    )
    misses = [f"it shows {seen!r}, not {expected!r}"] * (not agrees)
    if f"{rig.limit // MIB}MiB" not in table.stdout or table.returncode or table.stderr:
        misses.append("its table lacks the limit, or came with an error")
    return {
        "summary": f"total and used, in MiB: {seen}",
        "table": table.stdout + table.stderr,
        "outside": run(rig.host, *query).stdout.strip(),
        "misses": misses,
    }


SECTIONS = {
    "probe.quick": quick,
    "probe.full": full,
    "probe.control": control,
    "nvidia-smi": nvidia_smi,
}
