"""Benchmarks of pusu against peer libraries. docs/benchmarks.md describes the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD_DIRECTORY = ROOT / "build" / "bench"
