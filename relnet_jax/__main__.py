"""`python -m relnet_jax` is the `relnet` command."""

from relnet_jax.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
