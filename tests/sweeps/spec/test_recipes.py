import pytest
from helpers import layouts

from stagesweep.data import InputError
from stagesweep.sweeps import SweepPlan, init, load_spec, plan, run
from stagesweep.sweeps.spec.recipes import list_recipes

SCALE_DOWN_CHANGES = ["data.image_size=32", "train.epochs=1", "train.batch_size=16", "seeds=1"]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads")
    layouts.write_ham10000(directory / "ham10000", range(56))
    layouts.write_isic_task3(directory / "hamt", {"Test": range(100, 107)})
    splits = {"Training": range(200, 208), "Validation": [208, 209], "Test": [210, 211]}
    layouts.write_isic_task1(directory / "isic2018", splits)
    polyps = sorted(layouts.write_kvasir(directory / "kvasir").glob("*/polyps/*/*"))
    layouts.write_kvasir_seg(directory / "Kvasir-SEG", polyps)
    return directory


def write_recipe_spec(recipe, downloads, tmp_path):
    data = downloads / ("kvasir" if "kvasir" in recipe else "ham10000")
    (tmp_path / "sweep.yaml").write_text(init(data, recipe))
    return tmp_path / "sweep.yaml"


@pytest.mark.parametrize("recipe", list_recipes())
def test_recipe_is_valid_for_its_data_and_has_enough_seeds_for_a_verdict(
    recipe, downloads, tmp_path
):
    sweep_plan = SweepPlan(load_spec(write_recipe_spec(recipe, downloads, tmp_path)))
    assert sweep_plan.hypotheses
    assert not [note for note in sweep_plan.notes if "cannot show" in note]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", list_recipes())
def test_recipe_plans_unchanged_and_runs_scaled_down(recipe, downloads, tmp_path):
    spec = write_recipe_spec(recipe, downloads, tmp_path)
    changes = list(SCALE_DOWN_CHANGES)
    if not recipe.startswith("dermvit"):
        changes.append("model={backbone: test_resnet, pretrained: false}")
    if recipe == "sst-search":
        changes.append("search.trials=2")
    assert plan(spec).disk_bytes > 1e9
    outcome = run(spec, tmp_path / "out", changes, quiet=True)
    assert not outcome.failures
    comparisons = outcome.results.family.comparisons
    assert {comparison.verdict for comparison in comparisons} == {"inconclusive"}


def test_init_names_the_missing_annotations_or_the_closest_recipe(downloads):
    with pytest.raises(InputError, match="needs data with masks"):
        init(downloads / "kvasir", "sst-orders")
    with pytest.raises(InputError, match="Did you mean 'dermvit'"):
        init(downloads / "kvasir", "dermwit")
