import json
import os
import re
import signal
import subprocess
import sys

import pytest

from hamipy.slice import CacheFile
from hamipy.views.text import csv_cell
from tests.coordinator.files import LAYOUTS, HamiFile, OurFile
from tests.support import MIB, U64, OutOfMemory, wait_for
from tests.support.commands import HAMIPY, hamipy, host, inside
from tests.support.cuda import launch, load_kernel

PLAIN = "--format=csv,noheader,nounits"
MEMORY = ("smi", "--query-gpu=memory.total,memory.used,memory.free", PLAIN)
BY_NVML = """
    import pynvml as n
    n.nvmlInit()
    m = n.nvmlDeviceGetMemoryInfo(n.nvmlDeviceGetHandleByIndex(0))
    print(m.total >> 20, m.used >> 20, m.free >> 20, sep=", ")
"""
TABLE = """\
+-----------------------------------------------------------------------------+
| hamipy smi (simulated)       Driver Version: 620.00.00   CUDA Version: 13.5 |
|------------------------------+-----------------------+----------------------|
| GPU  Name                    |          Memory-Usage |       GPU-Util / Cap |
|      Bus-Id                  |         Peak  Refused |  GPU-Time  Throttled |
|==============================+=======================+======================|
|   0  Simulated GPU (hamipy)  |     1256MiB / 2000MiB |            29% / 30% |
|      00000000:01:00.0        |      1900MiB        2 |     12.5s     3.0min |
+------------------------------+-----------------------+----------------------+

+-----------------------------------------------------------------------------+
| Processes:                                                                  |
| GPU       PID  Process name                           GPU-Util   GPU Memory |
|=============================================================================|
|   0        41  N/A                                         29%      1256MiB |
+-----------------------------------------------------------------------------+
Simulated driver: these are not a real card's figures.
"""


def test_the_table(lab):
    file = OurFile(lab.folder / "a.cache", cores=30, cards=[lab.sim.truth().cards[0].uuid])
    file.set_card(peak=1900 * MIB, refusals=2, busy_ns=12_500_000_000, throttled_ns=180 * 10**9)
    with open(file.join(41, 256 * MIB, 1000 * MIB, busy=29)):
        assert hamipy(host(lab), "smi", "--cache", file.path) == TABLE


def test_a_slice_shows_its_own_live_processes_and_agrees_with_nvml(lab):
    pod = lab.pod("2000m", cores=30)
    assert hamipy(pod, *MEMORY) == "2000, 0, 2000\n"
    worker, killed, _neighbour = pod.worker(), pod.worker(), lab.pod("1g").worker()
    killed.kill()
    worker.cuMemAlloc_v2(U64, 500 * MIB)
    with pytest.raises(OutOfMemory):
        worker.cuMemAlloc_v2(U64, 2000 * MIB)
    assert hamipy(pod, *MEMORY) == pod.python(BY_NVML) == "2000, 756, 1244\n"
    apps = hamipy(pod, "smi", "--query-compute-apps=pid,used_memory", "--format=csv")
    assert apps == f"pid, used_gpu_memory [MiB]\n{worker.pid}, 756 MiB\n"
    view = json.loads(hamipy(pod, "smi", "--json"))
    memory = view["cards"][0]["memory"]
    assert (view["simulated"], view["notes"], memory["refusals"]) == (True, [], 1)
    assert memory["by_kind"]["allocations"] == 500 * MIB


def test_gpu_time_and_throttling_reach_the_view_and_the_report(lab):
    made, pod = inside(host(lab), "2000m", 30)
    with made:
        worker = pod.worker()
        kernel = load_kernel(worker, "spin")

        def throttled_after_more_work():
            launch(worker, kernel, nanoseconds=10**7)
            worker.cuCtxSynchronize()
            card = made.read().cards[0]
            return card.throttled_seconds > 0.2 and card.utilization > 0

        wait_for(throttled_after_more_work)
        cores = json.loads(hamipy(pod, "smi", "--json"))["cards"][0]["cores"]
        usage = made.usage()
    really = lab.sim.truth().process(worker.pid).busy_ns / 1e9
    assert cores["limit"] == 30
    assert usage.throttled_seconds >= cores["throttled_seconds"] > 0.2
    assert usage.gpu_seconds >= cores["gpu_seconds"] > really / 2


