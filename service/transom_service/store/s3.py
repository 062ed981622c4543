"""A bucket in S3-compatible object storage, through obstore (the `s3` extra)."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from transom.core import mapped
from transom.errors import InvalidParamsError, StoreFullError, StoreUnavailableError
from transom.formats.allowance import Pieces
from transom_service.store.bucket import Bucket, Item, Result

TRUST_SECONDS = 1.0
"""How long an entry counts as present without asking: a round trip costs more than most jobs."""
SILENCE_SECONDS = 20.0
"""How long the storage may take to answer, or to send the next bytes."""

_LARGEST_SINGLE_PART = 64 << 20
"""One part has to be joined in memory, but a crash strands the parts of several."""
_LARGEST_QUICK_WRITE = 64 << 10
_SLOWEST_BYTES_PER_SECOND = 4 << 10
_OVERLAPPING_REQUESTS = 16
_NO_ROOM = re.compile(r"507 Insufficient Storage|QuotaExceeded|StorageFull")
_logger = logging.getLogger(__name__)


class S3Bucket(Bucket):
    """`s3://BUCKET/PREFIX`, or `http(s)://HOST/BUCKET/PREFIX` to name the endpoint too.

    Credentials and the region come from the usual AWS_* variables.
    """

    patience = 0.25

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

        def connect(**options: Any) -> S3Store:
            client_options: Any = {
                "allow_http": (endpoint or "").startswith("http://"),
                "connect_timeout": timedelta(seconds=2),
                "timeout": timedelta(days=1),  # a transfer is ended by silence, not by its length
                **options,
            }
            return S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                config=config,
                client_options=client_options,
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            )

        with _store_errors():
            self._store = connect(read_timeout=timedelta(seconds=SILENCE_SECONDS))
            self._uploader = connect()  # that timeout also runs while a body is being sent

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
            if sum(map(len, pieces)) <= _LARGEST_QUICK_WRITE:
                self._store.put(key, b"".join(pieces), use_multipart=False)
            else:
                asyncio.run(self._upload(key, pieces))

    def delete(self, key: str) -> None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            self._store.delete(key)

    def list(self, folder: str) -> dict[str, str]:
        with _store_errors():
            return {
                entry["path"].rpartition("/")[2]: f"{entry['e_tag']}:{entry['last_modified']}"
                for entry in self._store.list(folder).collect()
            }

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        with _store_errors():
            for entries in self._store.list(folder, offset=f"{folder}/{after}" if after else None):
                yield from (entry["path"].rpartition("/")[2] for entry in entries)

    def mark(self, keys: Sequence[str]) -> None:
        self.map(lambda key: self.write(key, []), keys)

    def unmark(self, keys: Sequence[str]) -> None:
        self.map(self.delete, keys)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Sequence[Result]:
        if len(items) < 2:
            return super().map(work, items)
        with ThreadPoolExecutor(_OVERLAPPING_REQUESTS, "transom-s3") as threads:
            return [*threads.map(work, items)]

    def still_has(self, key: str, seen_at: float) -> bool:
        return time.monotonic() - seen_at < TRUST_SECONDS

    async def _upload(self, key: str, pieces: Pieces) -> None:
        """obstore tells nothing of its progress, so it goes on while the storage still answers."""
        nbytes = sum(map(len, pieces))
        if nbytes <= _LARGEST_SINGLE_PART:
            put = self._uploader.put_async(key, b"".join(pieces), use_multipart=False)
        else:
            chunks, size = map(bytes, mapped.slices(pieces)), mapped.CHUNK_BYTES
            put = self._uploader.put_async(key, chunks, chunk_size=size, max_concurrency=4)
        sending = asyncio.ensure_future(put)
        try:
            async with asyncio.timeout(SILENCE_SECONDS + nbytes / _SLOWEST_BYTES_PER_SECOND):
                while not (await asyncio.wait([sending], timeout=SILENCE_SECONDS / 2))[0]:
                    with contextlib.suppress(FileNotFoundError):
                        await self._store.head_async(key)
        except (BaseError, OSError):
            if sending.cancel():  # unless it has ended meanwhile
                raise
        sending.result()


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        # The cause names the endpoint and the bucket, which are the operator's to know.
        cause = str(error).partition("\n\nDebug source")[0] or "an upload was too slow"
        _logger.error("object storage failed: %s", cause)
        if _NO_ROOM.search(str(error)):
            raise StoreFullError(
                "the object storage has no room", "delete tensors or graphs, or raise its quota"
            ) from error
        raise StoreUnavailableError(
            "the object storage cannot be reached, or refused the request",
            "the server's log has the cause; check the endpoint, bucket and credentials",
        ) from error
