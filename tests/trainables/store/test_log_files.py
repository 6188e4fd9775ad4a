import os

from stagesweep.trainables.store.log_files import create_log_file


def test_create_log_file_keeps_the_ten_newest_logs_and_other_files(tmp_path):
    other_path = tmp_path / "notes.txt"
    other_path.touch()
    paths = [create_log_file(tmp_path) for _ in range(15)]
    assert set(tmp_path.iterdir()) == {other_path, *paths[-10:]}


def test_create_log_file_limits_the_total_size_of_old_logs(tmp_path):
    paths = [create_log_file(tmp_path / "logs") for _ in range(3)]
    for path in paths:
        os.truncate(path, 20_000_000)
    new_path = create_log_file(tmp_path / "logs")
    assert set(new_path.parent.iterdir()) == {*paths[1:], new_path}
