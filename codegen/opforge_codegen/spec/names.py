"""What a spec may call its package, ops, parameters and locals."""

import keyword
import re
import sys

#: What every generated package exports beside its ops.
RUNTIME_EXPORTS = (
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
)
SUITE_EXPORTS = ("infer", "registry", "supports")

_STATEMENTS = ("DEF", "ELIF", "ELSE", "IF", "cdef", "cimport", "cpdef", "ctypedef", "include")
#: What no variable in Cython may be called.
CYTHON_WORDS = (*_STATEMENTS, "NULL", "complex", "range", "sizeof")

_TAKEN_PACKAGES = sys.stdlib_module_names | {
    *_STATEMENTS,
    *("Cython", "cpython", "cython", "libc"),
    "ml_dtypes",
    "numpy",
    "opforge_codegen",
    "opforge_runtime",
    "threadpoolctl",
}


def fault(name: str) -> str | None:
    """Why `name` cannot be a name, if it cannot.

    Generated code keeps leading and doubled underscores for itself.
    """
    if keyword.iskeyword(name):
        return f"{name!r} is a Python keyword, so it cannot be a name"
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or "__" in name:
        return (
            f"{name!r} is not a valid name: use up to 64 ASCII letters, digits and single "
            "underscores, starting with a letter"
        )
    return None


def op_fault(name: str) -> str | None:
    if name in RUNTIME_EXPORTS + SUITE_EXPORTS:
        return f"every generated package has its own {name!r}; give the op another name"
    return fault(name)


def package_fault(name: str) -> str | None:
    if name in _TAKEN_PACKAGES:
        return f"a package named {name!r} would hide a module, or be a word of Cython's"
    return fault(name)
