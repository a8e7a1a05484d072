"""A provider that compiles each chain of element-wise nodes into one loop. It needs Numba.

The engine makes a pass over memory for each node, and this makes one for the chain. That pays for
plain arithmetic on large arrays, but not for Exp, which the engine does with vector instructions.
"""

import numba
import numpy as np

import ortkit

FORMULAS = {
    "Add": "{} + {}",
    "Sub": "{} - {}",
    "Mul": "{} * {}",
    "Div": "{} / {}",
    "Neg": "-{}",
    "Abs": "abs({})",
    "Sqrt": "np.sqrt({})",
    "Exp": "np.exp({})",
}


class Fusing(ortkit.PythonProvider):
    def supports(self, node):
        floats = all(each.dtype == np.float32 for each in node.types.values())
        varies = not node.constants.issuperset(node.inputs)
        return floats and varies and node.op in FORMULAS and not node.domain

    def compile(self, graph):
        loops = [loop_for(graph, output) for output in graph.outputs]

        def compute(*arrays):
            values = {**graph.initializers, **dict(zip(graph.inputs, arrays, strict=True))}
            return tuple(loop(*map(values.get, names)) for loop, names in loops)

        return compute


def loop_for(graph, output):
    """A ufunc for one output, and the names of its arguments: only those, as they all broadcast."""
    variables, lines = {output: "v0"}, ["return v0"]  # a model's own names may be any text
    for node in reversed(graph.nodes):
        if result := variables.get(node.outputs[0]):
            operands = [variables.setdefault(name, f"v{len(variables)}") for name in node.inputs]
            lines.insert(0, f"{result} = {FORMULAS[node.op].format(*operands)}")
    # Numba builds a scalar into the loop, where an argument would keep it from using vectors.
    weights = {name: each for name, each in graph.initializers.items() if name in variables}
    scope = {variables[name]: each[()] for name, each in weights.items() if not each.ndim}
    names = [n for n in (*graph.inputs, *weights) if n in variables and variables[n] not in scope]
    source = f"def loop({', '.join(map(variables.get, names))}): {'; '.join(lines)}"
    exec(source, scope := {"np": np, **scope})
    return numba.vectorize([numba.float32(*[numba.float32] * len(names))])(scope["loop"]), names


if __name__ == "__main__":
    row = ortkit.TensorType("float32", ["n"])
    steps = [("Mul", "aa", "c"), ("Mul", "bb", "d"), ("Add", "cd", "e"), ("Sqrt", "e", "y")]
    nodes = [ortkit.Node(op, list(inputs), output) for op, inputs, output in steps]
    session = ortkit.Session(
        ortkit.Graph(nodes, inputs={"a": row, "b": row}, outputs={"y": row}), providers=[Fusing()]
    )
    print(session.run({"a": [3, 5], "b": [4, 12]})["y"].tolist())
