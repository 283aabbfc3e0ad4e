"""Holds a container to a slice of an NVIDIA GPU, and proves that it does."""
