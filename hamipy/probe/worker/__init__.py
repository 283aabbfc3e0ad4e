"""The child process in which a check meets the driver. It measures, and the parent judges."""
