"""Places on a disk or in object storage, as strings that mean the same on every worker.

A location is absolute, and has forward slashes on every system: /data/a.tif, C:/data/a.tif,
//server/share/a.tif or s3://bucket/a.tif. Only a root, such as / or C:/, ends in a slash. `locate` makes
locations of what users and the operating system give, and all other code relies on this form.
"""

import os
import posixpath
import re
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import fsspec

from modeseek.core.errors import SettingsError

Place = str | os.PathLike[str]
IMAGE_EXTENSIONS = (
    *(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".gtif", ".svs", ".png", ".jpg", ".jpeg", ".jpe", ".jfif"),
    *(".jp2", ".j2k", ".jpx", ".jpf", ".webp", ".bmp"),
)
_ADDRESS = re.compile(r"([^/\\]{2,})://(.*)", re.DOTALL)  # a scheme of one letter would be a drive
_ROOT = re.compile(r"s3://|[A-Z]:/|//?")


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def is_address(text: str) -> bool:
    """Whether the text is a URL, of any scheme."""
    return _ADDRESS.match(text) is not None


def locate(place: Place) -> str:
    """The location of a path, a file:// URL or an s3:// address."""
    text = os.fspath(place)
    address = _ADDRESS.match(text)
    if address is None:
        return _locate_path(text)
    scheme, rest = address.groups()
    if scheme.lower() == "file":
        # On Windows, a name straight after file:// is that of a server.
        return _locate_path(url2pathname(f"//{rest}" if _on_windows() else rest))
    if scheme.lower() != "s3":
        raise SettingsError(f"{scheme}:// addresses are not supported. Give a path, or an s3:// address.")
    if "@" in urlsplit(text).netloc or ":" in urlsplit(text).netloc or "x-amz-" in text.lower():
        raise SettingsError(  # the address is not repeated, since it holds the secret
            "An s3:// address must not hold credentials. Write s3://bucket/key, and set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or use an AWS profile."
        )
    return "s3://" + rest.rstrip("/")


def _locate_path(path: str) -> str:
    absolute = os.path.abspath(os.path.expanduser(path))
    if not _on_windows():
        return absolute  # here a backslash is part of a name
    slashed = absolute.replace("\\", "/")
    # Windows has a second spelling of every path, for long ones.
    plain = slashed.replace("//?/UNC/", "//").removeprefix("//?/")
    if plain.startswith("//"):
        return plain.rstrip("/")
    return plain[0].upper() + plain[1:]  # programs differ in the case that they give a drive letter


def _on_windows() -> bool:
    return os.name == "nt"


def locate_from(folder: str, path: str) -> str:
    """The location of a path that, unless it is absolute, starts at the location `folder`."""
    if is_address(path):
        return locate(path)
    expanded = os.path.expanduser(path)
    if is_remote(folder) and not os.path.isabs(expanded):
        return locate(child(folder, expanded))
    return locate(os.path.join(folder, expanded))


def split_root(location: str) -> tuple[str, str]:
    """The root (/, //, C:/ or s3://) and the path below it. A server or a bucket counts as a folder."""
    root = _ROOT.match(location)
    assert root is not None, f"{location} did not come from locate"
    return root[0], location[root.end() :]


def parent(location: str) -> str:
    """The folder that holds a location. A root is its own parent."""
    root, path = split_root(location)
    return root + posixpath.dirname(path)


def child(folder: str, name: str) -> str:
    return posixpath.join(folder, name)


def as_file_name(name: str) -> str:
    """A name that this system can give a file: on Windows, the characters that it forbids become %XX."""
    if not _on_windows():
        return name
    return re.sub(r'[<>:"|?*\x00-\x1f]', lambda forbidden: f"%{ord(forbidden[0]):02X}", name)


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
