import pytest

from tests.support import write_ids


def pytest_ignore_collect(config):
    """Every test here is slow. A quick run is spared the seconds that it takes to import transformers and TRL."""
    return "not slow" in config.option.markexpr or None


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    from tests.hf.support import DOCS, EOS, VOCAB

    return write_ids(tmp_path_factory.mktemp("plain"), DOCS, VOCAB, eos=EOS)


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """The same documents, with the first two tokens of each untrained."""
    from tests.hf.support import DOCS, EOS, VOCAB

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
