"""The driver, the compiler and launches. Knows nothing of any op, and alone imports cuda.bindings."""

import atexit

from .jit.temporary import remove_abandoned

# A `with multiprocessing.Pool()` block ends by terminating its workers, so their parent clears up after them,
# although it may never compile anything itself.
atexit.register(remove_abandoned)
