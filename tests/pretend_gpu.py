"""A GPU for a CPU build of torch: tensors that claim another device, hold real data, and obey CUDA's or Apple's rules.

Registering the device changes the process for good, so only ``tests.gpu_cases`` imports this, in a process of its own.
Kernels, streams and NCCL are not imitated.
"""

import builtins
import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from trajmetrics._core import tensors

_setup_privateuseone_for_python_backend("gpu")
GPU = torch.device("gpu", 0)
INDEXING = {"index", "index_put", "_index_put_impl"}
#: What deterministic mode refuses on CUDA, in some supported version of torch.
NOT_DETERMINISTIC = {"bincount", "histc", "kthvalue", "median", "nanmedian", "put", "nll_loss_forward"}
#: Each time that the host waited for the device.
waits = []


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_mps = False

    def __new__(cls, data):
        assert not (cls.is_mps and data.dtype == torch.float64), "Apple's GPUs have no float64"
        shape = data.shape, data.stride(), data.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *shape, dtype=data.dtype, device=GPU)
        tensor.held = data
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})

    def tolist(self):
        waits.append("tolist")
        return self.held.tolist()

    def __deepcopy__(self, memo):
        return self.clone()

    def __repr__(self):
        return f"OnGpu({self.held})"


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def held(tree):
    return tree_map(lambda value: value.held if isinstance(value, OnGpu) else value, tree)


def dispatch(function, args, kwargs):
    given = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    name, target = function.overloadpacket.__name__.strip("_"), kwargs.get("device")
    from_gpu = any(isinstance(tensor, OnGpu) for tensor in given)
    if not from_gpu and (target is None or target.type != GPU.type):
        return function(*args, **kwargs)
    to_gpu = isinstance(args[0], OnGpu) if name == "copy" else target is None or target.type == GPU.type
    hosts = [tensor for tensor in given if not isinstance(tensor, OnGpu)]
    if name in ("copy", "to_copy"):
        if not to_gpu or (hosts and not kwargs.get("non_blocking")):
            waits.append(name)
        assert not (OnGpu.is_mps and kwargs.get("non_blocking")), "on Apple's GPUs this upload may be corrupt"
    elif from_gpu:
        check_rules(function, name, args, kwargs, hosts)

    result = function(*held(args), **held(kwargs) | ({} if target is None else {"device": torch.device("cpu")}))
    if not to_gpu:
        return result
    result = tree_map(lambda value: OnGpu(value) if isinstance(value, torch.Tensor) else value, result)
    return return_and_correct_aliasing(function, args, kwargs, result) if from_gpu and name != "to_copy" else result


def check_rules(function, name, args, kwargs, hosts):
    indexing = name in INDEXING or name == "index_put_impl"
    if indexing and isinstance(args[0], OnGpu):  # indices may stay on the host
        hosts = [tensor for tensor in hosts if all(tensor is not index for index in args[1])]
    if indexing or torch.Tag.pointwise in function.tags or name.startswith(("masked_fill", "fill", "iand", "ior")):
        hosts = [tensor for tensor in hosts if tensor.ndim or (tensor is args[0] and function._schema.is_mutable)]
    assert not hosts, f"{function} mixes devices"

    if indexing:
        reads = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags)
    if reads:
        waits.append(name)

    first = args[0] if isinstance(args[0], torch.Tensor) else torch.zeros(0)
    floats = first.is_floating_point()
    assert name not in NOT_DETERMINISTIC, f"deterministic mode refuses {function}"
    assert not (name == "cumsum" and floats), "deterministic mode refuses a cumsum of floats"
    assert not (name == "scatter_reduce" and args[4] in ("sum", "mean", "prod")), (
        f"deterministic mode refuses {args[4]}"
    )
    assert floats or name not in ("mm", "bmm", "addmm", "mv", "dot"), "CUDA has no integer matmul"
    if OnGpu.is_mps:
        assert first.dtype != torch.int64 or name not in ("index_add", "scatter_add", "scatter_reduce"), f"int64 {name}"
        assert kwargs.get("alpha") != 0, "on Apple's GPUs, alpha=0 may drop a NaN"


@contextlib.contextmanager
def pretending(apple):
    OnGpu.is_mps = apple
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) then goes through the mode
    tensors.type = lambda value: torch.Tensor if isinstance(value, OnGpu) else builtins.type(value)  # cache constants
    with Factories(), torch.autograd.set_multithreading_enabled(False):
        yield
