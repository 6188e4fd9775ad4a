import pytest
from helpers.specs import make_plan
from helpers.sweeps import run_jobs


def test_count_macs_ignores_the_cpu_kernels_of_a_trained_stage(lesions, tmp_path):
    model = {"backbone": "resnet18", "pretrained": False}
    plan = make_plan(lesions, tmp_path, model=model, arms={"only": ["binary"]})
    [job] = plan.list_training_jobs("only", 0)
    run_jobs(plan, [job])
    macs = plan.store.get_stage_files(job.stage.directory_name).read_result().macs
    assert macs == pytest.approx(1.814e9 * (32 / 224) ** 2, rel=0.01)  # as published for 224 px
