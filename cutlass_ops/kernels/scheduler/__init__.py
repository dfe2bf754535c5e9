"""Tile schedulers: the order in which persistent blocks take the tiles of products, groups and sparse maps."""
