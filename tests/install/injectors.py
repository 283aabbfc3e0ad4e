"""A node's plugin folder, and containers with the mounts and variables of each injector."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT
from tests.support.container import INSTALLED, Container

KEY = "0f0e0d0c-1111-2222-3333-444455556666_main"
CLAIM = "/usr/local/vgpu/claims/9a8b7c6d-1111-2222-3333-444455556666"
LIMITS = {"CUDA_DEVICE_MEMORY_LIMIT_0": "2000m", "CUDA_DEVICE_SM_LIMIT": "0"}
CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
PYTHON = {Path(sys.base_prefix, "bin"), Path(sys.base_prefix, "lib"), Path(sys.prefix), ROOT}


class Injector(NamedTuple):
    folders: dict  # inside the container: on the host
    variables: dict
    library: str | None = "libvgpu.so"  # mounted by itself, unless it comes with its folder


INJECTORS = {
    "hami": Injector(
        {"/usr/local/vgpu": f"/usr/local/vgpu/containers/{KEY}"},
        LIMITS | {CACHE: "/usr/local/vgpu/1234.cache", "LIBCUDA_LOG_LEVEL": "1"},
        "libvgpu.so.v2.9.0",
    ),
    "volcano-1.11": Injector(
        {"/tmp/vgpu": f"/tmp/vgpu/containers/{KEY}"}, LIMITS | {CACHE: "/tmp/vgpu/1234.cache"}
    ),
    "volcano-1.12": Injector(
        {"/tmp/vgpu": f"/usr/local/vgpu/vgpu/containers/{KEY}"},
        LIMITS | {CACHE: "/tmp/vgpu/1234.cache"},
    ),
    "dra": Injector(
        {CLAIM: CLAIM},
        {
            "CUDA_DEVICE_MEMORY_LIMIT_0": "2000m",
            "CUDA_DEVICE_SM_LIMIT_0": "100",
            CACHE: f"{CLAIM}/1234.cache",
        },
    ),
    "kai": Injector(
        {"/usr/local/vgpu": "/usr/local/vgpu"},
        {
            "CUDA_DEVICE_MEMORY_LIMIT": "2000m",
            "POD_UID": KEY.partition("_")[0],
            "CONTAINER_NAME": "main",
            "CONTAINER_VGPU_MOUNT": "/usr/local/vgpu",
        },
        None,
    ),
}


class Injected(Container):
    """`host` is a folder of the test's that stands for the node's root."""

    def __init__(self, lab, injector, plugins_library):
        super().__init__(lab)
        self.injector, self.host = injector, lab.new_path("host")
        self.plugin_folder = self.host / "usr/local/vgpu"
        self.roots = [self.plugin_folder, self.host / "tmp/vgpu"]
        self.folders = {
            inside: self.host / outside[1:]
            for inside, outside in (injector.folders | {"/tmp/vgpulock": "/tmp/vgpulock"}).items()
        }
        for folder in (self.plugin_folder, *self.folders.values()):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
        (self.plugin_folder / "ld.so.preload").write_text(INSTALLED)
        for name in {"libvgpu.so", injector.library} - {None}:
            (self.plugin_folder / name).write_bytes(plugins_library.read_bytes())
        self.path(INSTALLED).unlink()
        self.write("/etc/ld.so.preload", "")

    def _mounts(self, volumes):
        yield from super()._mounts(volumes)
        hosts = self.host / f"pods/{KEY.partition('_')[0]}/etc-hosts"  # the kubelet's
        hosts.parent.mkdir(parents=True, exist_ok=True)
        hosts.touch()
        yield ["mount", "--bind", hosts, self.write("/etc/hosts", "")]
        files = {"/etc/ld.so.preload": "ld.so.preload", INSTALLED: self.injector.library}
        for inside, name in files.items():
            if name:
                yield ["touch", self.path(inside)]
                yield ["mount", "--bind", "-o", "ro", self.plugin_folder / name, self.path(inside)]

    def restart(self):
        python = {str(path): path for path in sorted(PYTHON)}
        return self.start({"/dev": "/dev", **python, **self.folders}, **self.injector.variables)

    def hamipy(self, *arguments, inherit=True):
        """The exit status and the output of a command in the container."""
        shell = self.process(inherit=inherit)
        line = shlex.join([sys.executable, "-m", "hamipy", *arguments])
        shell.send("system", f"{line} >/tmp/output 2>&1")
        assert shell.finished(150)
        return shell.receive() >> 8, self.path("/tmp/output").read_text()
