"""Which setting wins, and which cache file a process finds. `tmp_path` stands for `/`."""

import os
from pathlib import Path

import pytest

from hamipy.slice import LimitError, load_config, nest_environment
from tests.support import GIB, MIB

MEMORY, CORES = "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT"
CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
A, B = "GPU-aaaaaaaa-0000-0000-0000-000000000000", "GPU-bbbbbbbb-0000-0000-0000-000000000000"


class Root:
    def __init__(self, path):
        self.path = path

    def write(self, name, content=""):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def init(self, variables):
        self.write("proc/1/environ", "".join(f"{k}={v}\0" for k, v in variables.items()))

    def config(self, variables=None):
        return load_config(variables or {}, self.path)[0]


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def test_nothing_set_is_no_slice(root):
    config = root.config()
    assert (config.is_slice, config.cache) == (False, root.path / "tmp/cudevshr.cache")
    assert set(config.memory) == set(config.cores) == {None}


def test_a_numbered_limit_outranks_the_plain_one_unless_it_is_zero(root):
    numbered = {f"{MEMORY}_1": "2g", f"{MEMORY}_2": "0", f"{MEMORY}_15": "3g", f"{CORES}_1": "60"}
    config = root.config({MEMORY: "1g", CORES: "30", **numbered})
    assert config.memory == (GIB, 2 * GIB, *[GIB] * 13, 3 * GIB)
    assert config.cores[:3] == (30, 60, 30)


@pytest.mark.parametrize("name", [MEMORY, f"{MEMORY}_15", CORES, f"{CORES}_3"])
def test_a_bad_limit_is_named(root, name):
    with pytest.raises(LimitError, match=f'^{name}="lots"'):
        root.config({name: "lots"})


@pytest.mark.parametrize(
    ("listed", "first"),
    [
        (f"{B},{A}", 2 * GIB),
        (f"k8s.device-plugin.nvidia.com/gpu={B},k8s.device-plugin.nvidia.com/gpu={A}", 2 * GIB),
        ("1,0", GIB),
        ("void", GIB),
        ("all", GIB),
        ("/var/run/nvidia-container-devices", GIB),
    ],
)
def test_numbers_follow_a_list_of_uuids_or_else_nvml(root, listed, first):
    variables = {f"{MEMORY}_0": "1g", f"{MEMORY}_1": "2g", "NVIDIA_VISIBLE_DEVICES": listed}
    assert root.config(variables).limits_for(A, 0)[0] == first


def test_policy_and_priority(root):
    texts = ["force", "FORCE", "disable", "DISABLE", "default", "forced", ""]
    policies = [root.config({"GPU_CORE_UTILIZATION_POLICY": text}).policy for text in texts]
    assert policies == ["force"] * 2 + ["disable"] * 2 + ["default"] * 3
    priorities = [
        root.config({"CUDA_TASK_PRIORITY": text}).priority for text in ("0", "1", "7", "")
    ]
    assert priorities == [0, 1, 7, None]


class TestKai:
    POD = (("POD_UID", "1234"), ("CONTAINER_NAME", "main"))

    def test_derived_path(self, root):
        variables = dict(self.POD, CONTAINER_VGPU_MOUNT=str(root.path / "m"))
        assert root.config(variables).cache == root.path / "m/containers/1234_main/usage.cache"
        assert root.config(variables | {CACHE: "/named"}).cache == Path("/named")

    def test_default_mount(self, root):
        folder = root.write("usr/local/vgpu/libvgpu.so").parent
        assert root.config(dict(self.POD)).cache == folder / "containers/1234_main/usage.cache"

    @pytest.mark.parametrize("change", [{"POD_UID": ""}, {"CONTAINER_NAME": "../other"}])
    def test_unusable_names_give_the_default_file(self, root, change):
        variables = dict(self.POD, CONTAINER_VGPU_MOUNT=str(root.path), **change)
        assert root.config(variables).origin == "default"


