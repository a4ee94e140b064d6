"""Builds an ONNX graph, a node at a time."""

from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from her.errors import InputError

OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes on robots


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, operation: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node. An input is an earlier node's name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"{operation}_{len(self._nodes)}"
        # onnxruntime 1.19 names a fused node after an original, and refuses two of one name.
        self._nodes.append(helper.make_node(operation, names, [name], name=name, **attributes))
        return name

    def input(self, name: str, shape: tuple[int, ...]) -> str:
        name = "observation/action" if name == "action" else name  # the output has that name
        if name in {one.name for one in self._inputs}:
            raise InputError(f"The observation has an entry {name}, and the graph needs that name. Rename the entry.")
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape]))
        return name

    def output(self, name: str, shape: tuple[int, ...], kind: int) -> None:
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))

    def clip(self, value: str, low: Any, high: Any, name: str = "") -> str:
        return self("Min", self("Max", value, np.float32(low)), np.float32(high), name=name)

    def inline(self, model: onnx.ModelProto, value: str) -> str:
        """Passes a value through a model with one input and one output."""
        graph = compose.add_prefix(model, "actor/").graph
        self("Identity", value, name=graph.input[0].name)
        self._nodes += graph.node
        self._constants += graph.initializer
        return graph.output[0].name

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "policy", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, producer_name="her", opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)  # lists are indices
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
