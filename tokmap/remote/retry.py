"""The one policy for remote requests: which faults pass, how long to wait for that, and how the rest are reported."""

import inspect
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar, cast

from tokmap.arguments import redact
from tokmap.errors import TokMapError

Function = TypeVar("Function", bound=Callable[..., Any])

WAITS: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # seconds before each retry, less up to a quarter
REGION_HEADER = "x-amz-bucket-region"
_LONGEST = 180  # seconds for all attempts, since a client may make several for each of ours
_UNREACHABLE_RETRIES, _UNREACHABLE_SECONDS = 3, 15

# By name, so that no client has to be imported: those of http, aiohttp, botocore, httpx, requests, urllib3, Azure.
_DROPPED = {
    "ConnectionError", "TimeoutError", "gaierror", "IncompleteRead", "SSLEOFError",
    "ClientConnectionError", "ClientPayloadError",
    "HTTPClientError", "IncompleteReadError", "ResponseParserError",
    "NetworkError", "RemoteProtocolError", "TimeoutException", "ProxyError",
    "ChunkedEncodingError", "Timeout", "ProtocolError",
    "ServiceRequestError", "ServiceResponseError",
}  # fmt: skip
_UNREACHABLE = {
    "ConnectionRefusedError", "gaierror", "ClientConnectorError", "ConnectionTimeoutError",
    "ConnectError", "ConnectTimeout", "ConnectTimeoutError", "NewConnectionError", "ProxyError",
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
            if "HttpProcessingError" not in _kinds(cause):  # aiohttp gives a cut reply the code 400
                status = status or getattr(cause, "code", None)  # Google's clients
        if str(status).isdecimal() and 300 <= int(str(status)) < 600:
            return int(str(status))
    return None


def region_of(error: BaseException) -> str:
    """The region that S3 says a bucket is in, or "" if the error does not come from such an answer."""
    return _header(error, REGION_HEADER)


def is_transient(error: BaseException) -> bool:
    """Whether an error may pass: a server's error, a request to slow down, or a dropped connection."""
    if isinstance(error, TokMapError) or not isinstance(error, Exception):
        return False
    if status := status_of(error):
        return status in (408, 429) or (status >= 500 and status not in (501, 505))
    kinds = _kinds(error)
    return bool(kinds & _DROPPED) and not kinds & _LASTING


def is_unreachable(error: BaseException) -> bool:
    """Whether no connection came about at all."""
    return bool(_kinds(error) & _UNREACHABLE)


def retried(
    function: Function,
    *,
    transient: Callable[[BaseException], bool] = is_transient,
    first_contact: bool = False,
    after: Exception | None = None,
) -> Function:
    """The function or coroutine function, called again after each transient error. The last error is raised as it is.

    Each call has its own count, so threads and tasks can share the result. A client whose errors `is_transient` cannot
    read brings its own `transient`. At `first_contact`, a host that cannot be reached is given up within seconds,
    since its address is probably wrong. If the caller has made the first attempt itself, `after` is how that failed.
    """
    import tenacity

    def stop(state: Any) -> bool:
        retries, seconds = len(WAITS), _LONGEST
        if first_contact and is_unreachable(state.outcome.exception()):
            retries, seconds = min(retries, _UNREACHABLE_RETRIES), _UNREACHABLE_SECONDS
        return bool(state.attempt_number > retries or state.seconds_since_start > seconds)

    def wait(state: Any) -> float:
        backoff: float = WAITS[min(state.attempt_number, len(WAITS)) - 1]
        return max(backoff * random.SystemRandom().uniform(0.75, 1), _asked_wait(state.outcome.exception()))

    policy = tenacity.retry(retry=tenacity.retry_if_exception(transient), stop=stop, wait=wait, reraise=True)
    return cast(Function, policy(function if after is None else _failing_first(function, [after])))


def _failing_first(function: Callable[..., Any], errors: list[Exception]) -> Callable[..., Any]:
    """The function, made to raise these errors first. The policy then waits as if it had met them itself."""

    def call(*arguments: Any) -> Any:
        if errors:
            raise errors.pop()
        return function(*arguments)

    async def call_and_wait(*arguments: Any) -> Any:
        return await call(*arguments)

    return call_and_wait if inspect.iscoroutinefunction(function) else call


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
    """A client's error as one of tokmap's, with the address, the cause and a remedy."""
    if isinstance(error, TokMapError):
        return error
    status = status_of(error)
    if is_transient(error):
        remedy = "Retrying did not help. Check the address and the network, then run it again"
    elif status == 407 or "ClientHttpProxyError" in _kinds(error):
        remedy = "The proxy refused. Check HTTP_PROXY and HTTPS_PROXY, with any user and password, and NO_PROXY"
    elif status in (404, 410) or (status is None and isinstance(error, FileNotFoundError)):
        return NotFound(f"{redact(url)}: not found ({cause_of(error)}). Check the address.")
    elif status in (401, 403):
        remedy = "Check your credentials, and that a signed address has not expired"
    elif region := region_of(error):
        remedy = f"The bucket is in the region {region}. Use that region's address"
    else:
        remedy = "Check the address, the credentials and the network, then run it again"
    return RemoteError(f"{redact(url)}: {cause_of(error)}. {remedy}.")


def cause_of(error: Exception) -> str:
    """What a client's error says, for a message: with its status, and without credentials."""
    said = " ".join(redact(f"{type(error).__name__}: {error}").split()).rstrip(".: ")
    return f"status {status} ({said})" if (status := status_of(error)) else said


def _asked_wait(error: BaseException) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date, up to a minute."""
    asked = _header(error, "retry-after")
    with suppress(ValueError, OverflowError):
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(asked)) else float(asked)
        return min(seconds, 60) if seconds > 0 else 0
    return 0


def _header(error: BaseException, name: str) -> str:
    """A header of the answer behind an error, or "". Its name is in lower case."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(cause, "headers", None) or getattr(response, "headers", None)
        for key, value in (headers or {}).items():
            if key.lower() == name:
                return str(value)
    return ""


def _kinds(error: BaseException) -> set[str]:
    """The names of all the classes of an error and of its causes."""
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _causes(error: BaseException) -> list[BaseException]:
    """An error and the chain of its causes, since clients wrap what went wrong in errors of their own."""
    causes = [error]
    while (cause := causes[-1].__cause__) is not None and cause not in causes:
        causes.append(cause)
    return causes
