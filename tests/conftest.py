import gc
import hashlib
import os
import shutil
import signal
import sys
import uuid

import pytest

from tests.servers import SECRET, WebServer, running
from tests.support import GPT2, SMOLLM2, free_port
from tokmap.remote import retry

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that is made

# A shell's background job ignores Ctrl-C, and so would the processes to which tests send it. They inherit no handler.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda number, frame: None)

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


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An s3fs file system on moto, a real S3 server, on 127.0.0.1."""
    import s3fs

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    with running(command, port, tmp_path_factory.mktemp("moto")), pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    """The URL of a new, empty bucket."""
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "copies"))
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def impatient(monkeypatch):
    """Three retries, with no waiting. Worker processes keep the real waits."""
    monkeypatch.setattr(retry, "WAITS", (0, 0, 0))


@pytest.fixture
def web(impatient, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "copies"))
    with WebServer() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide all that collecting imports from the garbage collector, which would go through torch again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test needs the network if it takes a tokenizer from the hub, as a fixture or by name."""
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {}).values()
        is_named = any(isinstance(value, str) and value in ON_THE_HUB for value in parameters)
        if is_named or {"gpt2_json", "tiktoken_gpt2"} & set(item.fixturenames):
            item.add_marker(pytest.mark.network)
