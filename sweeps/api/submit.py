"""`submit`: run a sweep as a SLURM job."""

from collections.abc import Sequence
from pathlib import Path

from ...data.common.atomic_io import write_text
from ...trainables.store import open_store
from ..execution.slurm import run_slurm_command
from ..preflight import load_sweep
from .job_script import JobSettings, job_script
from .run import prepare_sweep


def submit(
    spec: str | Path,
    out: str | Path,
    changes: Sequence[str] = (),
    job: JobSettings | None = None,
    *,
    trust_code: bool = False,
) -> str:
    """Submit the script of `job_script` to sbatch, and return the job's ID.

    The sweep is validated and its pretrained weights are fetched first, as compute nodes may be
    offline. Raises `InputError` for an invalid sweep, or if sbatch is missing or fails.
    """
    script = job_script(spec, out, changes, job)
    store = open_store(out)
    run_slurm_command("sbatch", "--version")  # without SLURM, fail before writing the store
    plan, searches = load_sweep(spec, store, changes, trust_code)
    with prepare_sweep(plan, searches, store, quiet=False):
        write_text(store.job_script_path, script)
    output = run_slurm_command("sbatch", "--parsable", str(store.job_script_path))
    return output.partition(";")[0]  # the format is ID or ID;CLUSTER
