"""The one policy for remote requests: which faults pass, how long to wait for that, and how the rest are reported."""

import random
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tokmap.arguments import redact
from tokmap.errors import TokMapError

Function = TypeVar("Function", bound=Callable[..., Any])

WAITS: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # seconds before each retry, less up to a quarter
_LONGEST = 180  # seconds for all attempts, since a client may make several for each of ours
_UNREACHABLE_RETRIES = 3

# By name, so that no client has to be imported: those of http, aiohttp, botocore, httpx, requests and urllib3.
_DROPPED = {
    "ConnectionError", "TimeoutError", "gaierror", "IncompleteRead", "SSLEOFError",
    "ClientConnectionError", "ClientPayloadError",
    "HTTPClientError", "IncompleteReadError", "ResponseParserError",
    "NetworkError", "RemoteProtocolError", "TimeoutException", "ProxyError",
    "ChunkedEncodingError", "Timeout", "ProtocolError",
}  # fmt: skip
_LASTING = {"SSLCertVerificationError", "OfflineModeIsEnabled"}  # these come as, or inside, some of the above


class NotFound(TokMapError):
    """The other side answered that there is no such file. Nothing else means that one is missing."""


class RemoteError(TokMapError):
    """A remote file may well exist, but could not be read."""


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, if there was an answer."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None) or getattr(cause, "status", None)
        if isinstance(status, int) and status >= 400:
            return status
    return None


def is_transient(error: BaseException) -> bool:
    """Whether it is a server's error, a request to slow down, or a dropped connection."""
    if isinstance(error, TokMapError) or not isinstance(error, Exception):
        return False
    if status := status_of(error):
        return status in (408, 429) or (status >= 500 and status not in (501, 505))
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    return bool(kinds & _DROPPED) and not kinds & _LASTING


def retried(
    function: Function, *, transient: Callable[[BaseException], bool] = is_transient, first_contact: bool = False
) -> Function:
    """The function or coroutine function, called again after each transient error. The last error is raised as it is.

    Each call has its own count, so threads and tasks can share the result. A client whose errors `is_transient` cannot
    read brings its own `transient`. At `first_contact`, a host that cannot be reached is given up after two seconds,
    since its address is probably wrong.
    """
    import tenacity

    def stop(state: Any) -> bool:
        causes = _causes(state.outcome.exception())
        is_unreachable = any(isinstance(cause, ConnectionRefusedError | socket.gaierror) for cause in causes)
        retries = len(WAITS[:_UNREACHABLE_RETRIES] if first_contact and is_unreachable else WAITS)
        return bool(state.attempt_number > retries or state.seconds_since_start > _LONGEST)

    def wait(state: Any) -> float:
        backoff: float = WAITS[min(state.attempt_number, len(WAITS)) - 1]
        return max(backoff * random.SystemRandom().uniform(0.75, 1), _asked_wait(state.outcome.exception()))

    policy = tenacity.retry(retry=tenacity.retry_if_exception(transient), stop=stop, wait=wait, reraise=True)
    return cast(Function, policy(function))


@contextmanager
def remote_errors(url: str) -> Iterator[None]:
    """Report whatever a client raises as `NotFound` or `RemoteError`, about `url`."""
    try:
        yield
    except TokMapError:
        raise
    except Exception as error:  # each client has exceptions of its own
        raise explained(url, error) from None  # a traceback would show the client's message, query and all


def explained(url: str, error: Exception) -> TokMapError:
    if isinstance(error, TokMapError):
        return error
    status = status_of(error)
    said = redact(f"{type(error).__name__}: {error}").rstrip(".: ")
    cause = f"status {status} ({said})" if status else said
    if is_transient(error):
        remedy = "Retrying did not help. Check the address and the network, then run it again"
    elif status in (404, 410) or (status is None and isinstance(error, FileNotFoundError)):
        return NotFound(f"{redact(url)}: not found ({said}). Check the address.")
    elif status in (401, 403):
        remedy = "Check your credentials, and that a signed address has not expired"
    else:
        remedy = "Check the address, the credentials and the network, then run it again"
    return RemoteError(f"{redact(url)}: {cause}. {remedy}.")


def _asked_wait(error: BaseException) -> float:
    """The seconds in a Retry-After header, up to a minute."""
    for cause in _causes(error):
        headers = getattr(cause, "headers", None) or getattr(getattr(cause, "response", None), "headers", None)
        if headers and (seconds := str(headers.get("Retry-After"))).isdecimal():
            return min(int(seconds), 60)
    return 0


def _causes(error: BaseException) -> list[BaseException]:
    """Clients wrap what went wrong in errors of their own."""
    causes = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    return causes