class TestLostEnvironment:
    def test_pid_1_speaks_for_it(self, root):
        root.init({MEMORY: "1g", CACHE: "/pod.cache"})
        root.write("usr/local/vgpu/other.cache")
        config = root.config()
        assert (config.memory[0], config.cache) == (GIB, Path("/pod.cache"))

    def test_but_not_for_another_slice(self, root):
        root.init({MEMORY: "1g", CACHE: "/pod.cache"})
        assert root.config({CACHE: "/own.cache"}).memory[0] is None

    def test_a_bad_limit_there_says_where_it_is(self, root):
        root.init({MEMORY: "lots"})
        with pytest.raises(LimitError, match="pid 1"):
            root.config()

    @pytest.mark.parametrize("folder", ["usr/local/vgpu", "tmp/vgpu"])
    def test_the_sole_cache(self, root, folder):
        for other in ("libvgpu.so", "old.cache.bak", "containers/pod_main/usage.cache"):
            root.write(f"{folder}/{other}")
        assert root.config().origin == "default"
        sole = root.write(f"{folder}/one.cache")
        assert root.config().cache == sole
        root.write(f"{folder}/two.cache")
        assert root.config().origin == "default"


class TestOperatorFile:
    @pytest.mark.parametrize(
        "content",
        [
            f"{MEMORY}=1g\n{CORES}=30\n",
            f"{MEMORY}=1g\r\n{CORES}=30",
            f"{MEMORY}=1g\r{CORES}=30\r",
            f"\ufeff# limits\n\n  {MEMORY} = '1Gi'  # agreed\nexport {CORES}=\"30%\"\n",
        ],
    )
    def test_it_outranks_everything(self, root, content):
        root.write("etc/hamipy/limits", content)
        root.write("overrideEnv", f"{MEMORY}=4g\n")
        root.init({f"{MEMORY}_0": "6g"})
        config = root.config({f"{MEMORY}_0": "8g", f"{MEMORY}_1": "0", CORES: "100"})
        assert (set(config.memory), set(config.cores)) == ({GIB}, {30})
        assert config.from_operator

    def test_what_it_leaves_out_comes_from_the_environment(self, root):
        root.write("etc/hamipy/limits", f"{CORES}=30\n")
        assert root.config({MEMORY: "2000m"}).memory[0] == 2000 * MIB

    @pytest.mark.parametrize(
        ("content", "complaint"),
        [
            (f"{MEMORY}=lots", "not a size"),
            ("\nCUDA_DEVICE_MEMORY_LIMT=1g", "line 2"),
            (f"{MEMORY}: 1g", "line 1"),
            (f"{MEMORY}=1g".encode("utf-16"), "UTF-8"),
            ("GPU_CORE_UTILIZATION_POLICY=force.", "line 1.*force, disable or default"),
            ("#" * 70000, "64 KiB"),
            (f"{MEMORY}=", "line 1.*is empty"),
            (f'{CORES}_0="" # from the template', "line 1.*SM_LIMIT_0 is empty"),
            ("HAMIPY_DEVICES=\r\n", "is empty"),
            ("CUDA_TASK_PRIORITY=low", "must be a number"),
            ("NVIDIA_VISIBLE_DEVICES=GUP-1", "must list whole UUIDs"),
        ],
        ids=["value", "name", "yaml", "utf-16", "policy", "huge", *"abcde"],
    )
    def test_a_fault_is_never_no_limit(self, root, content, complaint):
        root.write("etc/hamipy/limits", content)
        with pytest.raises(LimitError, match=complaint) as caught:
            root.config()
        assert "/etc/hamipy/limits" in str(caught.value)

    def test_a_folder_in_its_place(self, root):
        root.write("etc/hamipy/limits/file")
        with pytest.raises(LimitError, match="cannot read"):
            root.config()


def test_override_file_outranks_the_environment_and_skips_bad_lines(root):
    root.write("overrideEnv", "no equals sign\n\nGPU_CORE_UTILIZATION_POLICY=force\n")
    assert root.config({"GPU_CORE_UTILIZATION_POLICY": "disable"}).policy == "force"
    assert "GPU_CORE_UTILIZATION_POLICY" not in os.environ


def test_an_empty_value_in_the_override_file_lifts_nothing(root):
    root.write("overrideEnv", f"{MEMORY}=\n")
    assert root.config({MEMORY: "1g"}).memory[0] == GIB


