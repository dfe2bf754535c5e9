"""Plans products of different sizes that share a launch."""
