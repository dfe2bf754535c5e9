"""Products and dense convolutions under jax.jit, jax.grad and jax.vmap."""
