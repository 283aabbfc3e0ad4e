"""A node's modes in containers that are laid out as each injector does it."""

import os
import stat

import pytest

from hamipy.coordinator.follower import ClusterView
from hamipy.coordinator.grace import Grace
from hamipy.coordinator.objects import Pod
from hamipy.coordinator.orders import ATTRIBUTE, Issuer
from hamipy.install import Installation
from tests.install.injectors import CACHE, CLAIM, INJECTORS, KEY, Injected
from tests.support import GIB, MIB, allocators, compile_c, cuda

OTHER = "11111111-2222-3333-4444-555555555555"
OFF = {"memory": "off", "cores": "off"}


def installed(lab, injector="hami"):
    container = Injected(lab, INJECTORS[injector], compile_c("int plugin;", name="libvgpu.so"))
    with Installation(container.plugin_folder, print) as installation:
        installation.install()
    return container


def issue(container, node, **by_owner):
    issuer = Issuer(container.roots, node, Grace(), pod_modes=True)
    owners = {uid: Pod("team", "web", modes=modes) for uid, modes in by_owner.items()}
    issuer.publish(ClusterView(owners, {}, {}), 0)
    issuer.close()


def total(container, **how):
    return cuda.total(container.process(**how or {"inherit": True}).use_device())


@pytest.mark.parametrize("injector", INJECTORS)
def test_a_pod_has_its_own_mode_from_its_first_call(lab, injector):
    container = installed(lab, injector)
    uid = CLAIM.rpartition("/")[2] if injector == "dra" else KEY.partition("_")[0]
    issue(container, OFF, **{OTHER: {"memory": "enforce"}, uid: {"memory": "audit"}})
    worker = container.restart().process(inherit=True).use_device()
    allocators.array(worker, GIB), allocators.array(worker, GIB)
    cuda.assert_room(worker, 1744 * MIB)
    status, output = container.hamipy("probe", "--quick", "--", "echo", "started")
    assert (status, output.splitlines()[-1]) == (0, "started")
    assert "The slice is in the mode memory=audit,cores=off" in output


def test_neither_the_environment_nor_a_command_loosens_it(lab):
    container = installed(lab)
    issue(container, {}, **{OTHER: OFF})
    (container.root / "mine").mkdir()
    os.setxattr(container.root / "mine", ATTRIBUTE, b"off off 0 0 *\n")
    assert total(container.restart()) == 2000 * MIB
    forged = "/etc/ld.so.preload", ATTRIBUTE, "off off 0 0 *", 13, 0
    assert container.init.call("setxattr", *forged) == -1
    variables = container.injector.variables
    for cache in ("/mine/x.cache", f"/tmp/{OTHER}_main/x.cache"):
        assert total(container, **variables | {CACHE: cache}) == 2000 * MIB
    for inherit in (True, False):
        for words in (
            ("set", "--mode", "off", "--cache", variables[CACHE]),
            ("run", "--mode", "audit", "--cache", variables[CACHE], "true"),
            ("coordinator", "--mode", "off", "--listen", "127.0.0.1:0"),
        ):
            status, output = container.hamipy(*words, inherit=inherit)
            assert (status, "inside a slice" in output) == (2, True), output
    assert total(container) == 2000 * MIB


def test_off_is_a_way_out_for_a_pod_whose_limit_cannot_be_read(lab):
    container = installed(lab)
    container.restart()
    broken = container.injector.variables | {"CUDA_DEVICE_MEMORY_LIMIT_0": "lots"}
    assert container.process(**broken).call("cuInit", 0) != 0
    issue(container, OFF)
    assert total(container, **broken) > 2000 * MIB
    container.injector = container.injector._replace(variables=broken)
    assert container.restart().hamipy("probe", "--quick")[0] == 0


def test_more_pods_with_modes_of_their_own_than_an_attribute_holds(lab, caplog):
    container = installed(lab)
    issue(container, OFF)
    issue(container, {}, **{f"{number:018x}": OFF for number in range(4000)})
    assert total(container.restart()) == 2000 * MIB
    assert "up to a second late" in caplog.text


def test_the_installer_and_the_coordinator_open_the_shared_folder(tmp_path):
    shared = tmp_path / "vgpulock"
    shared.mkdir(0o755)
    with Installation(tmp_path, print, shared=shared) as installation:
        installation.install()
    assert stat.S_IMODE(shared.stat().st_mode) == 0o1777
    shared.chmod(0o755)
    Issuer([], {}, Grace(), shared=shared).publish(None, 0)
    assert stat.S_IMODE(shared.stat().st_mode) == 0o1777
