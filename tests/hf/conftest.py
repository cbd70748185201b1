import pytest

from tests.hf.support import DOCS, EOS, VOCAB
from tests.support import write_ids


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("plain"), DOCS, VOCAB, eos=EOS)


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """The same documents, with the first two tokens of each untrained."""
    masked = [{"input_ids": ids, "mask": [at >= 2 for at in range(len(ids))]} for ids in DOCS]
    return write_ids(tmp_path_factory.mktemp("chat"), masked, VOCAB, eos=EOS)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """For the trainers' output. accelerate remembers a precision, in its state and in the environment."""
    from accelerate.state import AcceleratorState

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
