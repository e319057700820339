"""What every generated package runs on. It names no op."""

from opforge_runtime.device.checks import deferred_index_checks, synchronize
from opforge_runtime.dims import Dim
from opforge_runtime.errors import DTypeError
from opforge_runtime.results import SparseRows, Spec
from opforge_runtime.settings import empty_cache, get_num_threads, set_num_threads, show_config

__all__ = [
    "DTypeError",
    "Dim",
    "SparseRows",
    "Spec",
    "deferred_index_checks",
    "empty_cache",
    "get_num_threads",
    "set_num_threads",
    "show_config",
    "synchronize",
]
__version__ = "0.2.0"
