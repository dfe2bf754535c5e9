"""Plans convolutions: as products on either family, or for thin groups with direct kernels."""
