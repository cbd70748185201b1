import hashlib
import os
import shutil

import pytest

from tests.support import GPT2, SMOLLM2

ON_THE_HUB = (GPT2, SMOLLM2, "gpt-2", "smollm 2")


@pytest.fixture(scope="session")
def gpt2_json():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(GPT2, "tokenizer.json")


@pytest.fixture(scope="session")
def tiktoken_gpt2(tmp_path_factory):
    """tiktoken's own GPT-2. Its download cache is filled from the hub's copies of the same two files."""
    import tiktoken
    from huggingface_hub import hf_hub_download

    folder = tmp_path_factory.mktemp("tiktoken")
    for theirs, ours in (("vocab.bpe", "merges.txt"), ("encoder.json", "vocab.json")):
        url = f"https://openaipublic.blob.core.windows.net/gpt-2/encodings/main/{theirs}"
        shutil.copy(hf_hub_download(GPT2, ours), folder / hashlib.sha1(url.encode()).hexdigest())
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    return tiktoken.get_encoding("gpt2")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test needs the network if it takes a tokenizer from the hub, as a fixture or by name."""
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {}).values()
        is_named = any(isinstance(value, str) and value in ON_THE_HUB for value in parameters)
        if is_named or {"gpt2_json", "tiktoken_gpt2"} & set(item.fixturenames):
            item.add_marker(pytest.mark.network)
