"""Every error that transom raises: one class per stable code, convertible to RFC 9457."""

from __future__ import annotations

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

_CLASS_BY_CODE: dict[str, type[Error]] = {}


class Error(Exception):
    """The base of transom's errors: `detail` names the cause and `hint` the way out."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500
    title: ClassVar[str] = "Internal error"

    def __init__(self, detail: str, hint: str | None = None, **extensions: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.hint = hint
        self.extensions = extensions

    def __init_subclass__(cls, *, code: str | None = None, status: int = 500) -> None:
        if code is not None:
            cls.code, cls.status, cls.title = code, status, code.replace("_", " ").capitalize()
            _CLASS_BY_CODE[code] = cls

    def __str__(self) -> str:
        return f"{self.detail} ({self.hint})" if self.hint else self.detail

    def within(self, place: str) -> Error:
        """The same error, saying which input, node or file it concerns."""
        return type(self)(f"{place}: {self.detail}", self.hint, **self.extensions)

    def within_node(self, label: str) -> Error:
        """As `within`, without the ways out that set a param: a graph's caller has none to set."""
        error, ways = self.within(label), (self.hint or "").split(", or ")
        if len(kept := [way for way in ways if not re.search(r"\w=\w", way)]) < len(ways):
            error.hint = ", or ".join(kept) or f"change the inputs; or in the graph, {self.hint}"
        return error

    def to_problem(self) -> dict[str, Any]:
        """The error as an `application/problem+json` object."""
        hint = {"hint": self.hint} if self.hint else {}
        head = {"status": self.status, "title": self.title, "code": self.code}
        return {**head, "detail": self.detail, **hint, **self.extensions}

    @staticmethod
    def from_problem(problem: Mapping[str, Any]) -> Error:
        """The exception that a problem object stands for."""
        standard = ("status", "title", "code", "detail", "hint")
        error = _CLASS_BY_CODE.get(problem.get("code", ""), Error)(
            str(problem.get("detail", "")), problem.get("hint")
        )
        error.extensions = {key: value for key, value in problem.items() if key not in standard}
        return error


class MalformedBodyError(Error, code="malformed_body", status=400):
    """The body is not valid in its format."""


class UnauthorizedError(Error, code="unauthorized", status=401):
    """The bearer key is missing or wrong."""


class ForbiddenError(Error, code="forbidden", status=403):
    """The request comes from another site's web page, or names a host that is not ours."""


class UnknownKernelError(Error, code="unknown_kernel", status=404):
    """No kernel has this name."""


class UnknownGraphError(Error, code="unknown_graph", status=404):
    """No graph has this id or name."""


class UnknownRefError(Error, code="unknown_ref", status=404):
    """The store lacks the tensors listed under `missing`."""


class NotFoundError(Error, code="not_found", status=404):
    """No route has this path."""


class MethodNotAllowedError(Error, code="method_not_allowed", status=405):
    """The route does not take this method."""


class NotAcceptableError(Error, code="not_acceptable", status=406):
    """The reply cannot be written in any accepted format."""


class BodyTimeoutError(Error, code="body_timeout", status=408):
    """The request stopped arriving."""


class InUseError(Error, code="in_use", status=409):
    """A graph or a name uses what was to be deleted or changed."""


class BodyTooLargeError(Error, code="body_too_large", status=413):
    """The body passes its limit."""


class OutputTooLargeError(Error, code="output_too_large", status=413):
    """The outputs or intermediates would pass their limit."""


class WorkTooLargeError(Error, code="work_too_large", status=413):
    """The job needs more operations than the limit."""


class UnsupportedEncodingError(Error, code="unsupported_encoding", status=415):
    """The body's Content-Encoding or Content-Type is not supported."""


class InvalidTensorError(Error, code="invalid_tensor", status=422):
    """A tensor's fields or data are inconsistent."""


class InvalidParamsError(Error, code="invalid_params", status=422):
    """A param, option or input is missing or out of range."""


class UnknownFieldError(Error, code="unknown_field", status=422):
    """A name is not one that the request takes."""


class UnsupportedTypesError(Error, code="unsupported_types", status=422):
    """The kernel does not take this combination of types."""


class IncompatibleShapesError(Error, code="incompatible_shapes", status=422):
    """The shapes do not fit together."""


class OutOfRangeError(Error, code="out_of_range", status=422):
    """The data holds a value for which the kernel has no true result."""


class UnsupportedBackendError(Error, code="unsupported_backend", status=422):
    """The named backend or device is absent, or cannot run this job."""


class InvalidGraphError(Error, code="invalid_graph", status=422):
    """The graph is inconsistent."""


class UnsupportedModelError(Error, code="unsupported_model", status=422):
    """The ONNX model uses something that cannot be imported."""


class DamagedEntryError(Error, code="damaged_entry", status=500):
    """A stored entry does not match its id."""


class OverloadedError(Error, code="overloaded", status=503):
    """The queue or the byte budget is full; try again."""


class DrainingError(Error, code="draining", status=503):
    """The server is shutting down; try another."""


class DeviceFailedError(Error, code="device_failed", status=503):
    """A device failed and no other could take the job."""


class StoreUnavailableError(Error, code="store_unavailable", status=503):
    """The store cannot be reached."""


class DeadlineExceededError(Error, code="deadline_exceeded", status=504):
    """The job passed its deadline or was cancelled."""


class StoreFullError(Error, code="store_full", status=507):
    """The store has no room."""


_MOST_CHOICES = 100
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxlist = _SHORT.maxtuple = 10
_SHORT.maxlevel = 3


def quote(value: object) -> str:
    """A caller's value for a message: escaped, and short however large it is."""
    try:
        return _SHORT.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge number"


def suggest(name: object, known: Iterable[str]) -> str:
    """A hint naming what a misspelt `name` probably meant, or else the choices."""
    by_folded = {choice.lower(): choice for choice in known}
    typed = name[:80] if isinstance(name, str) else quote(name)
    near = difflib.get_close_matches(typed.lower(), by_folded, n=3)
    words = set(re.findall(r"[^\W_]+", typed.lower()))
    sharing = (each for each in by_folded if len(each) > 3 and words & set(each.split("_")))
    if near := near or list(sharing)[:3]:  # gaussian_blur is not close to blur
        return "did you mean " + " or ".join(quote(by_folded[match]) for match in near) + "?"
    if not by_folded:
        return "none is taken here"
    listed, more = sorted(by_folded.values())[:_MOST_CHOICES], len(by_folded) - _MOST_CHOICES
    return "choose from " + ", ".join(listed) + f" and {more} more" * (more > 0)
