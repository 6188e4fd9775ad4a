from collections import Counter

from helpers.commands import run_command

from stagesweep.analysis import Results
from stagesweep.data import read_table


def test_demo_downloads_nothing_and_exceeds_the_majority_class_accuracy(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no-weights"))
    process = run_command("demo", "--out", tmp_path / "demo", "--set", "seeds=1")
    assert process.returncode == 0, process.stderr
    splits = read_table(tmp_path / "demo" / "splits.csv", lambda keys: "split" in keys, "")
    label_counts = Counter(label for _, _, label, split in splits.rows if split == "test")
    majority_class_accuracy = max(label_counts.values()) / label_counts.total()
    scores = Results.read(tmp_path / "demo").get_scores("test")["multiclass.accuracy"]
    assert min(by_seed[0] for by_seed in scores.values()) > majority_class_accuracy + 0.25
