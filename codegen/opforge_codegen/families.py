"""The kernel families that `template:` can name, and the roles in each.

A family's shape rule and driver live in `opforge_runtime.families`, under the same name.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from opforge_codegen.model import Form, Packing


@dataclass(frozen=True)
class Role:
    """A part that one parameter plays."""

    form: Form
    doc: str
    required: bool = False
    #: Whether its argument may be None.
    nullable: bool = False
    #: The dtype group that an index role is limited to. Other arrays hold the op's data.
    group: str | None = None
    choices: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    keyword_only: bool = False


@dataclass(frozen=True)
class Family:
    doc: str
    roles: Mapping[str, Role]
    #: Exactly one of these roles must be played.
    one_of: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    packings: tuple[Packing, ...] = (Packing.ARRAY,)
    #: The dtype group that its data is limited to.
    group: str = "all"
    sums: bool = False
    promotes: bool = False
    views: bool = False
    #: The backends that it does not run on.
    lacks: tuple[str, ...] = ()


_DATA = Role(Form.ARRAY, "the input", required=True)
_INDEX = Role(Form.ARRAY, "positions in the table", required=True, group="integer")
_PADDING = Role(Form.INT, "a row that counts as zeros", nullable=True, excludes=("start",))
_START = Role(Form.INT, "the whole table's row that this shard starts at")
_OFFSET = Role(Form.INT, "which diagonal")
_NEGATIVE = ("negative_indices", "indices may count from the end")
_MODE = Role(Form.CHOICE, "how a bag is reduced", choices=("sum", "mean"))
_BAG_ROLES = {
    "offsets": Role(
        Form.ARRAY, "where each bag starts", nullable=True, group="integer", needs=("mode",)
    ),
    "weights": Role(Form.ARRAY, "a factor for each index", nullable=True, needs=("mode",)),
}

FAMILIES = {
    "take": Family(
        "Copies the slices of a table that an index names.",
        {
            "table": _DATA,
            "index": _INDEX,
            "axis": Role(Form.INT, "the indexed axis; without it the table is 2-d"),
            "padding": _PADDING,
            "start": _START,
            "height": Role(Form.INT, "the whole table's rows", nullable=True, needs=("start",)),
        },
        options=(_NEGATIVE,),
    ),
    "bag": Family(
        "Sums groups of a table's rows.",
        {"table": _DATA, "index": _INDEX, "mode": _MODE, "padding": _PADDING, **_BAG_ROLES},
        group="floating",
        sums=True,
    ),
    "scatter_add": Family(
        "Adds slices into a table of zeros: the gradient of `take`, or with `mode`, of `bag`.",
        {
            "source": _DATA,
            "index": _INDEX,
            "shape": Role(Form.SHAPE, "the table's shape", excludes=("mode",)),
            "axis": Role(Form.INT, "the indexed axis", needs=("shape",)),
            "rows": Role(Form.INT, "the rows of a 2-d table"),
            "padding": _PADDING,
            "start": _START,
            "mode": _MODE,
            **_BAG_ROLES,
        },
        one_of=("shape", "rows"),
        options=(_NEGATIVE,),
        packings=(Packing.ARRAY, Packing.SPARSE),
        sums=True,
    ),
    "diagonal": Family(
        "Puts a vector, or ones, on a matrix's diagonal, or reads a diagonal.",
        {
            "source": Role(Form.ARRAY, "a vector to place, or a matrix to read"),
            "offset": _OFFSET,
            "fill": Role(Form.SCALAR, "the value off the diagonal", needs=("source",)),
            "shape": Role(Form.SHAPE, "the result's shape", needs=("source",)),
            "rows": Role(Form.INT, "the rows of a matrix with ones", needs=("dtype",)),
            "columns": Role(Form.INT, "its columns", nullable=True, needs=("rows",)),
            "dtype": Role(Form.DTYPE, "its dtype", needs=("rows",)),
            "like": Role(Form.LIKE, "an array of its kind", nullable=True, needs=("rows",)),
        },
        one_of=("source", "rows"),
    ),
    "reshape": Family(
        "Gives the same elements another shape, as a view where possible.",
        {
            "source": _DATA,
            "first": Role(Form.INT, "the first axis to merge", needs=("last",)),
            "last": Role(Form.INT, "the last axis to merge", needs=("first",)),
            "split": Role(Form.INT, "the first axis that goes into a matrix's columns"),
            "shape": Role(Form.SHAPE, "the result's shape"),
        },
        one_of=("first", "split", "shape"),
        views=True,
    ),
    "stack": Family(
        "Joins arrays along a new axis.",
        {
            "sources": Role(Form.ARRAYS, "the arrays", required=True),
            "axis": Role(Form.INT, "the new axis"),
        },
        promotes=True,
    ),
    "unstack": Family(
        "Splits an array along an axis.",
        {"source": _DATA, "axis": Role(Form.INT, "the axis to remove")},
        packings=(Packing.MANY,),
    ),
    "collective": Family(
        "Gives every process of a group the arrays of them all.",
        {
            "source": _DATA,
            "group": Role(Form.GROUP, "the processes", required=True, nullable=True),
            "concat": Role(Form.BOOL, "whether to join along axis 0, and not a new one"),
            "wait": Role(Form.BOOL, "whether to return the result, or a task", keyword_only=True),
        },
        lacks=("opencl",),
    ),
}
