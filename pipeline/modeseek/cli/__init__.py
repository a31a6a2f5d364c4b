"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import sys

from modeseek.core.errors import ModeseekError, RunStopped


def main() -> None:
    try:
        from modeseek.cli.commands import app

        app(prog_name="modeseek")
    except KeyboardInterrupt:
        sys.exit(130)
    except ModeseekError as error:
        print(f"modeseek: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, RunStopped) else 2)
