"""Each family's device driver. It gets a call that has been checked already."""

from opforge_runtime.device.families import elementwise, indexed, moves

DRIVERS = {
    "map": elementwise.run_map,
    "take": indexed.run_take,
    "bag": indexed.run_bag,
    "scatter_add": indexed.run_scatter_add,
    "diagonal": moves.run_diagonal,
    "reshape": moves.run_reshape,
    "stack": moves.run_stack,
    "unstack": moves.run_unstack,
}
#: The families that compute, and so need a device's float64. The others only move bits.
ARITHMETIC = ("map", "bag", "scatter_add")
