"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import io
import sys

from modeseek.core.errors import ModeseekError, RunStopped


def main() -> None:
    atexit.register(gc.freeze)  # or else Python walks all objects of the libraries several times on its way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows is cp1252 or the like, which cannot hold every file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from modeseek.cli.commands import app

        # On Windows, typer would expand patterns itself, which changes ids and breaks --images.
        app(prog_name="modeseek", windows_expand_args=False)
    except KeyboardInterrupt:
        sys.exit(130)
    except ModeseekError as error:
        print(f"modeseek: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, RunStopped) else 2)
