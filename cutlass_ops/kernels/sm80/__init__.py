"""The portable family, for sm_80 and later: cp.async and mma.sync."""
