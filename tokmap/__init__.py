"""Tokenize a corpus once, then read it at any sequence length, in any order, from any number of ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokmap._version import __version__ as __version__
from tokmap.errors import TokMapError

if TYPE_CHECKING:
    from tokmap.interop.columns.add import add_columns
    from tokmap.interop.convert import convert
    from tokmap.interop.export import export
    from tokmap.interop.merge import merge
    from tokmap.readers.cache import TokMap, open
    from tokmap.readers.curriculum import Curriculum
    from tokmap.readers.inspection import info, verify
    from tokmap.readers.plan import Plan
    from tokmap.readers.pytorch.datasets import TokMapDataset
    from tokmap.readers.pytorch.loader import TokMapLoader
    from tokmap.readers.pytorch.mixture import Mixture
    from tokmap.readers.pytorch.sampler import TokMapSampler
    from tokmap.readers.sampling.locate import Location
    from tokmap.readers.stage import Stage
    from tokmap.sources.source import Source
    from tokmap.writers.build import build
    from tokmap.writers.summary import Summary
    from tokmap.writers.writer import TokMapWriter

__all__ = [
    "Curriculum",
    "Location",
    "Mixture",
    "Plan",
    "Source",
    "Stage",
    "Summary",
    "TokMap",
    "TokMapDataset",
    "TokMapError",
    "TokMapLoader",
    "TokMapSampler",
    "TokMapWriter",
    "add_columns",
    "build",
    "convert",
    "export",
    "info",
    "merge",
    "open",
    "verify",
]

# Names load on first use, so that `import tokmap` needs neither torch nor a tokenizer library.
_MODULES = {
    "Curriculum": "readers.curriculum",
    "Location": "readers.sampling.locate",
    "Mixture": "readers.pytorch.mixture",
    "Plan": "readers.plan",
    "Source": "sources.source",
    "Stage": "readers.stage",
    "Summary": "writers.summary",
    "TokMap": "readers.cache",
    "TokMapDataset": "readers.pytorch.datasets",
    "TokMapLoader": "readers.pytorch.loader",
    "TokMapSampler": "readers.pytorch.sampler",
    "TokMapWriter": "writers.writer",
    "add_columns": "interop.columns.add",
    "build": "writers.build",
    "convert": "interop.convert",
    "export": "interop.export",
    "info": "readers.inspection",
    "merge": "interop.merge",
    "open": "readers.cache",
    "verify": "readers.inspection",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tokmap' has no attribute {name!r}")
        return getattr(import_module(f"tokmap.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
