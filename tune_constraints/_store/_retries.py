"""Waiting for storage that has a hiccup, and not for storage that refuses."""

import errno
import logging
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tenacity import RetryCallState

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

PATIENCE_SECONDS = 300
"""For how long one operation is tried. pyarrow itself gives up on S3 after 6 seconds."""

_LONGEST_PAUSE_SECONDS = 10
_GCS_ATTEMPT_SECONDS = 15

# pyarrow raises a plain `OSError` for all of these, so only the text tells them apart.
_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|NETWORK_CONNECTION|UNKNOWN \(HTTP status (408|429|5\d\d)\))"
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED)"
)
_NO_ANSWER = re.compile(r"AWS Error NETWORK_CONNECTION|CURL error")
# What NFS and Lustre report while their server restarts.
_MOUNT_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ESHUTDOWN, errno.EHOSTDOWN)


def with_bounded_wait(uri: str) -> str:
    """The URI with a limit on pyarrow's own retries, which on GCS last 15 minutes."""
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds=" in uri:
        return uri
    separator = "&" if "?" in uri else "?"
    return f"{uri}{separator}retry_limit_seconds={_GCS_ATTEMPT_SECONDS}"


def patiently(operation: Callable[[], Result], location: str, has_worked: bool) -> Result:
    """Call `operation` until it succeeds, or raise its last error.

    Args:
        has_worked: Whether `location` has ever answered. If not, silence means a wrong address.
    """
    import tenacity

    def may_pass(error: BaseException) -> bool:
        if not isinstance(error, OSError):
            return False
        if _NO_ANSWER.search(str(error)):
            return has_worked
        return error.errno in _MOUNT_ERRORS or bool(_BUSY.search(str(error)))

    def warn_once(state: "RetryCallState") -> None:
        if state.attempt_number == 1 and state.outcome:
            message = "%s is failing, and will be tried for %.0f minutes: %s"
            logger.warning(message, location, PATIENCE_SECONDS / 60, state.outcome.exception())

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        wait=tenacity.wait_random_exponential(max=_LONGEST_PAUSE_SECONDS),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        before_sleep=warn_once,
        reraise=True,
    )
    return retrying(operation)
