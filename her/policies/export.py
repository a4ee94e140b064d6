"""Writes a policy as one ONNX graph, by tracing the code that it acts with."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from her.errors import InputError
from her.formats import storage
from her.policies.policy import Policy
from her.user_code.portable import with_tensors

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes on robots


class _Step(torch.nn.Module):
    """From raw observations to actions in the task's units. The caller hands `next_memory` back as `memory`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy: Any = with_tensors(policy)
        actor = getattr(self.policy, "custom_actor", None)
        self.actor = actor and actor.module  # the tracer takes weights only from the modules that this one holds
        spec = policy.observation_spec
        frames = (self.policy.frames,) if spec.form == "image" else ()
        self.shapes = [("/".join(path), spec.shapes[key]) for key, path in spec.images.items()]
        self.shapes += [(one.name, frames + one.raw_shape) for key in spec.shapes for one in spec.entries(key)]
        self.shapes += [("memory", (policy.memory_size,))] * bool(policy.memory_size)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spec = self.policy.observation_spec
        given = dict(zip((name for name, _ in self.shapes), inputs, strict=True))
        nothing = inputs[0].reshape(inputs[0].shape[0], -1)[:, :0]
        observations = {key: given.get("/".join(spec.images.get(key, [key]))) for key in spec.shapes}
        for key, entries in spec.sources.items():
            observations[key] = torch.cat([one.flat(given[one.name]) for one in entries] or [nothing], 1)
        results = self.policy.step(observations, inputs[-1] if self.policy.memory_size else nothing)
        return results[: 1 + bool(self.policy.memory_size)]


def export(policy: Policy, out: Path) -> None:
    if type(policy).step is Policy.step:
        raise InputError(
            f"A policy of {policy.origin.get('algo')} is several networks and their memory, which one graph does not "
            "hold. It runs with her.load_policy, which needs only NumPy."
        )
    step = _Step(policy).eval()
    names = ["observation/action" if name == "action" else name for name, _ in step.shapes]  # the output has that name
    if taken := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The observation has an entry {taken[0]}, and the graph needs that name. Rename the entry.")
    outputs = {"action": policy.action_spec.low.shape}
    outputs |= {"next_memory": (policy.memory_size,)} if policy.memory_size else {}
    model = _traced(step, names, list(outputs))
    # The tracer drops an input that the policy ignores, but callers give all of them.
    del model.graph.input[:]
    for name, (_, shape) in zip(names, step.shapes, strict=True):
        model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape]))
    for output, (name, shape) in zip(model.graph.output, outputs.items(), strict=True):
        output.CopyFrom(helper.make_tensor_value_info(name, output.type.tensor_type.elem_type, ["batch", *shape]))
    model.producer_name, model.producer_version, model.ir_version = "her", "", _IR_VERSION
    helper.set_model_props(model, {"format_version": str(FORMAT_VERSION), "origin": json.dumps(policy.origin)})
    onnx.checker.check_model(model, full_check=True)
    storage.write_atomically(out, model.SerializeToString())


def _traced(step: _Step, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    content: Any = io.BytesIO()
    example = tuple(torch.zeros(2, *shape) for _, shape in step.shapes)
    names: dict[str, Any] = {"input_names": inputs, "output_names": outputs}
    names["dynamic_axes"] = {name: {0: "batch"} for name in inputs + outputs}
    try:
        with warnings.catch_warnings(action="ignore"):
            # A branch on a tensor's values would be frozen as it went for the example. Constants may be.
            warnings.simplefilter("error", torch.jit.TracerWarning)
            warnings.filterwarnings("ignore", ".*registered as constants")
            # The newer exporter cannot write an opset this old.
            torch.onnx.export(step, example, content, opset_version=_OPSET, dynamo=False, **names)
    except (RuntimeError, TypeError, torch.jit.TracerWarning) as error:
        raise InputError(
            f"torch cannot export this policy: {str(error).splitlines()[0]} Build your actor, inputs and planners from "
            f"operations of ONNX opset {_OPSET}, with `where` in place of branches, and x.shape[0] in place of len(x)."
        ) from error
    return onnx.load_from_string(content.getvalue())
