# Hooks that a release exported and that were removed on purpose. Each list stands under the test
# that shows the limits holding without them. surfaces/library.py has the rules. For example:
#
# tests/shim/test_linear.py::test_the_limit_holds: [cuMemAllocPitch_v2]
