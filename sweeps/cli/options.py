"""The arguments, options and exit codes that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2

SpecArgument = Annotated[Path, Argument(metavar="SPEC", help="The sweep's YAML file.")]
StoreArgument = Annotated[
    Path, Argument(metavar="DIR", help="The directory that was passed to --out.")
]
ChangesOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the spec.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
TrustCodeOption = Annotated[
    bool, Option("--trust-code", help="Run the Python file that a store's spec names.")
]
OUT_OPTION = Option(metavar="DIR", help="The store: the directory for all of the sweep's output.")
