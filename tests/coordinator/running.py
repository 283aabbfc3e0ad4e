"""The commands in child processes, on a test's own folders and on loopback."""

import os
import re
import subprocess
import sys
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support import wait_for

HAMIPY = [sys.executable, "-m", "hamipy"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(**changes):
    """No cluster or proxy that the tests' runner may have."""
    foreign = re.compile(r"KUBE.*|NODE_NAME|.*_proxy", re.IGNORECASE)
    return {
        name: text for name, text in os.environ.items() if not foreign.fullmatch(name)
    } | changes


def hamipy(*arguments, **changes):
    command = [*HAMIPY, *map(str, arguments)]
    return subprocess.run(command, env=environment(**changes), capture_output=True, text=True)


def get(url):
    with _DIRECT.open(url, timeout=30) as response:
        return response.read().decode()


class Page:
    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def select(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """The one value, or None."""
        samples = self.select(name, **labels)
        assert len(samples) <= 1, samples
        return samples[0].value if samples else None

    def pods(self):
        return {sample.labels["pod"] for sample in self.select("hami_vgpu_memory_used_bytes")}


class Background:
    """A command that runs until the end of the `with` block."""

    def __init__(self, log, command, **changes):
        self.log = log
        with log.open("ab") as file:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=environment(**changes),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def output(self):
        return self.log.read_text()

    def wait_for_output(self, text):
        wait_for(lambda: text in self.output() or self.process.poll() is not None, seconds=90)
        assert text in self.output(), self.output()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


class Daemon(Background):
    def __init__(self, root, *options, **changes):
        root.mkdir(exist_ok=True)
        log = root.with_name(f"{root.name}.log")
        log.unlink(missing_ok=True)
        command = [*HAMIPY, "coordinator", "--root", root, "--listen", "127.0.0.1:0", *options]
        changes.setdefault("HAMIPY_BUSY_DIR", str(root.with_name(f"{root.name}.shared")))
        super().__init__(log, command, **changes)
        try:
            self.wait_for_output("/metrics\n")
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"serving (\S+)/metrics", self.output())[1]

    def page(self):
        return Page(get(f"{self.url}/metrics"))
