"""Which columns of a list name an image's files: one, or one for each channel, perhaps with columns of folders."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from modeseek.core.errors import InputError, some
from modeseek.sources.patterns import STAINS

_PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path", "source")
_FILE_WORDS = "(?:objects)?file_?name|file_?path|file|url|path|image"
_FOLDER_WORDS = "path_?name|folder|directory|dir|path"
# A column of these goes with the image, and is no channel of it.
# CellMask, in one word, is a stain.
_NOT_A_CHANNEL = re.compile(
    r"(?<!cell)mask|label|truth|seg|annot|objects|outline|overlay|illum|thumb|out(put)?\b|(?<![a-z])gt(?![a-z])",
    re.IGNORECASE,
)
_PLAIN_CHANNEL = re.compile(rf"{STAINS}|(w|c|ch|channel|b|band)_?\d\d?", re.IGNORECASE)


class Evidence(IntEnum):
    """How sure it is that a cell is a path."""

    NONE = 0
    NAMED_LIKE_AN_IMAGE = 1
    FOLDER = 2
    FILE = 3


Judge = Callable[[str], Evidence]


class FileColumn(NamedTuple):
    column: int
    folder_column: int | None
    channel: str

    def path_in(self, cell_at: Callable[[int], str]) -> str:
        name = cell_at(self.column)
        folder = "" if self.folder_column is None else cell_at(self.folder_column)
        return "/".join([folder.rstrip("/\\"), name]) if folder and name else name


def file_columns(location: str, heading: Sequence[str], rows: Sequence[list[str]], judge: Judge) -> list[FileColumn]:
    """Find them by some `rows`, which are all as wide as the heading or wider. Several are channels."""
    names = [re.sub(r"\W", "_", name) for name in heading] + [""] * (len(rows[0]) - len(heading))

    def evidence_for(column: FileColumn) -> Evidence:
        return max(judge(column.path_in(row.__getitem__)) for row in rows)

    columns = [_with_folder(index, names, evidence_for) for index in range(len(names))]
    folders = {column.folder_column for column in columns}
    columns = [column for column in columns if evidence_for(column) and column.column not in folders]
    for preferred in (("path",), _PATH_HEADINGS):
        columns = [column for column in columns if names[column.column].lower() in preferred] or columns
    # A cell may name a folder by chance, and a file that is not here may be one that the images were made from.
    is_told = all(_subject(names[column.column], _FILE_WORDS) for column in columns)
    surest = max(map(evidence_for, columns))
    columns = [column for column in columns if is_told or _is_plain(column) or evidence_for(column) == surest]
    if len(columns) == 1:
        return columns

    if is_told:
        columns = [column for column in columns if not _NOT_A_CHANNEL.search(names[column.column])] or columns
        columns = list({column.channel: column for column in sorted(columns, key=evidence_for)}.values())
    if not all(column.channel and not _NOT_A_CHANNEL.search(column.channel) for column in columns):
        raise InputError(
            f"{location}: more than one column names files ({some(rows[0][column.column] for column in columns)}). "
            'Give the column of images, and no other, the heading "path", or head each with the name of its channel.'
        )
    return sorted(columns)


def _is_plain(column: FileColumn) -> bool:
    """Tell whether the heading is plainly that of a channel, so that the images fail if its files are missing."""
    return bool(_PLAIN_CHANNEL.fullmatch(column.channel))


def _with_folder(index: int, names: Sequence[str], evidence_for: Callable[[FileColumn], Evidence]) -> FileColumn:
    """Pair a column with that of its folders, unless its cells are better paths without."""
    subject = _subject(names[index], _FILE_WORDS)
    alone = FileColumn(index, None, names[index] if subject is None else subject)
    if not evidence_for(alone):
        return alone
    for other, name in enumerate(names):
        folder_subject = _subject(name, _FOLDER_WORDS)
        if other == index or folder_subject is None or folder_subject.lower() not in ("", alone.channel.lower()):
            continue
        paired = alone._replace(folder_column=other)
        # A column that is headed "path" may well name files itself.
        least = Evidence.FOLDER if _subject(name, "path") is not None else Evidence.NAMED_LIKE_AN_IMAGE
        if evidence_for(paired) >= max(evidence_for(alone), least):
            return paired
    return alone


def _subject(heading: str, words: str) -> str | None:
    """Give DNA for a heading such as FileName_DNA or DNA_file, "" for the word alone, and None without the word."""
    found = re.fullmatch(rf"(?:image_)?(?:{words})(?:_+(\w*))?|(\w+?)_+(?:{words})", heading, re.IGNORECASE)
    return found and (found[1] or found[2] or "")
