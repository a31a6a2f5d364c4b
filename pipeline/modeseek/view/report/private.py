"""A report is sent to other people. This takes out of its texts what is only for the sender.

That is the folders of the sender's disk, and the errors of Python and its libraries. `modeseek info` has both.
"""

import re

# A path begins at a root, a drive, a share or a URL's scheme, and never within a word, as in "in/a.tif" or "a/b".
_START = r"""(?<![^\s'"(\[=,])"""
_ROOT = r"(?:[A-Za-z][\w+]*://+|[A-Za-z]:[/\\]+|~?/+|\\\\+)"
# In a sentence nothing marks the end of a path. A name of up to three words passes for a folder, unless one of
# them ends a clause or has a file's extension.
_FOLDER = r"(?:[^\s/\\.,:;]+ ){0,2}[^\s/\\]+[/\\]+"
_FOLDERS = re.compile(rf"""{_START}{_ROOT}(?:{_FOLDER})+(?=[^\s'"/\\])""")
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:.*[/\\])?([^/\\]+[/\\]*)")
# Our messages quote a library in brackets, most often with the type of its error, and then give the remedy.
_QUOTE = r" \((?:[A-Z]\w+|error): |(?<=does not read) \(|(?<=not valid XML) \("
_QUOTED_ERROR = re.compile(rf"(?:{_QUOTE}).*\)(?=\. [A-Z])", re.DOTALL)


def without_folders(text: str) -> str:
    """Leave only the last part of each absolute path in a sentence."""
    return _FOLDERS.sub("", text)


def last_part(value: str) -> str:
    """Shorten a value that is an absolute path as a whole, and leave any other as it is."""
    match = _WHOLE_PATH.fullmatch(value)
    return f"…/{match[1]}" if match else value


def plain_cause(error: str, source: str) -> str:
    """Why the image from the file `source` has no result, with the cause and the remedy in our own words."""
    return without_folders(_with_plain_folders(_QUOTED_ERROR.sub("", error), source))


def _with_plain_folders(text: str, source: str) -> str:
    """Put one word in the place of the folders above a source, since their names may be any text."""
    ends = [separator.end() for separator in re.finditer(r"(?<=[^/\\:])[/\\]", source)]
    for end in reversed(ends if re.match(_ROOT, source) else []):
        text = text.replace(source[:end], "/folder/")
    return text
