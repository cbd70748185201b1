import pytest

from tests.mapped.indexes.cases import write_cache
from tokmap.mapped.indexes import folder, index
from tokmap.readers.choosing import columns


@pytest.fixture(scope="session")
def scored(tmp_path_factory):
    return write_cache(tmp_path_factory.mktemp("scored"))


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """The folder of indexes. Those of over 50 documents are stored, in many pieces and many chunks."""
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "local"))
    monkeypatch.setattr(index, "IN_MEMORY", 50)
    monkeypatch.setattr(index, "AT_ONCE", 173)
    monkeypatch.setattr(columns, "_AT_ONCE", 173)
    monkeypatch.setattr(folder, "_CHUNK_BITS", 4)
    return tmp_path / "local" / "indexes"
