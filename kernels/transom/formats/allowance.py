"""What reading or writing one message may cost."""

from __future__ import annotations

from typing import TypeAlias

from transom.errors import BodyTooLargeError

Pieces: TypeAlias = list[bytes | memoryview]
"""A message as consecutive runs of bytes, so that tensor data need not be copied into it."""

DEFAULT_BODY_BYTES = 512 << 20
DEFAULT_LIST_BYTES = 16 << 20
MAX_FILES = 2048
"""Members of an npz, or parts of a multipart body."""
TEXT_GROWTH = 48
"""How many bytes of Python objects one byte of lists in text may become."""
_BYTES_PER_CONTAINER = 8
"""A list or map may be one byte long, but making it holds up every thread as eight numbers do."""
_BYTES_HINT = "send the data as bytes: msgpack's bin, base64 in JSON, or an npy file"


class Allowance:
    """The limits on one message. Readers and writers ask it before they allocate."""

    __slots__ = ("_containers", "_listed", "body_bytes", "list_bytes")

    def __init__(
        self, body_bytes: int = DEFAULT_BODY_BYTES, list_bytes: int = DEFAULT_LIST_BYTES
    ) -> None:
        self.body_bytes = body_bytes
        self.list_bytes = list_bytes
        self._listed = self._containers = 0

    @classmethod
    def unlimited(cls) -> Allowance:
        """For bytes that the caller trusts, such as its own files."""
        return cls(1 << 62, 1 << 62)

    def reserve(self, nbytes: int) -> None:
        """Hear that `nbytes` of memory are about to be used. A server may refuse by raising."""

    def expect_slow_work(self) -> None:
        """Hear that what follows may take long even if it is small. A server moves to a thread."""

    def check_size(self, nbytes: int, what: str) -> None:
        """Refuse something that is larger than a body may be."""
        if nbytes > self.body_bytes:
            raise BodyTooLargeError(
                f"{what} passes the limit of {self.body_bytes:,} bytes",
                "send the work in smaller pieces, or raise the server's max_body_bytes",
            )

    def count_lists(self, nbytes: int, growth: int, containers: int = 0) -> None:
        """Admit bytes that become Python objects, which take up to `growth` times the room."""
        self._listed += nbytes
        self._containers += containers
        if self._listed > self.list_bytes:
            raise BodyTooLargeError(
                f"the body holds more than {self.list_bytes:,} bytes of lists", _BYTES_HINT
            )
        if self._containers > (most := self.list_bytes // _BYTES_PER_CONTAINER):
            raise BodyTooLargeError(
                f"the body holds more than {most:,} lists and maps",
                f"give one flat list and a shape, or {_BYTES_HINT}",
            )
        self.reserve(nbytes * growth)
