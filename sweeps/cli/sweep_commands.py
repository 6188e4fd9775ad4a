"""The commands that plan or run a spec: `demo`, `plan`, `run` and `submit`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from .options import (
    EXIT_FAILURE,
    OUT_OPTION,
    ChangesOption,
    JsonOption,
    SpecArgument,
    TrustCodeOption,
)


def run_demo(
    out: Annotated[Path, OUT_OPTION] = Path("stagesweep-demo"), changes: ChangesOption = None
) -> None:
    """Run a small sweep on generated images, with no download."""
    from ..api.demo import demo
    from .views.outcome import print_outcome

    outcome = demo(out, changes or ())
    print_outcome(outcome)
    if outcome.failures:
        raise Exit(EXIT_FAILURE)


def plan_sweep(
    spec: SpecArgument,
    out: Annotated[Path | None, OUT_OPTION] = None,
    changes: ChangesOption = None,
    probe: Annotated[bool, Option("--probe", help="Time a few steps on this machine.")] = False,
    trust_code: TrustCodeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the stage tree, what is done, the disk needed, and what difference can be detected."""
    from ..api.plan import plan
    from .views.plan import print_plan, print_plan_json

    if probe:
        from ...models.kernels import retain_freed_memory

        retain_freed_memory()  # as a worker does
    result = plan(spec, out, changes or (), probe=probe, trust_code=trust_code)
    if as_json:
        print_plan_json(result)
    else:
        print_plan(result)


def run_sweep(
    spec: SpecArgument,
    out: Annotated[Path, OUT_OPTION],
    changes: ChangesOption = None,
    address: Annotated[
        str | None, Option(metavar="RAY", help="Join this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Train the missing stages, then write the report."""
    from ..api.run import run
    from .views.outcome import print_outcome

    outcome = run(spec, out, changes or (), address=address, trust_code=trust_code)
    print_outcome(outcome)
    if outcome.failures:
        raise Exit(EXIT_FAILURE)


def submit_sweep(
    spec: SpecArgument,
    out: Annotated[Path, OUT_OPTION],
    changes: ChangesOption = None,
    nodes: Annotated[int, Option(help="Number of nodes.")] = 1,
    gpus: Annotated[int, Option(help="GPUs on each node.")] = 0,
    cpus: Annotated[
        int | None, Option(help="Cores on each node. Default: 6 per GPU, or all without GPUs.")
    ] = None,
    partition: Annotated[str | None, Option(help="As for sbatch.")] = None,
    account: Annotated[str | None, Option(help="As for sbatch.")] = None,
    time: Annotated[str | None, Option(help="As for sbatch. The job requeues before it.")] = None,
    option: Annotated[
        list[str] | None, Option(help="Another sbatch option, as in --option=--qos=long.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the job's script.")] = False,
    trust_code: TrustCodeOption = False,
) -> None:
    """Submit the run command as a SLURM job."""
    from ...data.common.validation import validate_config
    from ...trainables.store import Store
    from ..api.job_script import JobSettings, job_script

    values = {
        "nodes": nodes,
        "gpus": gpus,
        "cpus": cpus,
        "partition": partition,
        "account": account,
        "time": time,
        "options": option or (),
    }
    job = validate_config(JobSettings, values, "The command")
    if dry_run:
        print(job_script(spec, out, changes or (), job), end="")
        return
    from ..api.submit import submit

    job_id = submit(spec, out, changes or (), job, trust_code=trust_code)
    message = f"Submitted job {job_id}. Its log is {Store(out).get_slurm_log_path(job_id)}."
    if not gpus:
        message += " It has no GPU; --gpus asks for some."
    print(message)
