"""`hamipy report`: which workloads would break under `enforce`, and which ask for too much."""
