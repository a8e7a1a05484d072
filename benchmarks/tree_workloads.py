"""Tree ensembles from XGBoost, LightGBM and scikit-learn, trained once on made-up data."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.page import write_whole
from tools.assets import assets_folder

CATEGORIES = (4, 12, 28, 60, 200)


@dataclass(frozen=True)
class Forest:
    name: str
    estimator: Callable[[], Any]
    columns: int
    training_rows: int
    classes: int = 0
    """0 for a regression."""
    missing: float = 0
    """The share of values that are NaN."""
    categorical: bool = False
    """The last columns then hold as many categories as `CATEGORIES` says."""

    @property
    def is_boosted(self) -> bool:
        return not self.name.startswith("Random")

    def rows(self, count: int, seed: int) -> np.ndarray:
        return self._examples(count, seed)[0]

    def model(self) -> Path:
        return self._stored(".onnx")

    def trained(self) -> Any:
        return pickle.loads(self._stored(".pickle").read_bytes())

    def _examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Normal, skewed and whole-numbered columns, of falling importance, and a noisy answer."""
        random, fixed = np.random.default_rng(seed), np.random.default_rng(self.columns)
        rows = random.standard_normal((count, self.columns), np.float32)
        rows[:, ::5] = np.exp(rows[:, ::5])
        rows[:, 3::7] = np.rint(2 * rows[:, 3::7])
        importance = fixed.normal(size=self.columns) * np.arange(1, self.columns + 1) ** -0.5
        answers = np.tanh(rows) @ importance + random.normal(0, 0.3, count)
        answers += np.sin(2 * rows[:, 1]) * rows[:, 2] + np.where(rows[:, 4] > 0, rows[:, 6], 0)
        for column, size in enumerate(CATEGORIES * self.categorical, -len(CATEGORIES)):
            rows[:, column] = categories = random.integers(size, size=count)
            answers += fixed.normal(0, 0.3, size)[categories]
        rows[random.random(rows.shape) < self.missing] = np.nan
        if self.classes:
            answers = answers.argsort().argsort() * self.classes // count
        return rows, answers

    def _stored(self, suffix: str) -> Path:
        folder = assets_folder() / "forests"
        path = folder / ("".join(filter(str.isalnum, self.name)) + ".onnx")
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            categorical = list(range(self.columns - len(CATEGORIES), self.columns))
            keywords = {"categorical_feature": categorical} if self.categorical else {}
            trained = self.estimator().fit(*self._examples(self.training_rows, 0), **keywords)
            write_whole(path.with_suffix(".pickle"), pickle.dumps(trained))
            write_whole(path, self._exported(trained).SerializeToString())
        return path.with_suffix(suffix)

    def _exported(self, trained: Any) -> Any:
        """Without ZipMap, whose dictionaries would hide the trees' time in the peer's."""
        import onnxmltools
        import skl2onnx

        if not self.is_boosted:
            options = {"zipmap": False} if self.classes else None
            return skl2onnx.to_onnx(trained, self.rows(1, 0), options=options, target_opset=15)
        types = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, self.columns]))]
        if self.name.startswith("XGBoost"):
            return onnxmltools.convert_xgboost(trained, initial_types=types, target_opset=15)
        return onnxmltools.convert_lightgbm(
            trained, initial_types=types, target_opset=15, zipmap=False
        )


def _xgboost(kind: str, trees: int, depth: int, rate: float = 0.1, **settings: Any) -> Any:
    import xgboost

    settings |= {"n_estimators": trees, "max_depth": depth, "learning_rate": rate, "n_jobs": 1}
    return getattr(xgboost, f"XGB{kind}")(**settings)


def _lightgbm(kind: str, trees: int, leaves: int) -> Any:
    import lightgbm

    settings = {"n_estimators": trees, "num_leaves": leaves, "n_jobs": 1, "verbose": -1}
    return getattr(lightgbm, f"LGBM{kind}")(**settings)


def _random_forest(kind: str, **settings: Any) -> Any:
    from sklearn import ensemble

    return getattr(ensemble, f"RandomForest{kind}")(100, random_state=0, **settings)


FORESTS = (
    Forest("XGBoost regression, 100 x depth 6", partial(_xgboost, "Regressor", 100, 6), 20, 10_000),
    Forest(
        "XGBoost 5 classes, 500 x depth 6", partial(_xgboost, "Classifier", 100, 6), 30, 10_000, 5
    ),
    Forest(
        "XGBoost binary, 500 x depth 8, NaN",
        partial(_xgboost, "Classifier", 500, 8, 0.03, colsample_bytree=0.3),
        *(100, 15_000, 2),
        missing=0.05,
    ),
    Forest(
        "LightGBM regression, 300 x 31 leaves", partial(_lightgbm, "Regressor", 300, 31), 50, 10_000
    ),
    Forest(
        "LightGBM binary, 200 x 127 leaves, NaN",
        partial(_lightgbm, "Classifier", 200, 127),
        *(50, 15_000, 2),
        missing=0.05,
    ),
    Forest(
        "LightGBM categories, 200 x 31 leaves",
        partial(_lightgbm, "Classifier", 200, 31),
        *(20, 15_000, 2),
        categorical=True,
    ),
    Forest("Random forest binary, 100 deep", partial(_random_forest, "Classifier"), 20, 10_000, 2),
    Forest("Random forest 5 classes, 100 deep", partial(_random_forest, "Classifier"), 20, 4000, 5),
    Forest(
        "Random forest regression, 100 deep",
        partial(_random_forest, "Regressor", max_features=0.3),
        *(20, 5000),
    ),
)
