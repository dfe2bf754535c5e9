"""The primitives that every kernel uses, and what the families' cost models share."""
