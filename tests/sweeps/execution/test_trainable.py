"""Tune checkpoints, through `Trainable.save` and `Trainable.restore`, without starting Ray."""

import json
import subprocess
import sys

from helpers.specs import make_plan, make_spec
from helpers.sweeps import run_jobs

from stagesweep.sweeps.execution.environment import build_tuner_environment

SECTIONS = {"arms": {"a": ["binary"], "b": ["multiclass"]}, "train": {"epochs": 3}}
# A trainable owns its process, which it ends when the lease does, so it runs in a subprocess.
PROGRAM = """
import json, os, sys
from unittest import mock
import pytest
from stagesweep.sweeps import SweepPlan, load_spec
from stagesweep.trainables.jobs import parse_job_result
from stagesweep.trainables.store import open_store
from stagesweep.trainables.store.lock import issue_lease
from stagesweep.trainables.trainable import StageTrainable
from stagesweep.trainables.training import checkpointer

store = open_store("out")
plan = SweepPlan(load_spec(json.loads(sys.argv[1])), store)
plan.collection.build_caches()

class BoundTrainable(StageTrainable):
    def setup(self, config):
        super().setup(config, store, lease, plan.splits, 1)

def create_trainable(arm):
    return BoundTrainable({"job": plan.list_training_jobs(arm, 0)[0].model_dump_json()})

def run_epoch(trainable):
    return parse_job_result(trainable.train()["result"]).epoch

resume_path = store.get_stage_files(plan.get_stages("a", 0)[0].directory_name).resume_path
# No periodic save is due, so only `save` writes the resume state.
with issue_lease(store) as lease, mock.patch.object(checkpointer, "_MAX_WRITE_TIME_SHARE", 1e-9):
    original = create_trainable("a")
    assert run_epoch(original) == 1
    assert not resume_path.exists()
    checkpoint = original.save("checkpoint")
    assert resume_path.exists()
    assert run_epoch(original) == 2
    original.restore(checkpoint)
    assert run_epoch(original) == 2
    original.stop()

    with pytest.raises(ValueError, match="points to .*binary-.* but this trial runs .*multiclass-"):
        create_trainable("b").restore(checkpoint)

    restored = create_trainable("a")
    restored.restore(checkpoint)
    assert [run_epoch(restored), run_epoch(restored)] == [2, 3]
    assert restored.iteration == 3
    print("finished", flush=True)
    os._exit(0)
"""


def test_stage_trainable_resumes_from_a_checkpoint_that_points_into_the_store(lesions, tmp_path):
    spec_json = json.dumps(make_spec(lesions, **SECTIONS))
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, spec_json],
        env=build_tuner_environment(is_head=True) | {"HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.stdout == "finished\n", process.stderr
    reference_plan = make_plan(lesions, tmp_path / "reference", **SECTIONS)
    run_jobs(reference_plan, reference_plan.list_training_jobs("a", 0))
    [reference_path] = tmp_path.glob("reference/stages/*/best.safetensors")
    [weights_path] = tmp_path.glob("out/stages/*/best.safetensors")
    [pointer_path] = (tmp_path / "checkpoint").iterdir()
    assert weights_path.read_bytes() == reference_path.read_bytes()
    assert json.loads(pointer_path.read_text()) == {
        "store": str(tmp_path / "out"),
        "stage": weights_path.parent.name,
    }
