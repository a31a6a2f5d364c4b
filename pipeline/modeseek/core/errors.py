"""Errors that a user can put right. The command line prints them without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec


class ModeseekError(Exception):
    """Base of every error whose message names a cause and a remedy.

    Examples
    --------
    >>> import modeseek
    >>> try:
    ...     modeseek.open("nowhere.zarr")
    ... except modeseek.ModeseekError as error:
    ...     print(type(error).__name__)
    StoreError
    """


class SettingsError(ModeseekError, ValueError):
    """A setting or an argument is wrong. It is also a ValueError.

    Examples
    --------
    >>> import modeseek
    >>> modeseek.Config(refine={"edge_window": 4})
    Traceback (most recent call last):
    modeseek.core.errors.SettingsError: refine: edge_window must be odd, not 4
    """


class InputError(ModeseekError, ValueError):
    """An image, a list of images or a folder cannot be used. It is also a ValueError."""


class StoreError(ModeseekError):
    """A store cannot be read or written, or does not fit this run."""


class ClusterError(ModeseekError):
    """The Dask cluster cannot be reached, or cannot do the work."""


class RunStopped(ModeseekError):
    """A run ended early. What it had finished is kept, and running it again goes on from there."""


class NotFoundError(ModeseekError, KeyError):
    """No image, level or tree has that name, or a result lacks the part asked for. It is also a KeyError.

    Parameters
    ----------
    kind
        What was looked for, such as "level". Without `name`, it is the whole message.
    name
        The name that was asked for.
    known
        The names that exist. The message offers the nearest.

    Examples
    --------
    >>> import modeseek
    >>> print(modeseek.NotFoundError("level", "object", ["pre", "objects"]))
    No level named 'object'. Did you mean 'objects'?
    """

    def __init__(self, kind: str, name: object = None, known: Iterable[str] = ()) -> None:
        # With one argument it is the whole message, which is how pickle restores it.
        super().__init__(kind if name is None else f"No {kind} named {name!r}. {suggest(str(name), known)}")

    def __str__(self) -> str:
        return str(self.args[0])


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the names nearest to a mistyped one."""
    names = list(known)
    near = get_close_matches(name.lower(), names, n=3) or [n for n in names if name.lower() in n.lower()][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Known names: {some(names, 20)}." if names else "There are none."


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    listed = [str(item) for item in items]
    text = ", ".join(listed[:most])
    if len(listed) > most:
        text += f" and {len(listed) - most:,} more"
    return text


def require_extra(extra: str, packages: Sequence[str], subject: str) -> None:
    """Refuse what needs packages that are not installed. `subject` begins the message, and names the file."""
    if not all(map(find_spec, packages)):
        raise SettingsError(
            f"{subject} needs the {extra} extra. Run `pip install {' '.join(packages)}`, "
            f'or `pip install ".[{extra}]"` in the folder of modeseek.'
        )
