"""From a problem to a program: panels, rewrites, and the planners of products, convolutions and groups."""
