"""Tests every operator on this machine: for the `check` command, and before a GPU's first use."""
