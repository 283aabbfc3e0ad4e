"""What people see of slices. Nothing here makes a CUDA context or changes a slice."""
