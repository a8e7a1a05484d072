import pytest

from ortkit.capi.messages import plain_message


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        ("Plain words (and brackets).", "Plain words (and brackets)."),
        ("/src/a/model.cc:181 ns::Model::Model(ns::Proto&&, const T*) Too new", "Too new"),
        ("Failed: model.cc:18 Load Too new", "Failed: Too new"),
        (
            "Node 'a': /s/f.h:4 void ns::F<T>::Go(int) const [with T = int] n == 1 was false. Why",
            "Node 'a': Why",
        ),
        ("/s/f.cc:4 ns::Go(int)::<lambda(int)> Why (really)", "Why (really)"),
        ("From a failed:/s/f.cc:4 ns::Go(int) Why", "From a failed: Why"),
        ("Tensor w failed.f.cc:4 Go Why", "Tensor w failed. Why"),
        (r"It failed:D:\a\f.cc:4 ns::Go Why", "It failed: Why"),
        (r"D:\a\f.cc:4 ns::Go Why", "Why"),
        ("[ONNXRuntimeError] : 1 : FAIL : name \x1b[2J", r"name \x1b[2J"),
    ],
)
def test_the_cpp_is_taken_out(detail, expected):
    assert plain_message(detail) == expected
