"""Whether PyTorch is making a graph of the calls that it sees."""

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack


def is_tracing() -> bool:
    """A mode that only watches does not count: it may cover just one pass of a checkpoint."""
    modes = _get_current_dispatch_mode_stack() if torch._C._len_torch_dispatch_stack() else ()
    return bool(torch._C._is_tracing() or (modes and any(mode.is_infra_mode() for mode in modes)))
