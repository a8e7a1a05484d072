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
        return floats and node.op in FORMULAS and not node.domain

    def compile(self, graph):
        # Numba builds a scalar into the loop. Any other weight is one more argument.
        scalars = {name: each[()] for name, each in graph.initializers.items() if not each.ndim}
        weights = {name: each for name, each in graph.initializers.items() if each.ndim}
        # A model's names may be any text, so none of them goes into the source.
        given = [*graph.inputs, *weights]
        made = [node.outputs[0] for node in graph.nodes]
        variable = {name: f"v{number}" for number, name in enumerate([*given, *scalars, *made])}
        lines = [f"def loop({', '.join(variable[name] for name in given)}):"]
        for node in graph.nodes:
            formula = FORMULAS[node.op].format(*(variable[name] for name in node.inputs))
            lines.append(f"    {variable[node.outputs[0]]} = {formula}")

        def ufunc(output):
            scope = {"np": np} | {variable[name]: value for name, value in scalars.items()}
            exec("\n".join([*lines, f"    return {variable[output]}"]), scope)
            return numba.vectorize([numba.float32(*[numba.float32] * len(given))])(scope["loop"])

        ufuncs = [ufunc(output) for output in graph.outputs]
        return lambda *arrays: tuple(each(*arrays, *weights.values()) for each in ufuncs)


if __name__ == "__main__":
    row = ortkit.TensorType("float32", ["n"])
    steps = [("Mul", "aa", "c"), ("Mul", "bb", "d"), ("Add", "cd", "e"), ("Sqrt", "e", "y")]
    nodes = [ortkit.Node(op, list(inputs), output) for op, inputs, output in steps]
    session = ortkit.Session(
        ortkit.Graph(nodes, inputs={"a": row, "b": row}, outputs={"y": row}), providers=[Fusing()]
    )
    print(session.run({"a": [3, 5], "b": [4, 12]})["y"].tolist())
