"""The ``trajmetrics`` command."""

import argparse
from collections.abc import Sequence

from trajmetrics import __version__
from trajmetrics.cli import demo


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="trajmetrics", description="Metrics for trajectory prediction.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in {"demo": demo}.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except (OSError, ValueError) as error:
        parser.exit(1, f"trajmetrics: error: {' '.join(str(error).split())}\n")
