"""A container: private mount and pid namespaces around a root folder that the test fills.

Its /etc, /tmp and /usr/local are folders of the test's, so the machine's own are never written.
"""

import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from hamipy import paths
from tests.support.lab import Pod
from tests.support.tools import require
from tests.support.worker import worker_program

UNSHARE = ["unshare", *(["-r"] if os.geteuid() else []), "--mount", "--pid", "--kill-child"]
BORROWED = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64")
INSTALLED = "/usr/local/vgpu/libvgpu.so"


@functools.cache
def has_namespaces():
    command = [*UNSHARE, "--mount-proc", "true"]
    return bool(shutil.which("unshare")) and not subprocess.run(command).returncode


class Container(Pod):
    """As the device plugins set one up: the library renamed, and named in /etc/ld.so.preload."""

    def __init__(self, lab):
        require(has_namespaces(), "this user may not make mount and pid namespaces")
        super().__init__(lab, {})
        self.root = lab.new_path("root")
        self.init = None
        self.write(INSTALLED, paths.library().read_bytes())
        self.write("/etc/ld.so.preload", INSTALLED)
        self.write("/worker", worker_program().read_bytes()).chmod(0o755)
        for name in ("tmp", "proc"):
            (self.root / name).mkdir()
        (self.root / "tmp").chmod(0o1777)

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def write(self, inside, content):
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def caches(self):
        return {f"/{path.relative_to(self.root)}" for path in self.root.rglob("*.cache")}

    def environment(self, **changes):
        """Nothing but what is given, and the way to the simulator."""
        settings = {name: changes.pop(name) for name in list(changes) if name.islower()}
        inside = {
            "HAMIPY_SIM_STATE": f"/machine/{self.sim.path.name}",
            "LD_LIBRARY_PATH": "/driver",
        }
        outside = self.sim.env_with(**settings)
        del outside["HAMIPY_BUSY_DIR"]  # its /tmp/vgpulock is its own
        return outside | inside | changes

    def _mounts(self, volumes):
        folders = {"/driver": paths.sim_dir(), "/machine": self.sim.path.parent, **volumes}
        for name in BORROWED:
            self.path(name).parent.mkdir(exist_ok=True)
            if not Path(name).is_symlink() and Path(name).is_dir():
                folders[name] = name
            elif Path(name).is_symlink() and not self.path(name).is_symlink():
                self.path(name).symlink_to(os.readlink(name))
        for inside, outside in folders.items():
            self.path(inside).mkdir(parents=True, exist_ok=True)
            yield ["mount", "--rbind", outside, self.path(inside)]
        yield ["mount", "-t", "proc", "proc", self.path("/proc")]

    def start(self, volumes=None, **variables):
        """Start, or restart, with a pid 1 that has these variables and never uses the GPU."""
        if self.init:
            self.init.kill()
        assignments = (f"{name}={value}" for name, value in self.environment(**variables).items())
        enter = ["exec", "chroot", self.root, "/usr/bin/env", "-i", *assignments, "/worker"]
        steps = (shlex.join(map(str, step)) for step in (*self._mounts(volumes or {}), enter))
        command = [*UNSHARE, "sh", "-c", " && ".join(steps) + ' "$0"']
        search = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        self.init = self.lab.launch(command, search, pod=self)
        return self

    def process(self, route="dlsym", *, uid=None, inherit=False, **variables):
        """A process with only these variables, or with pid 1's if it is to `inherit`."""
        child = self.init.fork()
        child.route = route
        if uid is not None:
            require(os.geteuid() == 0, "only root can run processes as other users")
            assert child.call("setgid", uid) == child.call("setuid", uid) == 0
        return child.exec(None if inherit else self.environment(**variables))