class TestNesting:
    def test_each_level_keeps_its_own_limits(self, root):
        pod = {f"{MEMORY}_0": "4g", CORES: "50", CACHE: "/pod"}
        job = nest_environment(pod) | {MEMORY: "2g", CACHE: "/job"}
        step = nest_environment(job) | {CORES: "10", CACHE: "/step"}
        chain = [(str(c.cache), c.memory[0], c.cores[0]) for c in load_config(step, root.path)]
        assert chain == [("/step", None, 10), ("/job", 2 * GIB, None), ("/pod", 4 * GIB, 50)]

    def test_a_plain_machine_is_no_level(self, root):
        assert len(load_config(nest_environment({}) | {CACHE: "/job"}, root.path)) == 1

    def test_the_operator_file_binds_the_outermost(self, root):
        root.write("etc/hamipy/limits", f"{MEMORY}=1g")
        job = nest_environment({}) | {MEMORY: "8g", CACHE: "/job"}
        assert [c.memory[0] for c in load_config(job, root.path)] == [8 * GIB, GIB]

    def test_depth_is_bounded(self, root):
        deepest = nest_environment(nest_environment(nest_environment({})))
        with pytest.raises(LimitError, match="at most 3 deep"):
            nest_environment(deepest)
        with pytest.raises(LimitError, match="at most 3 deep"):
            root.config({"HAMIPY_DEPTH": "4"})


class TestManyCards:
    def test_a_limit_reaches_any_index(self, root):
        config = root.config({MEMORY: "1g", f"{MEMORY}_19": "2g", f"{CORES}_63": "30"})
        limits = [config.limits_for(A, index) for index in (16, 19, 63, 64, 500)]
        assert limits == [(GIB, None), (2 * GIB, None), (GIB, 30), (GIB, None), (GIB, None)]

    def test_a_high_index_alone_makes_a_slice(self, root):
        root.write("etc/hamipy/limits", f"{MEMORY}_31=1g")
        assert root.config().is_slice

    @pytest.mark.parametrize("name", ["HAMIPY_DEVICES", "NVIDIA_VISIBLE_DEVICES"])
    def test_a_list_of_more_than_sixteen_is_refused(self, root, name):
        uuids = [f"{A[:-2]}{n:02}" for n in range(17)]
        assert len(root.config({MEMORY: "1g", name: ",".join(uuids[:16])}).devices) == 16
        with pytest.raises(LimitError, match=f"^{name} lists 17 cards.* at most 16"):
            root.config({MEMORY: "1g", name: ",".join(uuids)})

    def test_but_not_outside_a_slice(self, root):
        assert not root.config({"NVIDIA_VISIBLE_DEVICES": ",".join([A] * 17)}).is_slice


def test_only_a_list_of_whole_uuids_refuses_other_cards(root):
    lists = (A, A.upper(), A[:12], "0", "all")
    configs = [root.config({MEMORY: "1g", "NVIDIA_VISIBLE_DEVICES": one}) for one in lists]
    assert all(config.admits(A) for config in configs)
    assert [config.admits(B) for config in configs] == [False, False, True, True, True]


class TestMemoryPath:
    PATH, GRAPHICS = "HAMIPY_MEMORY_PATH", "HAMIPY_GRAPHICS_MEMORY"

    def test_the_words(self, root):
        paths = [
            root.config({self.PATH: word}).memory_path for word in ("", "auto", "KERNEL", "api")
        ]
        assert paths == [None, None, "kernel", "api"]
        words = ("", "charge", "refuse")
        assert [root.config({self.GRAPHICS: w}).refuse_graphics for w in words] == [0, 0, 1]

    @pytest.mark.parametrize("name", [PATH, GRAPHICS])
    def test_another_word_is_refused(self, root, name):
        with pytest.raises(LimitError, match=f"^{name} must be"):
            root.config({name: "kernels"})

    def test_every_level_has_the_processs_own_choice_unless_the_operator_made_one(self, root):
        job = nest_environment({MEMORY: "1g"}) | {CACHE: "/job", self.PATH: "api"}
        assert [c.memory_path for c in load_config(job, root.path)] == ["api"] * 2
        root.write("etc/hamipy/limits", f"{self.PATH}=kernel\n{self.GRAPHICS}=refuse\n")
        chain = [(c.memory_path, c.refuse_graphics) for c in load_config(job, root.path)]
        assert chain == [("kernel", True)] * 2


def test_a_pod_is_known_by_the_mount_of_our_own_preload(root):
    mount = "1 2 0:3 /ld.so.preload /etc/ld.so.preload ro - ext4 /dev/sda rw\n"
    for preload, mounts in (("/opt/agent/libagent.so", mount), ("/usr/local/vgpu/libvgpu.so", "")):
        root.write("etc/ld.so.preload", preload)
        root.write("proc/self/mountinfo", mounts)
        assert not root.config().is_slice
    root.write("proc/self/mountinfo", mount)
    with pytest.raises(LimitError, match=r"cannot learn its GPU limits.*/etc/hamipy/limits"):
        root.config({"NVIDIA_VISIBLE_DEVICES": "all"})
    assert not root.config({MEMORY: "0"}).is_slice
