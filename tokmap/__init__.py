"""Tokenize a corpus once, then read it at any sequence length, in any order, from any number of ranks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokmap.errors import TokMapError

if TYPE_CHECKING:
    from tokmap.legacy.convert import convert
    from tokmap.legacy.export import export
    from tokmap.readers.cache import TokMap, open
    from tokmap.readers.curriculum import Curriculum
    from tokmap.readers.dataset import TokMapDataset
    from tokmap.readers.loader import TokMapLoader
    from tokmap.readers.mixture import Mixture
    from tokmap.readers.sampler import TokMapSampler
    from tokmap.readers.stage import Stage
    from tokmap.sources.source import Source
    from tokmap.writers.build import build
    from tokmap.writers.merge import merge
    from tokmap.writers.writer import TokMapWriter

__version__ = "0.1.0"

__all__ = [
    "Curriculum",
    "Mixture",
    "Source",
    "Stage",
    "TokMap",
    "TokMapDataset",
    "TokMapError",
    "TokMapLoader",
    "TokMapSampler",
    "TokMapWriter",
    "build",
    "convert",
    "export",
    "merge",
    "open",
]

# Names load on first use, so that `import tokmap` needs neither torch nor a tokenizer library.
_MODULES = {
    "Curriculum": "readers.curriculum",
    "Mixture": "readers.mixture",
    "Source": "sources.source",
    "Stage": "readers.stage",
    "TokMap": "readers.cache",
    "TokMapDataset": "readers.dataset",
    "TokMapLoader": "readers.loader",
    "TokMapSampler": "readers.sampler",
    "TokMapWriter": "writers.writer",
    "build": "writers.build",
    "convert": "legacy.convert",
    "export": "legacy.export",
    "merge": "writers.merge",
    "open": "readers.cache",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tokmap' has no attribute {name!r}")
        return getattr(import_module(f"tokmap.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
