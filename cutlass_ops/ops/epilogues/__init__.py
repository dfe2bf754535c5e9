"""Epilogue functions and reductions: from the user's Python to typed expressions and to lowered jobs."""
