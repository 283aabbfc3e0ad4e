# Hooks that a release exported and that were removed on purpose. Each list stands under the test
# that shows the limits holding without them. surfaces/library.py has the rules. For example:
#
# tests/shim/test_linear.py::test_the_limit_holds: [cuMemAllocPitch_v2]

tests/shim/test_graphs.py::test_a_captured_graph_that_is_too_large_never_runs:
  [cuGraphInstantiate, cuGraphInstantiate_v2, cuGraphInstantiateWithFlags]
tests/shim/test_vmm.py::test_an_imported_handle_is_the_exporters:
  [cuMemExportToShareableHandle, cuMemImportFromShareableHandle, cuMemGetHandleForAddressRange]
tests/shim/test_vmm.py::test_an_ipc_pointer_is_the_exporters:
  [cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, cuIpcCloseMemHandle]
tests/shim/test_vmm.py::test_an_imported_pool_pointer_is_the_exporters: [cuMemPoolImportPointer]
tests/shim/test_vmm.py::test_external_memory_is_not_ours_to_pay_for:
  [cuImportExternalMemory, cuDestroyExternalMemory, cuExternalMemoryGetMappedBuffer]
tests/shim/test_vmm.py::test_memory_that_a_multicast_binding_keeps_stays_charged:
  - cuMulticastBindMem
  - cuMulticastBindMem_v2
  - cuMulticastBindAddr
  - cuMulticastBindAddr_v2
  - cuLogicalEndpointBindMem
  - cuLogicalEndpointBindAddr
tests/shim/test_arrays.py::test_an_unbacked_array_is_paid_for_by_its_tiles_alone:
  [cuMemMapArrayAsync, cuMemMapArrayAsync_ptsz]
tests/shim/test_pools.py::test_the_current_pool_may_change_and_end:
  [cuDeviceSetMemPool, cuMemSetMemPool]
