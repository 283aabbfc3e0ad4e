"""Holds a container to a slice of an NVIDIA GPU, and proves that it does.

    result = hamipy.GpuSlice(memory="2000m", cores=30).run(["python", "train.py"])
    print(result.peak_memory, result.refusals, result.gpu_seconds)

The names load on first use, since every command and every pytest run imports this file.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hamipy.api import CommandError, GpuSlice, Result
    from hamipy.errors import HamipyError
    from hamipy.slice.launch import Slice
    from hamipy.slice.usage import CardUsage, Usage

__all__ = ["CardUsage", "CommandError", "GpuSlice", "HamipyError", "Result", "Slice", "Usage"]

_HOMES = {
    "CardUsage": "slice.usage",
    "HamipyError": "errors",
    "Slice": "slice.launch",
    "Usage": "slice.usage",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
