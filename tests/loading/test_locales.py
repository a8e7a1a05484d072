"""Text models on a machine without en_US.UTF-8. Where it is installed, they load as they are."""

import pickle

import numpy as np
import pytest
from onnx import helper
from support import models, need

import ortkit

WORDS = ["Hello", "ÉCOLE", "Straße", "ДОМ"]
LOWER = [word.lower() for word in WORDS]
X, Y = (models.tensor(name, "O", ["n"]) for name in "xy")


def lower(output="y", **attributes):
    return models.node(
        "StringNormalizer", ["x"], [output], case_change_action="LOWER", **attributes
    )


def result(session, **more):
    return session.run({"x": WORDS, **more})["y"].tolist()


@pytest.mark.core
@pytest.mark.parametrize("attributes", [{}, {"is_case_sensitive": 1}], ids=["at load", "at run"])
def test_case_is_changed_beyond_ascii(attributes):
    assert result(ortkit.Session(models.build([lower(**attributes)], [X], [Y]))) == LOWER


@pytest.mark.posix
@pytest.mark.parametrize("locale", ["en_US.UTF-8", "C.UTF-8"])
def test_a_named_locale_in_a_subgraph(locale):
    branch = helper.make_graph([lower("r", locale=locale)], "b", [], [models.tensor("r", "O")])
    choice = models.node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    model = models.build([choice], [X, models.tensor("c", "bool", [])], [Y])
    assert result(ortkit.Session(model), c=True) == LOWER


@pytest.mark.posix
@pytest.mark.parametrize("sensitive", [0, 1])
def test_no_locale_stands_in_for_another_language(sensitive):
    model = models.build([lower(locale="xx_XX.UTF-8", is_case_sensitive=sensitive)], [X], [Y])
    with pytest.raises(ortkit.Error, match="needs the locale 'xx_XX.UTF-8'.*locale-gen"):
        result(ortkit.Session(model))


def test_with_external_data_the_cache_and_a_pickle(tmp_path):
    model = models.matmul(np.eye(64, dtype="f") * 2)
    node = models.node("StringNormalizer", ["text"], ["small"], case_change_action="LOWER")
    model.graph.node.append(node)
    model.graph.input.append(models.tensor("text", "O", ["n"]))
    model.graph.output.append(models.tensor("small", "O", ["n"]))
    path = models.save_with_external_data(model, tmp_path / "m.onnx")
    cache = ortkit.Cache(tmp_path / "cache")
    sessions = [ortkit.Session(path, cache=cache) for _ in range(2)]
    for session in [*sessions, pickle.loads(pickle.dumps(sessions[0]))]:
        results = session.run({"x": np.ones((1, 64)), "text": WORDS})
        assert results["small"].tolist() == LOWER and (results["y"] == 2).all()
    assert len(cache.entries()) == 1


def test_a_scikit_learn_pipeline():
    skl2onnx = need("skl2onnx")
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = np.array(["The Cat sat", "the DOG ran", "Cat and dog"], object)
    fitted = TfidfVectorizer().fit(texts)
    types = [("text", skl2onnx.common.data_types.StringTensorType([None]))]
    model = skl2onnx.convert_sklearn(fitted, initial_types=types)
    [scores] = ortkit.Session(model).run({"text": texts}).values()
    np.testing.assert_allclose(scores, fitted.transform(texts).toarray(), atol=1e-6)
