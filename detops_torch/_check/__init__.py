"""`python -m detops_torch check`, which tests every operator on this machine."""
