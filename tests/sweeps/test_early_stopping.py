import shutil

from helpers.specs import make_spec
from helpers.sweeps import read_done_stages

from stagesweep.sweeps import run, status


def test_run_stops_adding_seeds_once_decided_and_decides_the_same_on_resume(lesions, tmp_path):
    arms = {
        "trained": ["segmentation"],
        "frozen": {"order": ["segmentation"], "train": {"lr": 1e-12}},
    }
    spec = make_spec(
        lesions,
        arms=arms,
        seeds={"min": 5, "max": 12},
        train={"epochs": 3, "batch_size": 8, "lr": 0.01},
    )
    results = run(spec, tmp_path, quiet=True).results
    [comparison] = results.family.comparisons
    results_text = (tmp_path / "results.csv").read_text()
    assert comparison.verdict == "better"
    assert comparison.n == comparison.decided_at < 10
    assert len(read_done_stages(tmp_path)) < 22
    assert status(tmp_path).counts["waiting"] == 0

    deleted_stage = results.manifest.runs[3].stages[0].directory_name
    for part in ("stages", "scores"):
        shutil.rmtree(tmp_path / part / deleted_stage)
    resumed = run(spec, tmp_path, quiet=True)

    assert resumed.results.family.comparisons == [comparison]
    assert (tmp_path / "results.csv").read_text() == results_text
    assert "The stopping rule gives the verdicts" in resumed.report.read_text()
