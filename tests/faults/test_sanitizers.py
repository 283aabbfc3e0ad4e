"""A debug build of the library under ASan with UBSan, and under TSan."""

import os

import pytest

from tests.faults import variant
from tests.faults.storm import new_board, tenant_program
from tests.support.tools import slow

pytestmark = [slow, pytest.mark.timeout(900)]
SUITES = ("arrays", "cache_file", "cards", "evidence", "graphs", "paths", "pools", "views", "vmm")


class Sanitized:
    def __init__(self, folder, sanitizers):
        self.folder, self.flag = folder, f"-fsanitize={sanitizers}"
        self.library = variant.build(folder, f"-O0 -g1 -DHAMIPY_DEBUG {self.flag}")
        log = f"log_path={folder}/report"
        self.variables = {
            # Python leaks at exit, and the library is loaded before the sanitizer's runtime.
            "ASAN_OPTIONS": f"{log}:detect_leaks=0:verify_asan_link_order=0",
            "UBSAN_OPTIONS": f"{log}:halt_on_error=1:print_stacktrace=1",
            "TSAN_OPTIONS": f"{log}:die_after_fork=0:atexit_sleep_ms=0",
        }

    def reports(self):
        return "".join(path.read_text() for path in self.folder.glob("report.*"))


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def sanitized(request, tmp_path_factory):
    return Sanitized(tmp_path_factory.mktemp("sanitized"), request.param)


@pytest.mark.parametrize("cores", [None, 30])
def test_threads_that_allocate_launch_and_make_contexts(lab, sanitized, cores):
    lab.machine(context_mib=2)
    variables = dict(sanitized.variables)
    if os.environ.get("SOAK"):  # the leak check needs ptrace, which a container may refuse
        variables["ASAN_OPTIONS"] += ":detect_leaks=1"
    pod = lab.pod("200m", cores=cores, library=sanitized.library, **variables)
    board, rows = new_board(lab)
    result = pod.run(
        tenant_program(sanitized.flag, "-g"), board, "0", "1", "threads", kernel_us=200
    )
    assert not sanitized.reports(), sanitized.reports()
    assert result.returncode == 0, result.stderr
    assert rows[0].rounds >= 4000


def test_the_librarys_suites(sanitized):
    suites = SUITES if os.environ.get("SOAK") else ("graphs", "vmm")
    result = variant.run_tests(
        sanitized.library,
        *(f"tests/shim/test_{name}.py" for name in suites),
        CC=f"{os.environ.get('CC', 'cc')} {sanitized.flag}",
        **sanitized.variables,
    )
    assert not sanitized.reports(), sanitized.reports()
    assert result.returncode == 0, result.stdout
