"""An accelerator made of CPU tensors, which keeps the rules of both CUDA and Apple's MPS.

It refuses mixed devices, `numpy()`, CPU generators, float64, matrix factorisations, and operators
from a second thread. It shows nothing of real kernels, or of their speed.
"""

import threading
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_align

NAME = "sim"

aten = torch.ops.aten
_PACKAGE = str(Path(torch_align.__file__).parent)
_FACTORISATIONS = {"eig", "eigh", "qr", "cholesky", "pinv", "svd", "lstsq"}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host must know the result, or its size, before it can go on.
_WAITING = {aten._local_scalar_dense, aten.equal, aten.allclose, aten._linalg_check_errors}
_WAITING |= {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim}
_WITHOUT_KERNEL = {aten.empty, aten.empty_strided, aten.empty_like, aten._unsafe_view}
_FACTORIES = "empty.memory_format empty_strided arange arange.start arange.start_step eye eye.m"
_AUTOCAST_TO_16 = "matmul mm bmm addmm baddbmm linear conv2d einsum prelu"
_AUTOCAST_TO_32 = "pow.Tensor_Scalar exp log rsqrt softmax.int cumsum sum sum.dim_IntList"


@dataclass
class Counts:
    """What a block asked of the device.

    Attributes:
        operators: Those that would launch a kernel; views do not.
        transfers: Copies in either direction, and waits for a result.
        places: The transfers by the library's file and line.
    """

    operators: int = 0
    transfers: int = 0
    places: Counter = field(default_factory=Counter)


_open_counts = []


@contextmanager
def counting():
    """Gives the `Counts` of the block."""
    _open_counts.append(Counts())
    try:
        yield _open_counts[-1]
    finally:
        _open_counts.pop()


def _count(operators=0, transfers=0):
    for counts in _open_counts:
        counts.operators += operators
        counts.transfers += transfers
        if transfers:
            lines = ((f.f_code.co_filename, line) for f, line in traceback.walk_stack(None))
            own = (f"{Path(file).name}:{line}" for file, line in lines if file.startswith(_PACKAGE))
            counts.places[next(own, "elsewhere")] += transfers


class DeviceTensor(torch.Tensor):
    """Says that it is on the device, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"the device has no {host.dtype}")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=f"{NAME}:0", **layout
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a tensor on the device must be copied to the host for NumPy")
        return self.detach().cpu().numpy()


def _check_thread():
    is_backward = torch._C._current_graph_task_id() >= 0  # The caller waits for autograd's thread.
    if not (is_backward or threading.current_thread() is threading.main_thread()):
        raise RuntimeError("the device was used from a second thread")


def _check_and_count(operator, args, kwargs, tensors):
    kind, on_host = operator.overloadpacket, [tensor for tensor in tensors if tensor.is_cpu]
    _check_thread()
    if _FACTORISATIONS.intersection(kind.__name__.split("_")):
        raise NotImplementedError(f"the device has no {operator}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator} on the device got a generator of the CPU's")
    if (kind is aten.copy_ and on_host) or kind in _WAITING or _is_for_host(kwargs):
        return _count(transfers=1)
    if kind in _INDEXING:  # Indices may come from the host, and a mask's count goes to it.
        indices = [index for index in args[1] if index is not None]
        _count(transfers=sum(index.is_cpu or index.dtype == torch.bool for index in indices))
        on_host = [tensor for tensor in on_host if not any(tensor is i for i in indices)]
    writes = operator._schema.is_mutable or kind in _INDEXING
    if any(tensor.ndim or (writes and tensor is args[0]) for tensor in on_host):
        raise RuntimeError(f"{operator} got tensors on both the device and the CPU")
    _count(operators=not (operator.is_view or kind in _WITHOUT_KERNEL))


def _is_for_host(kwargs):
    return kwargs.get("device") == torch.device("cpu")


def _dispatch(operator, args, kwargs):
    if operator is aten.convolution_overrideable.default:
        operator = aten.convolution.default
    elif operator is aten.convolution_backward_overrideable.default:
        operator = aten.convolution_backward.default
        args = (*args[:3], [len(args[2])], *args[3:])  # It also takes the size of the bias.
    elif operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return operator.decompose(*args, **kwargs)  # As autograd does, outside inference mode.
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    _check_and_count(operator, args, kwargs, tensors)
    results = _on_host(operator, args, kwargs)
    if _is_for_host(kwargs):
        return results
    given = {id(getattr(tensor, "host", tensor)): tensor for tensor in tensors}

    def wrap(result):
        if operator._schema.is_mutable and id(result) in given:
            return _reshaped_like(given[id(result)], result)
        if not operator.is_view:
            return DeviceTensor(result)
        with torch.inference_mode(tensors[0].is_inference()):
            return DeviceTensor(result)

    return tree_map_only(torch.Tensor, wrap, results)


def _on_host(operator, args, kwargs):
    args, kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    kwargs |= {"device": "cpu"} if "device" in kwargs else {}
    with torch.inference_mode(False), torch.no_grad():
        return operator(*args, **kwargs)


def _reshaped_like(tensor, host):
    """Some operators change the shape of the tensor that they write."""
    if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
        no_versions = torch._C._SetExcludeDispatchKeyGuard(
            torch._C.DispatchKey.ADInplaceOrView, True
        )
        with torch._C._DisableTorchDispatch(), no_versions:
            tensor.data = DeviceTensor(host)
    return tensor


def _make(operator, *args, **kwargs):
    _check_thread()
    _count(operators=operator.overloadpacket not in _WITHOUT_KERNEL)
    return DeviceTensor(_on_host(operator, args, kwargs))


def _copy(source, target, non_blocking=False):
    """How `torch.tensor(..., device=...)` arrives."""
    _count(transfers=1)
    _on_host(aten.copy_.default, (target, source), {})
    return target


def _autocast(operator, is_lowered, *args, **kwargs):
    dtype = torch.get_autocast_dtype(NAME) if is_lowered else torch.float32
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
    with torch._C._ExcludeDispatchKeyGuard(keys):
        cast = tree_map_only(
            DeviceTensor, lambda t: t.to(dtype) if t.is_floating_point() else t, args
        )
        return operator(*cast, **kwargs)


def _operators(names):
    pairs = (name.partition(".")[::2] for name in names.split())
    return [getattr(getattr(aten, name), overload or "default") for name, overload in pairs]


@cache  # Which also keeps the libraries alive.
def _register():
    class Backend(backend_registration._DummyBackendModule):
        get_amp_supported_dtype = staticmethod(lambda: [torch.float16, torch.bfloat16])
        get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
        set_rng_state = staticmethod(lambda state, device=None: None)

    backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
    kernels, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    kernels.impl("_copy_from", _copy, "PrivateUse1")
    for operator in _operators(_FACTORIES):
        kernels.impl(operator, partial(_make, operator), "PrivateUse1")
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, is_lowered in ((_AUTOCAST_TO_16, True), (_AUTOCAST_TO_32, False)):
        for operator in _operators(names):
            kernels.impl(operator, partial(_autocast, operator, is_lowered), "AutocastPrivateUse1")
    return kernels, fallbacks


def simulated_device():
    """Registers it for the rest of the process, which must not have run a backward pass yet."""
    _register()
    return torch.device(NAME, 0)
