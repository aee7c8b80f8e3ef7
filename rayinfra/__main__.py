"""`python -m rayinfra`."""

from rayinfra.cli import main

main()
