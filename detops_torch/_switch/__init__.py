"""How `install` and `convert` put a program on detops. Read `hosts.py` first, then `rule.py`."""
