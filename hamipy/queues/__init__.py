"""Queues and gangs on one machine, from Volcano's manifests. See docs/queues.md."""
