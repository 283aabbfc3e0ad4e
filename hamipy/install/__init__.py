"""Standing in for the libvgpu.so that a device plugin keeps on the host."""

from hamipy.install.installation import Installation, InstallError

__all__ = ["InstallError", "Installation"]
