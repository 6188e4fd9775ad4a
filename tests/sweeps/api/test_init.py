from stagesweep.sweeps import init, plan


def test_init_returns_a_spec_that_plan_accepts(lesions, tmp_path):
    (tmp_path / "spec.yaml").write_text(init(lesions))
    assert list(plan(tmp_path / "spec.yaml").sweep.arms) == ["seg-first", "cls-first"]
