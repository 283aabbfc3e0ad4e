"""The machine that processes share: settings, devices, deaths, rules and the resolver."""

import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from hamipy.sim import Settings, Simulator, SimulatorError
from hamipy.sim.settings import RetiredSettings

MIB = 2**20
ROOT = Path(__file__).parents[2]


def holder(mib):
    start()
    cu.MemAlloc(mib * MIB)
    pause()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"contxt_mib": 1}, TypeError, "did you mean context_mib"),
        ({"context_mib": -1}, ValueError, "context_mib is '-1'; it must be a number from 0"),
        ({"nvml": "none"}, ValueError, "must be one of full"),
        ({"cards": [1] * 17}, ValueError, "1 to 16 sizes"),
        ({"card_count": 49}, ValueError, "from 1 to 48"),
        ({"cards": [1, 2], "card_count": 1}, ValueError, "from 2 to 48"),
        ({"cards": []}, ValueError, "cards cannot be"),
        ({"cuda_order": [1]}, ValueError, "each card's index once"),
        ({"page_kib": 100}, ValueError, "power of two"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, error, message):
    with pytest.raises(error, match=message):
        Simulator(tmp_path, **settings)


def test_c_and_python_have_the_same_settings_and_each_is_explained():
    table = (ROOT / "csrc/sim/settings.h").read_text()
    entry = r'^    (?:NUMBER\(\w+, "|CARDS_SETTING\("|FLAG\(|CHOICE\()(\w+)'
    in_c = re.findall(entry, table, re.MULTILINE)
    in_python = ["cards", *Settings.__annotations__]
    assert sorted([*in_c, *RetiredSettings.__annotations__]) == sorted(in_python)
    assert re.findall(r"\. \*/ \\\n" + entry, table, re.MULTILINE) == in_c


