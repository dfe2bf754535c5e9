"""The thin family: products that memory limits, and integer ones, by multiply-adds straight from global memory."""
