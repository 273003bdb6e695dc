"""The subclasses that convert() gives to a model's modules.

Pickled models name these classes, so none may move or change its name. They add no state, since
their __init__ never runs, and never call super(), which TorchScript cannot compile.
"""
