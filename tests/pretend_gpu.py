"""Runs code for CUDA on the CPU, and raises where a tensor is on the wrong side. It checks placement only."""

import contextlib
import types
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
# These may take tensors from both sides.
_CROSSING = {"copy_", "__set__", "backward", "_has_compatible_shallow_copy_type"}
_HOST_ONLY = {"numpy", "__array__"}


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakSet()  # a view is where its storage is

    def holds(self, tensor):
        return tensor.untyped_storage() in self.storages

    def placed(self, result):
        self.storages.update(one.untyped_storage() for one in _tensors(result))
        return result

    def moved(self, tensor, to_gpu):
        if self.holds(tensor) == to_gpu:
            return tensor
        return self.placed(tensor.clone()) if to_gpu else tensor.clone()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__":
            wanted = function.__self__.__name__
            return _PROPERTIES[wanted] if wanted in _PROPERTIES and self.holds(args[0]) else function(*args)
        if name in ("cpu", "cuda"):
            return self.moved(args[0], name == "cuda")
        if name == "pin_memory":
            return args[0].clone()
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            to_gpu = self.holds(args[0]) if device is None else device.type == "cuda"
            if isinstance(args[1:] and args[1], torch.Tensor):
                to_gpu = self.holds(args[1])
            result = args[0].to(dtype or args[0].dtype, copy=copy)
            return self.moved(result if result is args[0] or not self.holds(args[0]) else self.placed(result), to_gpu)
        if (device := kwargs.get("device")) is not None and torch.device(device).type != "meta":
            return self.moved(function(*args, **kwargs | {"device": "cpu"}), torch.device(device).type == "cuda")

        tensors = _tensors((args, kwargs))
        if name in _CROSSING or not any(map(self.holds, tensors)):
            return function(*args, **kwargs)
        if name in _HOST_ONLY:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):  # indices may come from the host
            tensors = _tensors(args[2:]) if _tensors(args[1]) else []
        elif name == "__setitem__" and not _tensors(args[1]):  # a copy into a slice
            return function(*args)
        written = _tensors([args[:1] if name.endswith("_") and not name.endswith("__") else (), kwargs.get("out")])
        if any(not self.holds(one) for one in [*written, *(one for one in tensors if one.dim())]):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu, in {name}.")
        result = function(*args, **kwargs)
        self.placed([one for one in _tensors(result) if not any(one is given for given in tensors)])
        return result


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


@contextlib.contextmanager
def pretend_gpu():
    with pytest.MonkeyPatch.context() as patch, PretendGpu() as mode:
        properties = types.SimpleNamespace(total_memory=2**34, uuid="0")
        answers = {"is_available": True, "device_count": 1, "get_device_name": "", "get_device_properties": properties}
        for name, answer in (answers | dict.fromkeys(("_lazy_init", "manual_seed", "set_device"))).items():
            patch.setattr(torch.cuda, name, lambda *arguments, answer=answer: answer)
        fork = torch.random.fork_rng
        patch.setattr(torch.random, "fork_rng", lambda devices: fork([]))
        yield mode