def test_the_first_process_makes_the_machine_and_a_bad_file_is_refused(machine, tmp_path):
    def body():
        print(code.Init(0) or cu.DeviceTotalMem(1) // MIB)

    gpu, path = machine(), tmp_path / "made"
    env = {"HAMIPY_SIM_STATE": str(path), "HAMIPY_SIM_CARDS": "100,200"}
    assert gpu.run(body, env=env) == "200\n"
    assert len(Simulator.attach(path).truth().cards) == 2
    path.write_text("junk")
    assert gpu.run(body, env=env) == "100\n"
    with pytest.raises(SimulatorError, match="not a state file"):
        Simulator.attach(path)


def test_a_machine_that_the_first_release_made_still_works(machine, tmp_path):
    """Its cards are of 1000 and 2000 MiB, with context_mib=100 and small_share off."""

    def body():
        start()
        cu.MemAlloc(1), cu.MemAlloc(1)
        print(cu.DeviceTotalMem(1) // MIB, held("context"), held("linear"))
        cu.MemsetD8(cu.MemAlloc(MS), 0, MS), cu.CtxSynchronize()
        print(me().busy_ns)

    header, path = Path(__file__).with_name("0.1.0-header.bin").read_bytes(), tmp_path / "old"
    path.write_bytes(header)
    os.truncate(path, int.from_bytes(header[8:16], "little"))  # the rest begins as zeros
    printed = machine().run(body, env={"HAMIPY_SIM_STATE": str(path)})
    assert list(map(float, printed.split())) == [2000, 100, 2, 2000]


def test_visible_devices_filter_and_reorder(machine):
    def body():
        print(code.Init(0) or [cu.DeviceTotalMem(d) // MIB for d in range(cu.DeviceGetCount())])

    gpu = machine(cards=(100, 200, 300), cuda_order=(2, 0, 1))
    uuid = gpu.sim.truth().cards[1].uuid
    for env, expected in [
        ({"CUDA_VISIBLE_DEVICES": "1,0,7,2"}, "[100, 300]"),
        (
            {"CUDA_VISIBLE_DEVICES": f"{uuid[:8]},0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            "[200, 100]",
        ),
        ({"CUDA_VISIBLE_DEVICES": ""}, "100"),
    ]:
        assert gpu.run(body, env=env).strip() == expected


def test_a_zombie_holds_nothing_and_a_forked_child_cannot_use_cuda(machine):
    def body():
        start()
        os.closerange(3, 100)
        if os.fork() == 0:
            pause(f"{code.MemAlloc(1)} {code.Init(0)}")
            os._exit(0)
        os.wait()

    gpu = machine()
    child = gpu.start(body, env=gpu.sim.env_with(context_mib=300))
    assert child.stdout.readline() == "3 3\n"
    assert gpu.sim.truth().cards[0].used == 300 * MIB
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    truth = gpu.sim.truth()
    assert (truth.cards[0].used, truth.process(child.pid).alive) == (0, False)


def test_a_process_in_another_pid_namespace_is_seen(machine):
    prefix = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("pid namespaces are not allowed here")
    gpu = machine()
    gpu.start(holder, 10, prefix=prefix).stdout.readline()
    (process,) = gpu.sim.truth().processes
    assert (process.inner_pid, process.used) == (1, 266 * MIB)
    assert b"holder" in Path(f"/proc/{process.pid}/cmdline").read_bytes()


def test_killing_and_stopping_at_random_disturbs_nobody(machine):
    def nursery():
        import signal

        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while pause("idle"):
            if os.fork():
                continue
            start()
            spin = kernel()
            while True:
                failed, pointer = api.cuMemAlloc(400 * MIB)
                launch(spin, 1000)
                if not failed:
                    cu.MemFree(pointer)

    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition(truth := gpu.sim.truth()):
            assert time.monotonic() < deadline
            time.sleep(0.002)
        return truth

    gpu, rng = machine(cards=(1024,), context_mib=2), random.Random(4)
    parent = gpu.start(nursery)
    try:
        for count in range(2, 26, 2):
            print("one\ntwo", file=parent.stdin, flush=True)
            truth = wait(lambda t, n=count: sum(p.kernels > 50 for p in t.processes) == n)
            running = truth.processes[-2:]
            os.kill(running[0].pid, signal.SIGSTOP)
            wait(lambda t, p=running[1]: t.process(p.pid).kernels > p.kernels + 200)
            for process in rng.sample(running, 2):
                os.kill(process.pid, signal.SIGKILL)
            assert wait(lambda t: not any(p.alive for p in t.processes))
            assert gpu.sim.truth().cards[0].used == 0
    finally:
        for process in gpu.sim.truth().processes:
            if process.alive:
                os.kill(process.pid, signal.SIGKILL)


def test_rules_fail_and_delay_chosen_calls(machine):
    def body():
        assert [code.Init(0), code.Init(0)] == [999, 0]
        start()
        machine = sim()
        with machine.fail("cuMemAlloc", 700, after=1, times=2) as rule:
            machine.fail("cuMem*", 1, times=None, pid=os.getpid() + 1)
            assert [code.MemAlloc(1) for _ in range(4)] == [0, 700, 700, 0]
        assert (rule.hits, me().calls["cuMemAlloc_v2"]) == (2, 4)
        machine.delay("cuMemGetInfo_v2", 0.05, late=True)
        began = time.monotonic()
        with machine.add_neighbour(7000):
            assert cu.MemGetInfo()[0] == (8192 - 7000 - 258) * MIB
        assert (time.monotonic() - began >= 0.05, used()) == (True, 258)

    machine().run(body, env={"HAMIPY_SIM_FAIL": "cuInit:999:0:1"})


@pytest.mark.parametrize("version", [12020, 13020])
def test_the_resolver_has_the_real_ones_edges(machine, version):
    def body(version):
        library = ctypes.CDLL("libcuda.so.1")

        def ask(name, at, flags=0):
            pointer, status = ctypes.c_void_p(), ctypes.c_int(-1)
            result = library.cuGetProcAddress_v2(
                name, ctypes.byref(pointer), at, ctypes.c_uint64(flags), ctypes.byref(status)
            )
            return result, pointer.value, status.value

        for name, at, flags, symbol in [
            (b"cuCtxCreate", 3020, 2, library.cuCtxCreate_v2),
            (b"cuCtxCreate", version, 0, library[f"cuCtxCreate_v{3 + (version > 13000)}"]),
            (b"cuLaunchKernel", 7000, 2, library.cuLaunchKernel_ptsz),
        ]:
            exported = ctypes.cast(symbol, ctypes.c_void_p).value
            assert ask(name, at, flags)[1] == exported
        assert ask(b"", 0) == ask(b"cuMemAlloc_v2", 12000) == (0, None, 1)
        assert ask(b"cuLaunchKernel", 4000, 2) == (0, None, 2)
        assert ask(b"cuInit", 12000, 4)[0] == 1
        assert ask(b"cuInit", 14000)[0] == (version > 13000)
        assert bool(ask(b"cuGreenCtxCreate", version)[1]) == (version > 13000)
        start()
        assert cu.MemGetInfo()[1] == 8192 * MIB

    machine(driver_version=version).run(body, version)


def test_a_dead_process_can_be_made_to_keep_its_memory_for_a_while(machine):
    gpu = machine(exit_delay_ms=600_000)
    gpu.run(holder, 10)
    (process,) = gpu.sim.truth().processes
    assert (process.alive, gpu.sim.truth().cards[0].used) == (False, 266 * MIB)


def test_a_machine_may_have_more_cards_than_are_listed(machine):
    def body():
        start()
        last = cu.DeviceGetCount() - 1
        cu.CtxSetCurrent(cu.DevicePrimaryCtxRetain(last))
        cu.MemAlloc(100 * MIB)
        print(last, [cu.DeviceTotalMem(device) // MIB for device in (0, 1, 2, 16, last)])

    gpu = machine(cards=(1000, 2000), cuda_order=(1, 0), card_count=48)
    assert gpu.run(body).strip() == "47 [2000, 1000, 2000, 2000, 2000]"
    truth = gpu.sim.truth()
    assert len({card.uuid for card in truth.cards}) == 48
    peaks = {n: use.peak // MIB for n, use in enumerate(truth.processes[0].cards) if use.peak}
    assert peaks == {1: 256, 47: 356}
