"""A bucket in S3-compatible object storage, through obstore (the `s3` extra)."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from collections.abc import Hashable, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from transom.core import mapped
from transom.errors import InvalidParamsError, StoreFullError, StoreUnavailableError
from transom.formats.allowance import Pieces
from transom_service.store.bucket import Bucket

TRUST_SECONDS = 1.0
"""How long an entry counts as present without asking: a round trip costs more than most jobs."""

_LARGEST_SINGLE_PART = 64 << 20
"""One part has to be joined in memory, but a crash strands the parts of several."""
_NO_ROOM = re.compile(r"507 Insufficient Storage|QuotaExceeded|StorageFull")
_logger = logging.getLogger(__name__)


class S3Bucket(Bucket):
    """`s3://BUCKET/PREFIX`, or `http(s)://HOST/BUCKET/PREFIX` to name the endpoint too.

    Credentials and the region come from the usual AWS_* variables.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("s3", "http", "https") or "@" in parts.netloc or parts.query:
            raise InvalidParamsError(
                "a store's URL is s3://BUCKET/PREFIX or https://HOST/BUCKET/PREFIX",
                "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )
        config: Any = {"disable_bulk_delete": True}  # not every compatible server has it
        if parts.scheme == "s3":
            bucket, prefix = parts.netloc, parts.path
            endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        else:
            bucket, _, prefix = parts.path.lstrip("/").partition("/")
            endpoint = f"{parts.scheme}://{parts.netloc}"
            # obstore would let the environment redirect it, and prefers this key to `endpoint`.
            config |= {"aws_endpoint_url_s3": endpoint, "virtual_hosted_style_request": False}
        if not bucket:
            raise InvalidParamsError("the store's URL names no bucket", "add it to the URL")
        with _store_errors():
            self._store = S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                config=config,
                client_options={
                    "allow_http": (endpoint or "").startswith("http://"),
                    "connect_timeout": timedelta(seconds=2),
                    "read_timeout": timedelta(seconds=20),
                    "timeout": timedelta(minutes=5),
                },
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            )

    def size(self, key: str) -> int | None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            return self._store.head(key)["size"]
        return None

    def read(
        self, key: str, limit: int | None = None, spool: mapped.Spool | None = None
    ) -> memoryview | None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            found = self._store.get(key)
            if limit is None:
                if spool is not None and spool.takes(size := found.meta["size"]):
                    return spool.keep(map(memoryview, found.stream()), size)
                return memoryview(found.bytes())
            # Not a range, which some compatible servers answer in ways that obstore refuses.
            return memoryview(next(iter(found.stream(min_chunk_size=limit)), b""))[:limit]
        return None

    def write(self, key: str, pieces: Pieces) -> None:
        with _store_errors():
            if sum(map(len, pieces)) <= _LARGEST_SINGLE_PART:
                self._store.put(key, b"".join(pieces), use_multipart=False)
            else:
                chunks = map(bytes, mapped.slices(pieces))
                self._store.put(key, chunks, chunk_size=mapped.CHUNK_BYTES, max_concurrency=4)

    def delete(self, key: str) -> None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            self._store.delete(key)

    def list(self, folder: str) -> dict[str, Hashable]:
        with _store_errors():
            return {
                entry["path"].rpartition("/")[2]: (entry["e_tag"], entry["last_modified"])
                for entry in self._store.list(folder).collect()
            }

    def still_has(self, key: str, seen_at: float) -> bool:
        return time.monotonic() - seen_at < TRUST_SECONDS


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        # The cause names the endpoint and the bucket, which are the operator's to know.
        _logger.error("object storage failed: %s", str(error).partition("\n\nDebug source")[0])
        if _NO_ROOM.search(str(error)):
            raise StoreFullError(
                "the object storage has no room", "delete tensors or graphs, or raise its quota"
            ) from error
        raise StoreUnavailableError(
            "the object storage cannot be reached, or refused the request",
            "the server's log has the cause; check the endpoint, bucket and credentials",
        ) from error