def test_a_nested_slice_shows_the_tighter_limits(lab):
    pod = lab.pod("2000m", cores=20)
    pod.worker().cuMemAlloc_v2(U64, 500 * MIB)
    made, inner = inside(pod, "4g", 50)
    with made:
        inner.worker()
        assert hamipy(inner, *MEMORY) == inner.python(BY_NVML)
        table = hamipy(inner, "smi")
    assert "/ 2000MiB" in table
    assert "/ 20%" in table
    assert "enclosing slice" in table


def test_it_says_when_use_is_an_estimate(lab):
    pod = lab.pod("2000m")
    pod.worker(nvml="unsupported")
    table = hamipy(pod, "smi", nvml="unsupported")
    assert re.search(r"~\d+MiB / 2000MiB", table)
    assert "marks an estimate" in table


def test_it_says_when_nothing_holds_the_limit(lab):
    assert "nothing holds these limits" in hamipy(lab.pod("2000m", LD_PRELOAD=None), "smi")


def test_outside_a_slice_the_cards_are_whole(lab):
    cards = lab.machine(cards=(8192, 4096)).truth().cards
    worker = lab.bare().worker(device=1)
    assert hamipy(host(lab), *MEMORY, "-i", "1,0") == "4096, 256, 3840\n8192, 0, 8192\n"
    assert hamipy(host(lab), "smi", "--query-compute-apps=pid", PLAIN) == f"{worker.pid}\n"
    listed = hamipy(host(lab), "smi", "-L", f"--id={cards[1].uuid}")
    assert listed == f"GPU 1: Simulated GPU (hamipy) (UUID: {cards[1].uuid})\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hami_cores_files_are_read_with_no_driver(lab, layout):
    file = HamiFile(lab.folder / "a.cache", layout, mib=3000, cores=40)
    file.fill_hami_slot(0, 7, 300 * MIB, 700 * MIB, busy=35)
    table = hamipy(host(lab), "smi", "--cache", file.path, nvml="absent")
    assert "1000MiB / 3000MiB |            35% / 40%" in table
    assert "HAMi-core's file" in table


def test_a_tenants_text_stays_text(lab):
    file = HamiFile(lab.folder / "a.cache", cards=["\x1b[2J\n,x"])
    assert "?[2J?,x" in hamipy(host(lab), "smi", "--cache", file.path)
    query = ("smi", "--cache", file.path, "--query-gpu=uuid,name", PLAIN)
    assert hamipy(host(lab), *query) == "?[2J??x, [N/A]\n"


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, name) for name in ("train-7", "/usr/bin/python3", "a=b c", "7", "訓練")),
        *((name, f"'{name}") for name in ("=1", "+1", "-bash", "@SUM(1)", "  =1", "\uff1d1")),
        *((f"a{end}=1", "a?=1") for end in ',;"\t\r\n\u2028'),
        ("\t=1", "?=1"),
        ("\ufeff=1", "?=1"),
    ],
)
def test_a_name_stays_one_cell_of_text(name, cell):
    assert csv_cell(name) == cell


def test_a_query_lets_no_formula_through(lab):
    file = HamiFile(lab.folder / "a.cache", cards=["@A1;=1"])
    with subprocess.Popen(["=1+1"], executable="cat", stdin=subprocess.PIPE) as tenant:
        file.fill_hami_slot(0, tenant.pid, MIB, MIB)
        query = ("--query-compute-apps=gpu_uuid,name,gpu_serial", PLAIN)
        pod = lab.pod("1g", CUDA_DEVICE_MEMORY_SHARED_CACHE=file.path)
        assert hamipy(pod, "smi", *query, nvml="absent") == "'@A1?=1, '=1+1, [N/A]\n"


