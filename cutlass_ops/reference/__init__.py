"""NumPy execution of lowered problems: the back end without a GPU, and the check on tuning."""
