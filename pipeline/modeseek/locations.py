"""Places on a disk or in object storage, as strings that mean the same on every worker."""

import os
from typing import Any
from urllib.parse import urlsplit

import fsspec

from modeseek.errors import SettingsError

Place = str | os.PathLike[str]
IMAGE_EXTENSIONS = (
    *(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".gtif", ".svs", ".png", ".jpg", ".jpeg", ".jpe", ".jfif"),
    *(".jp2", ".j2k", ".jpx", ".jpf", ".webp", ".bmp"),
)


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def locate(place: Place) -> str:
    """An absolute path, or an s3:// address."""
    text = os.fspath(place)
    scheme, separator, rest = text.partition("://")
    if not separator or "/" in scheme or scheme.lower() == "file":
        return os.path.abspath(os.path.expanduser(rest if separator and "/" not in scheme else text))
    if scheme.lower() != "s3":
        raise SettingsError(f"{scheme}:// addresses are not supported. Give a path, or an s3:// address.")
    if "@" in urlsplit(text).netloc or ":" in urlsplit(text).netloc or "x-amz-" in text.lower():
        raise SettingsError(  # the address is not repeated, since it holds the secret
            "An s3:// address must not hold credentials. Write s3://bucket/key, and set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or use an AWS profile."
        )
    return "s3://" + rest.rstrip("/")


def filesystem(location: str) -> Any:
    return _s3(location) if is_remote(location) else fsspec.filesystem("file")


def zarr_store(location: str) -> Any:
    """A read-only Zarr store of what lies under a location, whatever characters its name holds."""
    from zarr.storage import FsspecStore, LocalStore  # slow to import, and most inputs have no Zarr in them

    if not is_remote(location):
        return LocalStore(location, read_only=True)
    # Given the address as a URL, fsspec would read "::" in a key as a chain of protocols.
    return FsspecStore(_s3(location, asynchronous=True), read_only=True, path=location.removeprefix("s3://"))


def _s3(location: str, *, asynchronous: bool = False) -> Any:
    try:
        # Other processes write here too, so no listing is kept.
        return fsspec.filesystem("s3", asynchronous=asynchronous, use_listings_cache=False)
    except ImportError:
        raise SettingsError(f"{location}: s3:// needs the s3 extra. Run `pip install s3fs`.") from None


def printable(name: str) -> str:
    """A file name as valid Unicode: bytes that are not UTF-8 become %XX."""
    return "".join(f"%{ord(c) - 0xDC00:02X}" if 0xDC80 <= ord(c) <= 0xDCFF else c for c in name)
