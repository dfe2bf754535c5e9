"""Work, arrays, dtypes and GPUs as plain data, which every other package speaks in."""
