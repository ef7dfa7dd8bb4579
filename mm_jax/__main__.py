"""`python -m mm_jax` is the `mm-jax` command."""

from mm_jax.cli import main

if __name__ == "__main__":
    main()
