"""float64 and complex128 on int8 tensor cores, by residues. docs/dtypes.md derives the method and its error."""
