"""`demo`: a small sweep on generated images."""

from pathlib import Path

from ...data.common.atomic_io import translate_write_errors
from ...data.synthetic import generate_lesions
from ...trainables.store import open_store
from ...trainables.store.lock import acquire_lock
from ...trainables.store.opening import initialize_store
from ..spec.loader import Changes, load_spec, parse_changes
from ..spec.recipes import DEMO_SPEC_PATH
from .run import Outcome, run


def demo(
    out: str | Path = "stagesweep-demo", changes: Changes = (), *, quiet: bool = False
) -> Outcome:
    """Compare both SST orders on generated lesions, which are kept in `out/data`.

    Takes, returns and raises the same as `run`.
    """
    store = open_store(out)
    changes = parse_changes(changes)
    load_spec(DEMO_SPEC_PATH, changes)  # refuses invalid changes before any write
    with acquire_lock(store), translate_write_errors(store.root):
        initialize_store(store)
        if not store.demo_spec_path.exists():
            generate_lesions(store.demo_data_directory)
            store.demo_spec_path.write_bytes(DEMO_SPEC_PATH.read_bytes())
    return run(store.demo_spec_path, out, changes, quiet=quiet)
