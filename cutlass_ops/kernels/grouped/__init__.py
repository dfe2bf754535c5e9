"""The kernel that checks the offsets of a grouped product."""
