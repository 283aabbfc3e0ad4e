# Hooks that a release exported and that were removed on purpose. Each list stands under the test
# that shows the limits holding without them. surfaces/library.py has the rules. For example:
#
# tests/shim/test_linear.py::test_the_limit_holds: [cuMemAllocPitch_v2]

tests/shim/test_graphs.py::test_a_captured_graph_that_is_too_large_never_runs:
  [cuGraphInstantiate, cuGraphInstantiate_v2, cuGraphInstantiateWithFlags]
