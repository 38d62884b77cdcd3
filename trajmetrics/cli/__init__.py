"""The ``trajmetrics`` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from trajmetrics import __version__
from trajmetrics.cli import compare, demo, score


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="trajmetrics", description="Metrics for trajectory prediction.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in {"score": score, "compare": compare, "demo": demo}.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            args.run(args)
        except (ImportError, OSError, ValueError) as error:
            parser.exit(1, _one_line("error", error))
    sys.stderr.writelines(dict.fromkeys(_one_line("warning", warning.message) for warning in caught))


def _one_line(kind: str, message: object) -> str:
    """Names from files may hold anything, so control characters are spelt out."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(str(message).split()))
    return f"trajmetrics: {kind}: {text}\n"
