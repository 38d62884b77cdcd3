"""The `trajmetrics` command."""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from trajmetrics import __version__
from trajmetrics.cli import compare, demo, label, options, pack, score


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, _one_line("error", f"{message} (see --help)"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = _Parser(prog="trajmetrics", description="Metrics for trajectory prediction.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in {"score": score, "compare": compare, "pack": pack, "label": label, "demo": demo}.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args, rest = parser.parse_known_args(argv)
    if rest and ("files" not in args or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse takes only one run of files, and options may stand between them
        args.files += map(Path, rest)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            args.run(args)
        except (ImportError, OSError, ValueError) as error:
            if not options.speaks():  # torchrun ends this rank once the first has reported the same error
                time.sleep(30)
            parser.exit(1, _one_line("error", error))
        except KeyboardInterrupt:
            parser.exit(130, _one_line("error", "interrupted"))
    if options.speaks():
        sys.stderr.writelines(dict.fromkeys(_one_line("warning", _with_flags(warning.message)) for warning in caught))


def _with_flags(message: object) -> str:
    """The classes' advice names their own arguments."""
    return f"{message} Here, that is --time-step or --horizons." if "time_step=" in str(message) else str(message)


def _one_line(kind: str, message: object) -> str:
    """Names from files may hold anything, so control characters are spelt out."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(str(message).split()))
    return f"trajmetrics: {kind}: {text}\n"
