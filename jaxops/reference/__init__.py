"""Each engine in pure `jax.numpy`: `implementation="reference"`, and platforms with no kernel."""
