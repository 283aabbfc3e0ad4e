import sys
from pathlib import Path

from hamipy.probe import run_probe
from tests.support import compile_c

PROBE = (sys.executable, "-m", "hamipy", "probe")
NEED_A_KERNEL_DRIVER = {"memory.heap", "memory.stack", "memory.lazy-code", "memory.reset"}


def other_enforcer():
    return compile_c(Path(__file__).with_name("enforcer.c"), "-Wl,-Bsymbolic", name="libother.so")


def probe(pod, *only, **options):
    return run_probe(environment=pod.environment(), only=only, **options)


def statuses(report):
    return {result.check: result.status for result in report.results}


def failed(report):
    return {result.check for result in report.having("fail")}


def finding(report, check):
    (found,) = (result.finding for result in report.results if result.check == check)
    return found
