"""`opforge test`: holds a built package to its references, its bodies and its examples."""
