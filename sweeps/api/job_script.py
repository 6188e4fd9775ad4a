"""`job_script`: the SLURM batch script that runs a sweep, and requeues before its time limit."""

import shlex
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import jinja2
from pydantic import Field

from ...data.common.config import Config
from ...data.common.errors import InputError
from ...data.common.formatting import slugify
from ...trainables.store import Store, open_store
from ..spec.loader import load_spec

_DEFAULT_CPUS_PER_GPU = 6


class JobSettings(Config):
    """The allocation to request from SLURM. `gpus` and `cpus` are per node."""

    nodes: Annotated[int, Field(ge=1)] = 1
    gpus: Annotated[int, Field(ge=0)] = 0
    cpus: Annotated[int, Field(ge=1)] | None = None
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    options: tuple[str, ...] = ()
    """Further sbatch options, such as `--qos=long`. They come last, and so take precedence."""


def job_script(
    spec: str | Path, out: str | Path, changes: Sequence[str] = (), job: JobSettings | None = None
) -> str:
    """Return the script that `submit` would pass to sbatch. Nothing is written.

    `changes` are `KEY=VALUE` strings. Raises `InputError` for an invalid spec, store or option.
    """
    store = open_store(out)
    load_spec(spec, changes)  # an invalid spec must fail now, not after the wait in the queue
    options = _list_sbatch_options(job or JobSettings(), store)
    command = [sys.executable, "-P", "-m", "stagesweep.sweeps.cli", "run"]
    command += [str(Path(spec).absolute()), f"--out={store.root}"]
    command += [f"--set={change}" for change in changes]
    source = files("stagesweep.sweeps.execution").joinpath("job.sh").read_text(encoding="utf-8")
    template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
    return template.render(options=map(shlex.quote, options), command=shlex.join(command))


def _list_sbatch_options(job: JobSettings, store: Store) -> list[str]:
    cpu_count = job.cpus or job.gpus * _DEFAULT_CPUS_PER_GPU
    # In `--output`, sbatch replaces %j by the job's ID and %% by a percent sign.
    escaped_store = Store(Path(str(store.root).replace("%", "%%")))
    values = {
        "job-name": f"stagesweep-{slugify(store.root.name)}",
        "nodes": job.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cpu_count,
        "gpus-per-node": job.gpus,
        "partition": job.partition,
        "account": job.account,
        "time": job.time,
        "output": escaped_store.get_slurm_log_path("%j"),
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    if not cpu_count:
        options.append("--exclusive")
    options += job.options
    for option in options:
        if not option.startswith("-") or not option.isprintable() or "\\" in option:
            raise InputError(
                f"sbatch cannot take {option!r}. An option is written as --name=value, with no "
                "line break or backslash."
            )
    return options
