"""Takes over torch's and CuPy's own products and convolutions."""
