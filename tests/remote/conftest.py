import os
import uuid

import fsspec
import pytest

from tests.servers import SECRET
from tests.support import write_ids


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def cache(tmp_path):
    """One shard, in which token `n` is `n`."""
    return write_ids(tmp_path / "cache", [range(50_000)])


@pytest.fixture
def s3_at(monkeypatch):
    """Points s3fs at an endpoint, with dummy credentials and any other options."""

    def configure(endpoint, **options):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        given = {"key": "dummy-key", "secret": SECRET, "client_kwargs": {"region_name": "us-east-1"}}
        monkeypatch.setitem(fsspec.config.conf, "s3", given | {"endpoint_url": endpoint} | options)
        return uuid.uuid4().hex  # a name for a bucket; a process keeps its clients by address

    return configure


@pytest.fixture
def hub(web, tmp_path, monkeypatch):
    """The web server, with huggingface_hub pointed at it."""
    from huggingface_hub import constants

    settings = {
        "ENDPOINT": web.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": web.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": web.url, "token": SECRET})
    return web
