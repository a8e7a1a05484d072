"""Models as XGBoost, LightGBM and scikit-learn's converters write them."""

import numpy as np
import pytest
from support import library, need
from support.forests import assert_exact, official, on_kernel

import ortkit

pytestmark = [
    pytest.mark.usefixtures("kernel"),
    pytest.mark.filterwarnings("ignore:::(skl2onnx|sklearn|onnxmltools|lightgbm|xgboost)"),
]

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((1500, 6), np.float32)
ROWS[:, 4], ROWS[:, 5] = RANDOM.integers(8, size=1500), RANDOM.integers(90, size=1500)
HOLED = np.where(RANDOM.random(ROWS.shape) < 0.1, np.float32("nan"), ROWS)
NUMBERS = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2] + np.sin(ROWS[:, 4:] * 5).sum(axis=1)
ANSWERS = {
    "numbers": NUMBERS,
    "two numbers": np.c_[NUMBERS, ROWS[:, 3]],
    "two classes": (NUMBERS > 0).astype(int),
    "three classes": np.digitize(NUMBERS, [-1, 1]),
    "names": np.array(["low", "middle", "high"])[np.digitize(NUMBERS, [-1, 1])],
}
USUAL = ["numbers", "two classes", "three classes"]


def kind(answers):
    return "Regressor" if "numbers" in answers else "Classifier"


def check(model, rows, ensembles=1):
    """Half of the rows are new to the model."""
    session, reference = ortkit.Session(model), official(model)
    assert on_kernel(session) == ensembles
    assert session.outputs == ortkit.Session(model, fast_trees=False).outputs
    for batch in (rows[-1:], rows[-20:], rows):
        assert_exact(session, reference, {"X": batch})


def boosted(converter, trained):
    tools = need("onnxmltools")
    types = [("X", tools.convert.common.data_types.FloatTensorType([None, 6]))]
    return getattr(tools, converter)(trained, initial_types=types, target_opset=15)


def fitted(estimator, rows, answers, **keywords):
    return estimator.fit(rows[:750], ANSWERS[answers][:750], **keywords)


def from_sklearn(estimator, rows, answers):
    opsets = {"": 15, "ai.onnx.ml": 3}
    return need("skl2onnx").to_onnx(fitted(estimator, rows, answers), rows[:1], target_opset=opsets)


@pytest.mark.parametrize("answers", USUAL)
@pytest.mark.parametrize("family", ["XGB", "XGBRF"])
def test_xgboost(family, answers):
    estimator = getattr(need("xgboost"), family + kind(answers))(n_estimators=20, n_jobs=1)
    check(boosted("convert_xgboost", fitted(estimator, HOLED, answers)), HOLED)


@pytest.mark.parametrize("answers", [*USUAL, "names"])
@pytest.mark.parametrize("categories", [[], [4, 5]], ids=["plain", "categorical"])
def test_lightgbm(categories, answers):
    settings = {"n_estimators": 20, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
    estimator = getattr(need("lightgbm"), "LGBM" + kind(answers))(**settings, cat_smooth=1)
    trained = fitted(estimator, HOLED, answers, categorical_feature=categories)
    model = boosted("convert_lightgbm", trained)
    assert (b"BRANCH_EQ" in model.SerializeToString()) == bool(categories)
    check(model, HOLED)


@pytest.mark.parametrize("one_hot_up_to", [1, 100], ids=["sets", "one-hot"])
def test_xgboost_with_categories(one_hot_up_to):
    settings = {"feature_types": list("qqqqcc"), "max_cat_to_onehot": one_hot_up_to}
    estimator = need("xgboost").XGBRegressor(n_estimators=8, n_jobs=1, enable_categorical=True)
    model = boosted("convert_xgboost", fitted(estimator.set_params(**settings), HOLED, "numbers"))
    assert b"BRANCH_EQ" in model.SerializeToString()
    check(model, HOLED)


@pytest.mark.parametrize("answers", USUAL)
def test_histogram_boosting(answers):
    estimator = getattr(need("sklearn.ensemble"), "HistGradientBoosting" + kind(answers))
    check(from_sklearn(estimator(max_iter=4), HOLED, answers), HOLED)


def test_lightgbms_labels_cost_no_warning(caplog, capfd):
    estimator = need("lightgbm").LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    model = boosted("convert_lightgbm", fitted(estimator, ROWS, "two classes"))
    ortkit.Session(model).run({"X": ROWS})
    assert not caplog.text and not capfd.readouterr().err
    ortkit.Session(model, fast_trees=False).run({"X": ROWS})
    assert "does not match actual shape" in caplog.text


@pytest.mark.parametrize("answers", [*USUAL, "names"])
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "GradientBoosting"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sklearn(family, answers, dtype):
    estimator = getattr(need("sklearn.ensemble"), family + kind(answers))(n_estimators=10)
    rows = (ROWS * 10).astype(dtype)
    check(from_sklearn(estimator, rows, answers), rows)


def test_a_forest_with_several_targets():
    estimator = need("sklearn.ensemble").RandomForestRegressor(10)
    check(from_sklearn(estimator, ROWS, "two numbers"), ROWS)


def test_an_isolation_forest():
    estimator = need("sklearn.ensemble").IsolationForest(n_estimators=8, random_state=0)
    check(from_sklearn(estimator, ROWS, "numbers"), ROWS, ensembles=8)


def test_a_stack_in_a_pipeline():
    ensemble, scaler = need("sklearn.ensemble"), need("sklearn.preprocessing").StandardScaler()
    first = [("a", ensemble.RandomForestRegressor(5)), ("b", ensemble.ExtraTreesRegressor(5))]
    stack = ensemble.StackingRegressor(first, ensemble.GradientBoostingRegressor(), cv=2)
    pipeline = need("sklearn.pipeline").make_pipeline(scaler, stack)
    check(from_sklearn(pipeline, ROWS, "numbers"), ROWS, ensembles=3)


def test_two_classes_are_right_on_the_runtime_whose_own_kernel_is_wrong():
    estimator = need("sklearn.ensemble").RandomForestClassifier(10, random_state=0)
    model = from_sklearn(estimator, ROWS, "two classes")
    ours, theirs = (
        ortkit.Session(model, runtime=library("1.26"), zipmap=False, fast_trees=fast).run(
            {"X": ROWS}
        )
        for fast in (True, False)
    )
    np.testing.assert_allclose(ours["output_probability"], estimator.predict_proba(ROWS), atol=1e-6)
    assert theirs["output_probability"].min() < 0