def test_every_listed_field_is_answered_from_the_chosen_driver(lab):
    listed = hamipy(host(lab), "smi", "--help-query-gpu", PATH=lab.folder)
    names = re.findall(r'\n\n"([^"]+)"', listed)
    outside = host(lab, LD_LIBRARY_PATH=None)
    row = hamipy(outside, "smi", "--sim", f"--query-gpu={', '.join(names)},", PLAIN)
    cells = dict(zip(names, row.strip().split(", "), strict=True))
    assert [cells[name] for name in ("compute_cap", "pci.bus", "pcie.link.gen.hostmax")] == [
        "8.6",
        "0x01",
        "[N/A]",
    ]


def test_a_file_takes_the_output_and_outlives_an_error(lab):
    log = lab.folder / "log.csv"
    log.write_text("old\n" * 9)
    query = ("smi", "--query-gpu", "index", "--format", "csv", f"-f={log}")
    hamipy(host(lab), *query, "-i=3", status=2, PATH=lab.folder)
    assert log.read_text() == "old\n" * 9
    assert hamipy(host(lab), *query, "-i=0,0") == ""
    assert log.read_text() == "index\n0\n"


def nvidia_smis(lab, *scripts):
    """A PATH with one nvidia-smi for each script, and last one that stands for the real one."""
    folders = []
    for script in (*scripts, 'printf "%s|" "$@"; exit 7'):
        folders.append(lab.folder / f"bin{len(folders)}")
        folders[-1].mkdir()
        (folders[-1] / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (folders[-1] / "nvidia-smi").chmod(0o755)
    return ":".join(map(str, folders))


@pytest.mark.parametrize(
    "words",
    [
        ["topo", "-h"],
        ["-i=0", "-fdm=1"],
        ["-lgc", "500,900"],
        ["--query-gpu=name, of.the.future", "--format=csv"],
        ["-L", "more"],
        ["--query-gpu=name", "--format=csv,", "noheader"],
        ["-i", "0324317045678"],
    ],
)
def test_other_forms_go_to_nvidia_smi_unchanged(lab, words):
    assert hamipy(host(lab), "smi", *words, status=7, PATH=nvidia_smis(lab)).split("|") == [
        *words,
        "",
    ]


def test_an_nvidia_smi_that_calls_hamipy_smi_is_passed_over(lab):
    plain, hidden = f'{sys.executable} -m hamipy smi "$@"', f'{sys.executable} -m $NAME smi "$@"'
    path = nvidia_smis(lab, f"exec /usr/bin/env -u HAMIPY_SMI_TRIED {plain}", hidden)
    assert hamipy(host(lab), "smi", "-q", status=7, PATH=path, NAME="hamipy") == "-q|"
    only_ours = path.rpartition(":")[0]
    assert "no real" in hamipy(host(lab), "smi", "-q", status=2, PATH=only_ours, NAME="hamipy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-q", "--sim"], "not handed to nvidia-smi, which has no --sim"),
        (["--query-gpu=new", "--cache=x"], "not handed to nvidia-smi, which has no --cache"),
        (["--jsno"], "no option --jsno; did you mean --json?"),
    ],
)
def test_our_own_options_are_not_handed_over(lab, words, message):
    assert message in hamipy(host(lab), "smi", *words, status=2, PATH=nvidia_smis(lab))


def test_a_card_that_the_slice_refuses_is_not_handed_over(lab):
    lab.machine(cards=(8192, 8192))
    made, pod = inside(host(lab), "1g", devices=[1])
    with made:
        assert "no card '0'" in hamipy(pod, "smi", "-i0", status=2, PATH=nvidia_smis(lab))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--query-gpu=memory.usde"], "no field 'memory.usde'"),
        (["--query-gpu=name", "--format=xml"], "must be csv"),
        (["-i", "3"], "no card '3'"),
        (["--cache", __file__], "cache file"),
        (["-q", "-x"], "not take '-q' (see `hamipy smi --help`); no real nvidia-smi is on PATH"),
    ],
)
def test_bad_input_is_one_line(lab, words, message):
    (line,) = hamipy(host(lab), "smi", *words, status=2, PATH=lab.folder).splitlines()
    assert message in line


