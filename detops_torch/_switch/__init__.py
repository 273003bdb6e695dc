"""How `convert` puts a model on detops, for any library. `rule.py` is the place to start."""
