"""A tokenizer's files, through the real huggingface_hub, from a server that answers as the hub does."""

import hashlib
import time

import pytest

from tests.servers import Reply
from tests.support import BOS, TOKENIZER, free_port
from tokmap import TokMapError
from tokmap.encoders.loading import load_tokenizer
from tokmap.remote.hub import hub_file

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*Hugging Face hub")]
OPTIONAL = "special_tokens_map.json"
FILES = {"tokenizer.json": TOKENIZER.read_bytes(), "tokenizer_config.json": b"{}", OPTIONAL: b'{"eos_token": "<bos>"}'}


@pytest.fixture
def faults(hub, monkeypatch):
    """The answers that the optional file gets before the right one."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the library has retries of its own
    faults = []

    def answer(request):
        name, commit = request.path.rpartition("/")[2], {"X-Repo-Commit": "a" * 40}
        if name == OPTIONAL and faults:
            return faults.pop()
        if name not in FILES:
            return Reply(404, commit | {"X-Error-Code": "EntryNotFound"})
        return Reply(200, commit | {"ETag": f'"{hashlib.sha1(FILES[name]).hexdigest()}"'}, FILES[name])

    hub.trouble = answer
    return faults


@pytest.mark.parametrize("fault", [503, 429, "drop"])
def test_a_passing_fault_is_waited_out(faults, fault):
    faults += [fault] * 3
    assert load_tokenizer("me/model").declared_eos == BOS


def test_a_mirrors_plain_404_means_absent(faults):
    faults += [404] * 9
    assert load_tokenizer("me/model").declared_eos != BOS


@pytest.mark.parametrize("fault", [503, 403])
def test_a_lasting_refusal_is_an_error_that_names_the_file(faults, fault):
    faults += [fault] * 1000
    with pytest.raises(TokMapError, match=f"did not give its {OPTIONAL} .status {fault}"):
        load_tokenizer("me/model")


@pytest.mark.parametrize("is_offline", [False, True])
def test_without_the_hub_an_optional_file_is_absent_with_a_warning_unless_offline(faults, monkeypatch, is_offline):
    from huggingface_hub import constants

    assert hub_file("me/model", "tokenizer.json") and not hub_file("me/model", "absent.json")
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", closed + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    assert hub_file("me/model", "tokenizer.json")
    for file, beside in ((OPTIONAL, ("tokenizer.json",)), ("absent.json", ())):
        if is_offline:
            assert hub_file("me/model", file, beside) is None
        else:
            with pytest.warns(UserWarning, match=f"could not be asked for {file}"):
                assert hub_file("me/model", file, beside) is None
    with pytest.raises(TokMapError, match="did not give its tokenizer_config.json"):
        hub_file("me/model", "tokenizer_config.json")