def test_a_loop_has_one_header_follows_the_slice_and_ends_on_ctrl_c(lab):
    pod = lab.pod("2000m")
    pod.worker()
    command = [*HAMIPY, "smi", "--query-gpu=memory.total", "--format=csv", "-lms", "20"]
    child = subprocess.Popen(
        command,
        env=pod.environment(),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    lab.children.append(child)
    assert child.stdout.readline() == "memory.total [MiB]\n"
    with CacheFile(pod.cache, write=True) as file:
        file.resize(0, memory=3000 * MIB)
    assert set(iter(child.stdout.readline, "3000 MiB\n")) <= {"2000 MiB\n"}
    child.send_signal(signal.SIGINT)
    assert child.wait() == 0


def test_it_loads_no_cuda_and_nothing_slow(lab):
    result = lab.pod("1g").run(sys.executable, "-X", "importtime", "-m", "hamipy", "smi")
    assert "/ 1024MiB" in result.stdout
    assert not re.search(r"\| +(cuda|rich|yaml|pynvml)\b", result.stderr)
    assert not any(name.startswith("cu") for name, n in lab.sim.truth().calls.items() if n)


def test_the_node_view_has_every_slice_by_card(lab):
    first, second = (card.uuid for card in lab.machine(cards=(8192, 4096)).truth().cards)
    root = lab.folder / "vgpu"
    theirs = HamiFile(root / "containers/0123456789_web/a.cache", mib=3000, cards=[second])
    theirs.fill_hami_slot(0, 7, 300 * MIB, 700 * MIB)
    (root / "containers/bad_one").mkdir()
    (root / "containers/bad_one/a.cache").write_text("garbage" * 9)
    outer, pod = inside(host(lab), "2g", 30, devices=[1], cache=lab.folder / "elsewhere")
    inner, nested = inside(pod, "1g", labels={"command": "/bin/job 1"})
    nested.worker()
    roots = ("--root", root, "--root", lab.folder / "home")
    with outer, inner:
        view = json.loads(hamipy(host(lab), "smi", "--node", "--json", *roots))
        table = hamipy(host(lab), "smi", "--node", *roots)
    assert [(card["uuid"], len(card["slices"])) for card in view["cards"]] == [
        (first, 0),
        (second, 3),
    ]
    assert "3 slices; caps add up to 30%, limits to 5048MiB, more than it has" in table
    assert re.search(r"\| 01234567/web +1000MiB / 3000MiB", table)
    assert re.search(r"\| \+ run \w+ job 1 +256MiB / 1024MiB", table)
    assert "bad_one" in table


def test_the_count_is_of_all_cards_whichever_are_shown(lab):
    lab.machine(cards=(8192, 8192))
    assert hamipy(lab.pod("1g"), "smi", "--query-gpu=index,count", PLAIN, "-i", 1) == "1, 2\n"


def test_json_names_each_processs_memory_path(lab):
    file = OurFile(lab.folder / "x.cache")
    processes = [file.join(7 + word, MIB, MIB, path=word) for word in range(3)]
    (card,) = json.loads(hamipy(host(lab), "smi", "--json", "--cache", file.path))["cards"]
    assert [one["memory_path"] for one in card["processes"]] == [None, "kernel", "api"]
    assert card["memory_path"] == "api"
    for process in processes:
        os.close(process)


def test_a_process_on_the_simulator_shows_the_api_path(lab):
    pod = lab.pod("1g")
    pod.worker()
    (card,) = json.loads(hamipy(pod, "smi", "--json"))["cards"]
    assert [card["memory_path"], card["processes"][0]["memory_path"]] == ["api", "api"]
