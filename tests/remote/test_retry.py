import asyncio
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from tests.support import free_port
from tokmap.remote import retry
from tokmap.remote.files import stat_remote
from tokmap.remote.retry import RemoteError, retried


def failing(*errors):
    """A function that raises these in turn and then answers, and the list of those still to come."""
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "answer"

    return call, left


def test_a_coroutine_is_retried_on_the_errors_that_its_caller_names(impatient):
    call, left = failing(KeyError(), KeyError(), ValueError(), KeyError())

    async def fetch():
        return call()

    patient = retried(fetch, transient=lambda error: isinstance(error, KeyError))
    with pytest.raises(ValueError):
        asyncio.run(patient())
    assert len(left) == 1
    assert asyncio.run(patient()) == "answer"


def test_waits_grow_and_are_no_shorter_than_the_server_asks(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    busy = OSError()
    busy.response = SimpleNamespace(status_code=429, headers={"Retry-After": "7"})
    assert retried(failing(ConnectionError(), busy, TimeoutError(), ConnectionError())[0])() == "answer"
    assert waits == [pytest.approx(0.25, rel=0.25), 7, pytest.approx(1, rel=0.25), pytest.approx(2, rel=0.25)]


def test_a_host_that_was_never_reached_is_given_up_early(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with pytest.raises(RemoteError, match="Check the address"):
        stat_remote(f"http://127.0.0.1:{free_port()}/a.jsonl")
    assert 0 < len(waits) < len(retry.WAITS) and sum(waits) < 2


@pytest.mark.parametrize(
    ("asked", "wait"), [("9", 9), ("in 20", 20), ("in -5", 0), ("999", 60), ("nan", 0), ("soon", 0)]
)
def test_retry_after_is_a_number_or_a_date_and_counts_for_the_callers_own_attempt(impatient, monkeypatch, asked, wait):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    asked = formatdate(time.time() + int(asked[3:]), usegmt=True) if asked.startswith("in ") else asked
    answer = {"ResponseMetadata": {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": asked}}}
    assert retried(lambda: "answer", after=ClientError(answer, "GetObject"))() == "answer"
    assert waits == [pytest.approx(wait, abs=3)]
