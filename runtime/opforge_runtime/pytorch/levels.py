"""What a tensor means to autograd, in either mode and at every level of `torch.func`."""

from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad


def expects_gradient(value: Any) -> bool:
    """Whether a derivative would be lost, if the tensors in `value` were read as plain numbers."""
    if isinstance(value, (list, tuple)):
        return any(expects_gradient(item) for item in value if type(item) not in (int, float))
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
        return _has_tangent(value)
    # A tensor tells only of the innermost transform.
    transform = retrieve_current_functorch_interpreter()
    if transform.key() == _functorch.TransformType.Jvp and _has_tangent(value):
        return True
    if _functorch.maybe_get_level(value) == transform.level():
        value = _functorch.get_unwrapped(value)
    with transform.lower():
        return expects_gradient(value)


def _has_tangent(x: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None
