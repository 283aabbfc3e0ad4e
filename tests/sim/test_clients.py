"""Larger clients, unmodified. They come from .ci/fetch."""

from tests.support import download


def test_cuda_bindings_12(machine):
    def body():
        from cuda import bindings

        assert bindings.__version__.startswith("12.")
        start()
        cu.MemAlloc(10 * MIB), launch(kernel(), MS), cu.CtxSynchronize()
        assert (held("linear"), me().busy_ns) == (10, MS)

    machine().run(body, packages=[download("bindings-12")])


def test_cuda_core_and_numba(machine):
    def body():
        import numpy
        from cuda.core import Device, LaunchConfig, ObjectCode, launch
        from numba import cuda

        device = Device()
        device.set_current()
        stream = device.create_stream()
        spin = ObjectCode.from_ptx(PTX).get_kernel("spin")
        graph = device.create_graph_builder().begin_building()
        launch(graph, LaunchConfig(grid=1, block=1), spin, numpy.uint64(MS))
        graph.end_building().complete().launch(stream)
        with device.allocate(MIB, stream=stream):
            stream.sync()
            assert (held("pool"), me().busy_ns) == (32, MS)
        assert list(cuda.to_device(numpy.arange(3)).copy_to_host()) == [0, 1, 2]

    machine().run(body, packages=[download("clients")])
