"""How an ONNX graph ends: its last activation, and its head, whose input is the embedding."""

from typing import Any

_HEADS = {"Gemm", "MatMul", "Conv"}
# What may follow a head, and passes on its first input.
_RESHAPING = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Transpose"}
_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid"}
_SCALING = {"Add", "Mul"}


def ends_in_sigmoid(graph: Any, output: str) -> bool:
    makers = {name: node for node in graph.node for name in node.output}
    while (node := makers.pop(output, None)) and node.op_type in _RESHAPING:
        output = node.input[0]
    return node is not None and node.op_type == "Sigmoid"


def head_input(graph: Any, output: str) -> str | None:
    """The tensor that the last linear layer before `output` is given. None if there is no such."""
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        # Exporters store equal weights once, and copy them with Identity.
        is_copy = node.op_type == "Identity" and node.input[0] in constants
        if node.op_type == "Constant" or is_copy:
            constants.update(node.output)

    name = output
    while node := makers.pop(name, None):
        varying = [one for one in node.input if one not in constants]
        if node.op_type in _HEADS and len(varying) == 1:
            return str(varying[0])
        if node.op_type in _RESHAPING | _ACTIVATIONS:
            name = node.input[0]
        elif node.op_type in _SCALING and len(varying) == 1:
            name = varying[0]
        else:
            break
    return None


def with_features(model: Any, output: str) -> tuple[bytes, str] | None:
    """The model with the head's input as one more output, and that output's name."""
    name = head_input(model.graph, output)
    if name is None:
        return None
    extended = type(model)()
    extended.CopyFrom(model)
    extended.graph.node.add(op_type="Identity", input=[name], output=["tonearm/features"])
    extended.graph.output.add(name="tonearm/features")
    return extended.SerializeToString(), "tonearm/features"
