"""`python -m pusu` is the `pusu` command."""

from pusu.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
