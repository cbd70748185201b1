"""Long tests on real servers on 127.0.0.1. Each is skipped unless its program and its client are installed.

tinyproxy   a proxy that asks for a password. Debian has it as tinyproxy-bin.
SeaweedFS   `weed`, an S3 server that checks signatures, reached through that proxy. conda-forge has it.
Azurite     `azurite-blob`, Microsoft's own emulator of Azure, from npm. Its client is adlfs.
GCS         the Python package gcp-storage-emulator, which is a third party's and not Google's. Its client is gcsfs.
"""

import base64
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import fsspec
import numpy as np
import pytest

import tokmap
from tests.servers import SECRET, Reply, WebServer, running
from tests.support import LONG, TOKENIZER, documents, encoded, free_port
from tokmap import TokMapError
from tokmap.remote.files import list_remote, stat_remote
from tokmap.remote.retry import NotFound, RemoteError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(LONG == 1, reason="set TOKMAP_TEST_LONG=1"),
    pytest.mark.filterwarnings("error:.*(signed addresses|ETag)"),
]
HOST = "127.0.0.1"


def needs(*names):
    if missing := [name for name in names if not shutil.which(name) and not find_spec(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


@contextmanager
def tinyproxy(folder):
    """Gives its address, with the password, and its log."""
    needs("tinyproxy")
    port = free_port()
    settings = [f"Port {port}", f"Listen {HOST}", "BasicAuth me secret", "MaxClients 200", "LogLevel Connect"]
    (folder / "proxy.conf").write_text("\n".join([*settings, ""]))
    with running(["tinyproxy", "-d", "-c", "proxy.conf"], port, folder):
        yield f"http://me:secret@{HOST}:{port}", folder / f"{port}.log"


@pytest.mark.parametrize("read", ["map", "ranges"])
def test_https_goes_through_a_tunnel(cache, tmp_path, read):
    """In a process of its own, since aiohttp loads the trusted certificates when it is imported."""
    needs("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = ["-keyout", key, "-out", certificate, "-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made], check=True, capture_output=True)
    context, origin = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), WebServer()
    context.load_cert_chain(certificate, key)
    origin.socket = context.wrap_socket(origin.socket, server_side=True)
    with origin, tinyproxy(tmp_path) as (proxy, log):
        url = origin.serve(cache).replace("http:", "https:")
        program = f"import tokmap; print(tokmap.open({url!r}, read={read!r}).tokens(7, 10).tolist())"
        settings = {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": certificate, "TOKMAP_CACHE_DIR": tmp_path / "copies"}
        printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings, text=True)
    assert printed == "[7, 8, 9]\n"
    assert log.read_text().count(f"CONNECT {HOST}:{origin.server_port}") == len(origin.requests)


@contextmanager
def seaweed(folder, monkeypatch):
    needs("weed")
    keys = {"accessKey": "dummy-key", "secretKey": SECRET}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "me", "credentials": [keys], "actions": ["Admin"]}]})
    )
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = {"ip": HOST, "ip.bind": HOST, "dir": folder, "s3.config": "s3.json", "s3.port.iceberg": 0, **ports}
    flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 16, "volume.max": 100}
    weed = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with tinyproxy(folder) as (proxy, log), running(weed, ports["s3.port"], folder):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        options = {"key": "dummy-key", "secret": SECRET, "endpoint_url": f"http://{HOST}:{ports['s3.port']}"}
        yield "s3", options | {"requester_pays": True, "client_kwargs": {"region_name": "us-east-1"}}
        assert "X-Amz-Signature" in log.read_text()


def azure_options(url):
    key = base64.b64encode(SECRET.encode()).decode()
    return {"connection_string": f"AccountName=me;AccountKey={key};BlobEndpoint={url}/me"}


