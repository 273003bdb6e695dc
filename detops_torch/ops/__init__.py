"""One module per family: its functions, modules, fake kernels and backward functions."""
