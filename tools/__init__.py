"""Voxhall's scripts. Run each from the repository's root, as in `python -m tools.bench.piper`."""
