import json

import pytest
from helpers import make_oov_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spamsift.evaluation.metrics import compute_mcnemar_p_value


@pytest.mark.slow
def test_both_models_are_evaluated_on_rows_unseen_by_either(run_cli):
    def compare_models(checkpoint, baseline, *options):
        arguments = ["--checkpoint", checkpoint, "--against", baseline, "--data", data_path]
        return run_cli("evaluate", *arguments, *options).stdout

    corrections_path = write_csv("corrections.csv", make_oov_rows(20))
    run_cli("train", "--from", "builtin", "--data", corrections_path, "--out", "adapted")
    data_path = write_csv("all.csv", make_oov_rows(200))
    adapted_result = json.loads(compare_models("adapted", "builtin", "--json"))
    builtin_result = json.loads(compare_models("builtin", "adapted", "--json"))
    row_count = adapted_result["rows"]
    assert row_count == adapted_result["against"]["rows"] == builtin_result["rows"] <= 180
    assert adapted_result["confusion"] == builtin_result["against"]["confusion"]
    fixed_count, broken_count = adapted_result["changed"].values()
    assert (fixed_count - broken_count) / row_count == pytest.approx(
        adapted_result["accuracy"] - builtin_result["accuracy"]
    )
    assert builtin_result["changed"] == {"fixed": broken_count, "broken": fixed_count}
    assert adapted_result["p_value"] == builtin_result["p_value"] < 0.001
    assert "builtin is worse" in compare_models("builtin", "adapted")
    assert "could be chance" in compare_models("adapted", "adapted")


@given(st.integers(0, 500), st.integers(1, 500))
def test_mcnemar_p_value_equals_exact_binomial_test(fixed_count, broken_count):
    expected = stats.binomtest(fixed_count, fixed_count + broken_count).pvalue
    assert compute_mcnemar_p_value(fixed_count, broken_count) == pytest.approx(expected)


@pytest.mark.slow
def test_comparison_also_reports_repeated_templates(run_cli):
    def write_rows(path, numbers, other_rows=()):
        rows = [("spam", f"See you at home for dinner at {number}") for number in numbers]
        return write_csv(path, [*rows, *other_rows])

    run_cli("train", "--from", "builtin", "--data", write_rows("old.csv", [1]), "--out", "adapted")
    data_path = write_rows("new.csv", range(2, 10), [("ham", "Running late, the bus is stuck")])
    arguments = ["evaluate", "--checkpoint", "adapted", "--against", "builtin", "--data", data_path]
    output = json.loads(run_cli(*arguments, "--json").stdout)
    assert (output["rows"], output["seen"], output["changed"]) == (1, 8, {"fixed": 0, "broken": 0})
    assert output["with_repeats"]["rows"] == output["with_repeats"]["against"]["rows"] == 9
    assert output["with_repeats"]["changed"] == {"fixed": 8, "broken": 0}
    text = run_cli(*arguments).stdout
    assert text.index("fixes 0 and breaks 0") < text.index("fixes 8 and breaks 0")
