"""Places on a disk or in object storage, as strings that mean the same on every worker.

A location is absolute, and has forward slashes on every system: /data/a.tif, C:/data/a.tif,
//server/share/a.tif or s3://bucket/a.tif, and likewise gs:// and az://.
Only a root, such as / or C:/, ends in a slash. `locate` makes locations of what users and the operating system
give, and all other code relies on this form.
"""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import fsspec

from modeseek.core.errors import SettingsError

Place = str | os.PathLike[str]
IMAGE_EXTENSIONS = (
    *(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".gtif", ".svs", ".qptiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif"),
    *(".jp2", ".j2k", ".jpx", ".jpf", ".webp", ".bmp", ".gif", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"),
    *(".vrt", ".bsq", ".bil", ".bip", ".nc", ".nc4", ".czi", ".nd2", ".lif"),
    *(".lsm", ".stk", ".ndpi", ".scn", ".bif", ".nii", ".nii.gz", ".dcm", ".dicom", ".ima"),
)
# The package that gives fsspec each kind of object storage.
_CLOUD_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}
_CLOUD_ROOTS = tuple(f"{scheme}://" for scheme in _CLOUD_PACKAGES)
_OTHER_SCHEME_NAMES = {"gcs": "gs", "abfs": "az"}
_ADDRESS = re.compile(r"([^/\\]{2,})://(.*)", re.DOTALL)  # a scheme of one letter would be a drive
_FILE_URL = re.compile(r"file:(?://localhost)?(/.*)", re.DOTALL | re.IGNORECASE)
_ROOT = re.compile("|".join([*_CLOUD_ROOTS, "[A-Z]:/", "//?"]))
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")
# What one request fetches beyond the bytes that were asked for. The clients' own 50 MB would make a header costly.
_READ_AHEAD = 2**17


def is_remote(location: str) -> bool:
    return location.startswith(_CLOUD_ROOTS)


def is_address(text: str) -> bool:
    """Whether the text is a URL, of any scheme."""
    return bool(_ADDRESS.match(text) or _FILE_URL.match(text))


def is_web_link(text: str) -> bool:
    """Whether the text is a URL that `locate` does not take."""
    address = _ADDRESS.match(text)
    return bool(address) and _scheme_of(text) not in ("file", *_CLOUD_PACKAGES)


def _scheme_of(address: str) -> str:
    scheme = address.partition(":")[0].lower()
    return _OTHER_SCHEME_NAMES.get(scheme, scheme)


def locate(place: Place) -> str:
    """The location of a path, a file: URL, or an address in object storage."""
    text = os.fspath(place)
    if url := _FILE_URL.match(text):
        # On Windows, a name straight after file:// is that of a server.
        return _locate_path(url2pathname(url[1] if _on_windows() else url[1].removeprefix("//")))
    address = _ADDRESS.match(text)
    if address is None:
        return _locate_path(text)
    scheme = _scheme_of(text)
    if scheme not in _CLOUD_PACKAGES:
        raise SettingsError(f"{scheme}:// addresses are not supported. Give a path, or s3://, gs:// or az://.")
    host = urlsplit(text).netloc
    if "@" in host or ":" in host or re.search(r"x-amz-|x-goog-|[?&]sig=", text, re.IGNORECASE):
        raise SettingsError(  # the address is not repeated, since it holds the secret
            f"An address must not hold credentials. Write {scheme}://bucket/key, and give them in the environment, "
            "such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or in a profile."
        )
    return f"{scheme}://{address[2].rstrip('/')}"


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
    """The root (/, //, C:/, or such as s3://) and the path below it. A server or a bucket counts as a folder."""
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
    return _cloud(location) if is_remote(location) else fsspec.filesystem("file")


def listed_location(folder: str, name: str) -> str:
    """The location of a name in fsspec's listing of a folder. In object storage, those lack their scheme."""
    return split_root(folder)[0] + name.rstrip("/") if is_remote(folder) else name


def is_folder(location: str) -> bool:
    """An object is asked for first, since that needs no permission to list its bucket."""
    if not is_remote(location):
        return os.path.isdir(location)
    fs = filesystem(location)
    return not fs.isfile(location) and bool(fs.isdir(location))


def open_file(location: str) -> IO[bytes]:
    """Open a file to read parts of it."""
    if is_remote(location):
        return filesystem(location).open(location, block_size=_READ_AHEAD, cache_type="readahead")
    return open(location, "rb")


def existing_files(locations: Sequence[str]) -> list[str]:
    """Pick out those that exist, among files of one folder with like names. In object storage that is one request."""
    first = locations[0]
    if not is_remote(first):
        # Most do not exist, and `access` says so without the cost of an exception.
        return [location for location in locations if os.access(location, os.F_OK) and os.path.isfile(location)]
    fs = filesystem(first)
    prefix = os.path.commonprefix([posixpath.basename(location) for location in locations])
    with suppress(OSError):  # listing may be forbidden
        listed = {listed_location(first, name) for name in fs.find(parent(first), prefix=prefix)}
        return [location for location in locations if location in listed]
    return list(filter(fs.isfile, locations))


def zarr_store(location: str) -> Any:
    """A read-only Zarr store of what lies under a location, whatever characters its name holds."""
    from zarr.storage import FsspecStore, LocalStore  # slow to import, and most inputs have no Zarr in them

    if not is_remote(location):
        return LocalStore(location, read_only=True)
    # Given the address as a URL, fsspec would read "::" in a key as a chain of protocols.
    return FsspecStore(_cloud(location, asynchronous=True), read_only=True, path=split_root(location)[1])


def _cloud(location: str, *, asynchronous: bool = False) -> Any:
    scheme = _scheme_of(location)
    is_unsigned = scheme == "s3" and os.environ.get("AWS_NO_SIGN_REQUEST", "").lower() in ("yes", "true", "on", "1")
    options = {"anon": True} if is_unsigned else {}
    try:
        # Other processes write here too, so no listing is kept.
        return fsspec.filesystem(scheme, asynchronous=asynchronous, use_listings_cache=False, **options)
    except ImportError:
        package = _CLOUD_PACKAGES[scheme]
        raise SettingsError(f"{location}: {scheme}:// needs the {scheme} extra. Run `pip install {package}`.") from None


def printable(name: str) -> str:
    """A file name as valid Unicode: bytes that are not UTF-8 become %XX."""
    return _UNDECODED_BYTE.sub(lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", name)
