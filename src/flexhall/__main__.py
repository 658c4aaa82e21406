"""Entry point for `python -m flexhall`."""

from flexhall.cli import main

main()
