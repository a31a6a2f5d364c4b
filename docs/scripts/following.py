"""Follow a page's examples as a reader would. The tests do that, and so does the script that draws the pictures."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

DOCS = Path(__file__).parents[1]


def blocks_of(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_in(text: str) -> list[list[str]]:
    """Each command of a shell block, as its words."""
    lines = text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(page: Path, give_command: Callable[[list[str]], None]) -> None:
    """Work through a tutorial in the working folder. `give_command` runs modeseek with some arguments."""
    names: dict[str, object] = {}
    for language, text in blocks_of(page):
        if language == "sh":
            for program, *arguments in commands_in(text):
                if program != "modeseek":
                    raise ValueError(f"{page} calls {program}, which a reader may lack. Use modeseek or Python.")
                give_command(arguments)
        elif language == "python":
            exec(compile(text, page, "exec"), names)
        elif language == "toml":
            name = text.splitlines()[0].removeprefix("# ")
            Path(name).write_text(text)
