"""Stored tensors and graphs: a bucket keeps bytes, entries give them form, a library loads them."""

from __future__ import annotations

from pathlib import Path

from transom.errors import StoreUnavailableError
from transom_service.store.bucket import Bucket
from transom_service.store.directory import DirectoryBucket


def open_bucket(location: str) -> Bucket:
    """The bucket that `--store` names: a directory, or a URL of object storage."""
    if "://" not in location.removeprefix("file://"):
        return DirectoryBucket(Path(location.removeprefix("file://")).expanduser())
    try:
        from transom_service.store.s3 import S3Bucket
    except ImportError as error:
        raise StoreUnavailableError(
            f"object storage needs the s3 extra: {error}", "install it with pip install '.[s3]'"
        ) from None
    return S3Bucket(location)
