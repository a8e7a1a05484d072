"""Providers in Python that the tests share. They are importable, for pickles."""

import ortkit


class Taking(ortkit.PythonProvider):
    """Takes the nodes of some operators, and computes every group by one function."""

    def __init__(self, ops, function):
        self.ops, self.function = ops, function

    def supports(self, node):
        return node.op in self.ops

    def compile(self, graph):
        return self.function


class Nested(ortkit.PythonProvider):
    """Runs each group in a session of its own, and remembers what it was shown."""

    def __init__(self, wanted=None):
        self.wanted, self.nodes, self.graphs = wanted, [], []

    def supports(self, node):
        self.nodes.append(node)
        return self.wanted is None or self.wanted(node)

    def compile(self, graph):
        self.graphs.append(graph)
        return ortkit.Session(graph.to_onnx(), threads=1, optimize="none").function()
