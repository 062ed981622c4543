"""Stored tensors and graphs: a bucket keeps bytes, entries give them form, a library loads them."""

from __future__ import annotations

from pathlib import Path

import platformdirs

from transom.errors import StoreUnavailableError
from transom_service.settings import TEMPORARY_STORE, Settings
from transom_service.store.bucket import Bucket
from transom_service.store.directory import BoundedBucket, DirectoryBucket


def open_bucket(settings: Settings, temporary: Path) -> Bucket:
    """The bucket that `--store` names, or else the user's default one."""
    location = settings.store
    if location == TEMPORARY_STORE:
        return BoundedBucket(temporary, settings.max_store_bytes)
    if not location:
        default = platformdirs.user_data_path("transom")
        try:
            return BoundedBucket(default, settings.max_store_bytes)
        except StoreUnavailableError as error:
            error.hint = f"name a directory with --store, or pass --store {TEMPORARY_STORE}"
            raise error.within(str(default)) from None
    if "://" not in location.removeprefix("file://"):
        return DirectoryBucket(Path(location.removeprefix("file://")).expanduser())
    try:
        from transom_service.store.s3 import S3Bucket
    except ImportError as error:
        raise StoreUnavailableError(
            f"object storage needs the s3 extra: {error}", "install it with pip install '.[s3]'"
        ) from None
    return S3Bucket(location)
