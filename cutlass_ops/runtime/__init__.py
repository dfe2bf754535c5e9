"""The driver, the compiler and launches. Knows nothing of any op, and alone imports cuda.bindings."""
