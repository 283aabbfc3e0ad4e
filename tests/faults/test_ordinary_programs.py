"""Programs that use no GPU behave the same with the library preloaded."""

import platform
import shutil
import sys

import pytest

from hamipy import paths
from tests.support import compile_c, require
from tests.support.tools import slow

INTERPOSER = """
#include <dlfcn.h>
void *dlsym(void *handle, const char *name)
{
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "%s");
    return next(handle, name);
}
"""
BASH = """
trap 'echo caught' USR1; kill -USR1 $$
for i in 3 1 2; do (echo $i) & done | sort
cat <(echo substituted); ls /proc/self/fd | wc -l; umask; missing-command; exit 7
"""
NUMPY = """
import ctypes, multiprocessing, numpy
matrix = numpy.random.default_rng(1).integers(9, size=(99, 99)).astype(float)
print((matrix @ matrix).sum(), hasattr(ctypes.CDLL(None), "cuInit"))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(numpy.sum, matrix[:3]))
raise SystemExit(7)
"""
NODE = """
const {Worker} = require('worker_threads');
console.log(require('crypto').createHash('sha256').update('a').digest('hex'));
console.log(require('child_process').execSync('echo child').toString());
new Worker('console.log(6 * 7)', {eval: true}).on('exit', () => process.exitCode = 7);
"""
JAVA = """
class Main {
    public static void main(String[] none) throws Exception {
        try { ((Object) null).hashCode(); }
        catch (NullPointerException e) { System.out.println("caught"); }
        System.out.println(java.util.stream.IntStream.range(0, 9999).parallel().sum());
        new ProcessBuilder("echo", "child").inheritIO().start().waitFor();
        System.exit(7);
    }
}
"""
PROGRAMS = {
    "bash": (["bash"], "script.sh", BASH),
    "numpy": ([sys.executable], "script.py", NUMPY),
    "node": (["node"], "script.js", NODE),
    "java": (["java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"], "Main.java", JAVA),
}


@pytest.mark.parametrize("name", [*list(PROGRAMS)[:3], pytest.param("java", marks=slow)])
def test_it_behaves_the_same_alone_and_beside_another_dlsym_interposer(lab, name):
    command, file, text = PROGRAMS[name]
    require(shutil.which(command[0]), f"{command[0]} is not installed: run .ci/install-tools")
    (script := lab.folder / file).write_text(text)
    pod = lab.pod("1g", cores=30)

    def outcome(*preloads):
        result = pod.run(*command, script, LD_PRELOAD=":".join(map(str, preloads)) or None)
        return result.returncode, result.stdout, result.stderr

    expected = outcome()
    assert expected[0] == 7, expected
    oldest = "GLIBC_2.17" if platform.machine() == "aarch64" else "GLIBC_2.2.5"
    ours, other = paths.library(), compile_c(INTERPOSER % oldest, "-O2", name="libother.so")
    for preloads in ([ours], [ours, other], [other, ours]):
        assert outcome(*preloads) == expected, preloads
    assert not pod.cache.parent.exists()
