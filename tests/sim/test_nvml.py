"""NVML, through unmodified clients."""

import os
import re
import subprocess
import sys

import pytest


def holder():
    start()
    cu.MemAlloc(100 * MIB)
    cu.MemsetD8(cu.MemAllocManaged(10 * MIB, 1), 0, 10 * MIB)
    launch(kernel(), 600_000 * MS)
    pause()


def test_memory_in_both_versions(machine):
    def body():
        import pynvml as nv

        nv.nvmlInit()
        start()
        card = nv.nvmlDeviceGetHandleByPciBusId(cu.DeviceGetPCIBusId(16, 0).split(b"\0")[0])
        assert nv.nvmlDeviceGetUUID(card) == sim().truth().cards[0].uuid
        old, new = (nv.nvmlDeviceGetMemoryInfo(card, v) for v in (None, nv.nvmlMemory_v2))
        assert (old.used, new.used, new.reserved) == (356 * MIB, 256 * MIB, 100 * MIB)
        assert cu.MemGetInfo() == (new.free, new.total - new.reserved)

    machine(reserved_mib=100).run(body)


def test_copies_within_the_card_are_utilization(machine):
    def body():
        import pynvml as nv

        nv.nvmlInit()
        start()
        card, size = nv.nvmlDeviceGetHandleByIndex(0), 1000 * MIB
        to, source = cu.MemAlloc(size), cu.MemAlloc(size)
        for _ in range(60):
            cu.MemcpyDtoDAsync(to, source, size, 0)
        until(lambda: nv.nvmlDeviceGetUtilizationRates(card).gpu == 100)
        samples = nv.nvmlDeviceGetProcessUtilization(card, 0)
        assert {sample.pid for sample in samples if sample.smUtil} == {os.getpid()}

    machine(sample_ms=20, device_copy_gbps=1).run(body)


def test_three_pid_regimes(machine):
    def body():
        import pynvml as nv

        nv.nvmlInit()
        card = nv.nvmlDeviceGetHandleByIndex(0)
        until(lambda: nv.nvmlDeviceGetUtilizationRates(card).gpu == 100)
        listed = nv.nvmlDeviceGetComputeRunningProcesses(card)
        sampled = nv.nvmlDeviceGetProcessUtilization(card, 0)
        print([(p.pid, p.usedGpuMemory // MIB) for p in listed], [s.pid for s in sampled])

    gpu = machine(sample_ms=20)
    child = gpu.start(holder, env=gpu.sim.env_with(container=1, host_pid=77))
    child.stdout.readline()
    gpu.sim.add_graphics(42, pid=child.pid)
    for settings, expected in [
        ({}, f"[({child.pid}, 400)] [{child.pid}]"),
        ({"container": 2}, "[] [77]"),
        ({"nvml_pids": "mixed"}, f"[({child.pid}, 0)] [77]"),
        ({"nvml_pids": "host", "nvml_counts_managed": True}, "[(77, 410)] [77]"),
    ]:
        assert gpu.run(body, env=gpu.sim.env_with(**settings)).strip() == expected


@pytest.mark.parametrize(("mode", "expected"), [("gb10", 3), ("mig", 4), ("absent", 9)])
def test_cards_without_memory_figures(machine, mode, expected):
    def body():
        import pynvml as nv

        try:
            nv.nvmlInit()
            nv.nvmlDeviceGetMemoryInfo(nv.nvmlDeviceGetHandleByIndex(0))
        except nv.NVMLError as error:
            print(error.value)

    assert machine(nvml=mode).run(body) == f"{expected}\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [(["gpustat"], r"368 / +8192 MB"), (["nvitop", "-1"], r"368(\.0)?MiB / 8192MiB")],
)
def test_monitors_show_the_card_and_its_process(machine, command, expected):
    gpu = machine()
    gpu.start(holder).stdout.readline()
    shown = subprocess.check_output(
        [sys.executable, "-m", *command], env=os.environ | gpu.sim.env, text=True
    )
    assert re.search(expected, shown)
    assert re.search(r"358(\.0)?M", shown)


def test_the_latest_forms_name_the_same_card(machine):
    def body():
        import uuid

        import pynvml as nv

        nv.nvmlInit()
        text = sim().truth().cards[1].uuid
        forms = {nv.NVML_UUID_TYPE_ASCII: text, nv.NVML_UUID_TYPE_BINARY: uuid.UUID(text[4:]).bytes}
        for kind, value in forms.items():
            card = nv.nvmlDeviceGetHandleByUUIDV(value, kind)
            assert nv.nvmlDeviceGetIndex(card) == 1
        info = nv.nvmlPciInfoExt_v1_t(version=nv.nvmlPciInfoExt_v1)
        nv.nvmlDeviceGetPciInfoExt(card, ctypes.byref(info))
        assert (info.bus, info.busId) == (2, nv.nvmlDeviceGetPciInfo(card).busId)

    machine(cards=(100, 200)).run(body)