@contextmanager
def azurite(folder, monkeypatch):
    needs("azurite-blob", "adlfs")
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"me:{base64.b64encode(SECRET.encode()).decode()}")
    flags = ["--blobHost", HOST, "--blobPort", port := free_port(), "--disableTelemetry", "--skipApiVersionCheck"]
    with running(["azurite-blob", *flags], port, folder):
        yield "abfs", azure_options(f"http://{HOST}:{port}")


def gcs_options(url, monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # that would ask Google about the bucket
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
    return {"token": "anon", "project": "test", "endpoint_url": url}


@contextmanager
def gcs(folder, monkeypatch):
    needs("gcp_storage_emulator", "gcsfs")
    flags = ["--host", HOST, "--port", port := free_port(), "--no-store-on-disk"]
    with running([sys.executable, "-m", "gcp_storage_emulator", "start", *flags], port, folder):
        yield "gs", gcs_options(f"http://{HOST}:{port}", monkeypatch)


@pytest.mark.parametrize("server", [seaweed, azurite, gcs])
def test_inputs_and_caches_are_read_and_a_change_of_the_same_size_is_seen(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKMAP_CACHE_DIR", str(tmp_path / "copies"))
    (tmp_path / "server").mkdir()
    with server(tmp_path / "server", monkeypatch) as (scheme, options):
        monkeypatch.setitem(fsspec.config.conf, scheme, options)
        direct = {"config_kwargs": {"proxies": {}}} if scheme == "s3" else {}  # tinyproxy stalls botocore's uploads
        fs, top = fsspec.filesystem(scheme, skip_instance_cache=True, **options | direct), f"{scheme}://bucket"
        fs.mkdir("bucket")
        texts = [f"text number {number}" for number in range(300)]
        rows = "".join(json.dumps({"text": text, "n": number}) + "\n" for number, text in enumerate(texts)).encode()
        fs.pipe_file("bucket/in/a b.jsonl", rows)

        def build(path=f"{top}/in"):
            source = {"in": tokmap.Source(path, keep="n")}
            return tokmap.build(tmp_path / "cache", source, tokenizer=TOKENIZER, shard_tokens=1000, workers=1)

        assert not build().notes and documents(tmp_path / "cache") == encoded(texts)
        assert list_remote(f"{top}/in")[0].stamp == stat_remote(f"{top}/in/a b.jsonl").stamp
        build(f"{top}/in/a b.jsonl")
        fs.pipe_file("bucket/in/a b.jsonl", rows.replace(b"number", b"NUMBER"))
        with pytest.raises(TokMapError, match="a b.jsonl has changed"):
            build(f"{top}/in/a b.jsonl")
        with pytest.raises(NotFound):
            stat_remote(f"{top}/in/absent.jsonl")

        for file in (tmp_path / "cache").iterdir():
            fs.pipe_file(f"bucket/cache/{file.name}", file.read_bytes())
        expected = first_batch(tmp_path / "cache", "map")
        for read in ("ranges", "map"):
            assert np.array_equal(first_batch(f"{top}/cache", read), expected)


def first_batch(path, read):
    dataset = tokmap.TokMapDataset(tokmap.open(path, where="n >= 100", read=read), 32, output="tokens")
    return tokmap.TokMapLoader(dataset, 8, arrays="numpy").batch(0)


@pytest.mark.parametrize("scheme", ["abfs", "gs"])
@pytest.mark.parametrize(("status", "remedy"), [(503, "Retrying did not help"), (401, "Check your credentials")])
def test_the_status_in_the_clients_own_error_is_understood(web, monkeypatch, scheme, status, remedy):
    import asyncio

    needs("adlfs" if scheme == "abfs" else "gcsfs")
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(0))  # both have retries of their own
    options = azure_options(web.url) if scheme == "abfs" else gcs_options(web.url, monkeypatch)
    monkeypatch.setitem(fsspec.config.conf, scheme, options)
    web.trouble = lambda request: Reply(status, body=json.dumps({"error": {"code": status, "message": "no"}}).encode())
    with pytest.raises(RemoteError, match=f"status {status}.*{remedy}"):
        stat_remote(f"{scheme}://bucket/a.jsonl")
