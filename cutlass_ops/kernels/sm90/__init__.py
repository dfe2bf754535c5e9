"""The Hopper family: one warp-specialised, persistent main loop with exchangeable loaders."""
