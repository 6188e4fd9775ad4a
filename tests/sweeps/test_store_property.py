"""Seeded random sequences of user actions on a store, through the command and on real Ray.

STAGESWEEP_TEST_SEQUENCES sets how many sequences run.
"""

import os
import random
import shutil
import signal
import subprocess

import pytest
from helpers.commands import run_command, start_command
from helpers.files import truncate_file
from helpers.processes import wait_until
from helpers.specs import write_spec_file
from helpers.sweeps import read_done_stages

SEQUENCE_COUNT = int(os.environ.get("STAGESWEEP_TEST_SEQUENCES", "2"))
SECTIONS = {
    "arms": {"a": ["binary", "multiclass"], "b": ["multiclass"]},
    "train": {"epochs": 3, "batch_size": 16, "lr": 3e-3},
}
EDITS = (
    (),
    ("seeds=2",),
    ("train.lr=0.01",),
    ("stages.multiclass.epochs=2", "train.snapshots=1"),
    ("arms={c: [binary, multiclass], d: [binary, binary, multiclass]}",),
    ("search={sampler: grid, prune: false, space: {multiclass.lr: [0.001, 0.01]}}",),
)


class StoreSession:
    """A store with a user's actions on it, and the models that it must not lose."""

    ACTIONS = (
        "edit_spec",
        "edit_spec",
        "run_sweep",
        "interrupt_run",
        "truncate_any_file",
        "truncate_any_file",
        "clean_store",
        "move_store",
    )

    def __init__(self, spec, out, seed):
        self.spec = spec
        self.out = out
        self.random = random.Random(seed)
        self.changes = ()
        self.protected_models = set()

    def apply_action(self, action):
        getattr(self, action)()
        stored_models = {path.read_bytes() for path in self.out.rglob("best.safetensors")}
        assert len(self.protected_models - stored_models) == 0, f"{action} lost a model"
        if action in ("run_sweep", "interrupt_run"):
            self.protected_models |= self.read_compared_models()

    def read_compared_models(self):
        """Return the weights of the finished stages, except those of a search's trials.

        A search deletes its trials' weights by design. Only those have no TensorBoard seed run,
        whose name ends in the first 6 of the stage key's 16 characters.
        """
        key_prefixes = {path.name[-6:] for path in self.out.glob("tensorboard/*/seed-*/*")}
        models = set()
        for result_path in self.out.glob("stages/*/result.json"):
            key = result_path.parent.name[-16:]
            weights_path = result_path.with_name("best.safetensors")
            if key[:6] in key_prefixes and weights_path.exists():
                models.add(weights_path.read_bytes())
        return models

    def list_run_arguments(self):
        options = [f"--set={change}" for change in self.changes]
        return ["run", self.spec, "--out", self.out, *options]

    def call_command(self, *arguments, exit_codes=(0, 2)):
        process = run_command(*arguments, stdin=subprocess.DEVNULL)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode in exit_codes, process.stderr

    def edit_spec(self):
        self.changes = self.random.choice([edit for edit in EDITS if edit != self.changes])

    def run_sweep(self):
        self.call_command(*self.list_run_arguments(), exit_codes=[0])

    def interrupt_run(self):
        def list_histories():
            return set(self.out.glob("stages/*/history.json"))

        target_count = len(list_histories()) + self.random.randint(1, 3)
        driver = start_command(*self.list_run_arguments())
        wait_until(lambda: len(list_histories()) >= target_count or driver.poll() is not None)
        driver.send_signal(self.random.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
        stderr = driver.communicate()[1]
        assert "Traceback" not in stderr, stderr

    def truncate_any_file(self):
        """Truncate one file. Each kind of file is equally likely, whatever its count."""
        paths_by_kind = {}
        for path in sorted(self.out.rglob("[!.]*.*")):
            top_level = path.relative_to(self.out).parts[0]
            if path.is_file() and top_level != "tensorboard":
                kind = (top_level, path.name if top_level == "stages" else path.suffix)
                paths_by_kind.setdefault(kind, []).append(path)
        path = self.random.choice(self.random.choice(list(paths_by_kind.values())))
        print("truncating", path.relative_to(self.out))
        self.protected_models.discard(path.read_bytes())
        truncate_file(path)
        self.call_command(self.random.choice(["status", "report", "clean"]), self.out)

    def clean_store(self):
        if self.random.random() >= 0.5:
            self.call_command("clean", self.out, "--yes")
            return
        self.call_command("clean", self.out, "--yes", "--superseded")
        manifest_text = (self.out / "sweep.json").read_text()
        self.protected_models &= {
            path.read_bytes()
            for path in self.out.glob("stages/*/best.safetensors")
            if path.parent.name in manifest_text
        }

    def move_store(self):
        destination = self.out.parent / "moved" / "store"
        destination.parent.mkdir()
        self.out = self.out.rename(destination)


@pytest.fixture(scope="module")
def spec(lesions, tmp_path_factory):
    return write_spec_file(tmp_path_factory.mktemp("property"), lesions, **SECTIONS)


@pytest.fixture(scope="module")
def get_fresh_store(spec):
    """A function that returns the store of one uninterrupted run with the given changes."""

    def get_store(changes):
        session = StoreSession(spec, spec.with_name(f"fresh-{EDITS.index(changes)}"), seed=0)
        session.changes = changes
        if not session.out.exists():
            session.run_sweep()
        return session.out

    return get_store


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEQUENCE_COUNT))
def test_run_after_any_action_sequence_gives_the_results_of_a_fresh_store(
    spec, get_fresh_store, tmp_path, seed
):
    session = StoreSession(spec, shutil.copytree(get_fresh_store(()), tmp_path / "store"), seed)
    session.protected_models = session.read_compared_models()
    assert len(session.protected_models) == len(read_done_stages(session.out)) == 3

    for action in [*session.random.sample(session.ACTIONS, len(session.ACTIONS)), "run_sweep"]:
        print(action, session.changes)
        session.apply_action(action)

    fresh_store = get_fresh_store(session.changes)
    for name in ("results.csv", "transfer.csv", "report/comparisons.csv"):
        assert (session.out / name).read_text() == (fresh_store / name).read_text()
