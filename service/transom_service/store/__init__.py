"""Stored tensors and graphs: a bucket keeps bytes, entries give them form, a library loads them."""

from __future__ import annotations

import os
import re
from pathlib import Path

import platformdirs

from transom.errors import StoreUnavailableError
from transom_service.settings import TEMPORARY_STORE, Settings
from transom_service.store.bucket import Bucket
from transom_service.store.directory import BoundedBucket, DirectoryBucket


def open_bucket(settings: Settings, temporary: Path) -> Bucket:
    """The bucket that `--store` names, or else the user's default one."""
    location = settings.store or ""
    if location == TEMPORARY_STORE:
        return BoundedBucket(temporary, settings.max_store_bytes)
    if directory := _directory(location):
        if location:
            return DirectoryBucket(directory)
        try:
            return BoundedBucket(directory, settings.max_store_bytes)
        except StoreUnavailableError as error:
            error.hint = f"name a directory with --store, or pass --store {TEMPORARY_STORE}"
            raise error.within(str(directory)) from None
    try:
        from transom_service.store.s3 import S3Bucket
    except ImportError as error:
        raise StoreUnavailableError(
            f"object storage needs the s3 extra: {error}", "install it with pip install '.[s3]'"
        ) from None
    return S3Bucket(location)


def describe_store(settings: Settings) -> str:
    """For the log, before it is opened. A URL loses whatever could be a credential."""
    location = settings.store or ""
    if location == TEMPORARY_STORE:
        return "temporary, so uploads are lost at exit"
    if directory := _directory(location):
        return f"{directory.absolute()}{'' if os.path.exists(directory) else ' (new)'}"
    return re.sub(r"(?<=://).*@|\?.*", "", location)


def _directory(location: str) -> Path | None:
    if not location:
        return platformdirs.user_data_path("transom")
    path = location.removeprefix("file://")
    return None if "://" in path else Path(path).expanduser()
