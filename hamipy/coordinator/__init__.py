"""The node daemon: it finds slices, exports their metrics, and settles who runs."""
