"""Stand-ins for the CUDA extensions that research code ships, and that no longer compile.

Each module has a `stand_in(host, name)`, which `install` calls when the real import has failed.
The functions have the positional arguments of the extension's. `im2col_step` only limits its
scratch memory, so they ignore it.
"""
