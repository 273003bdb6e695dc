"""The subclasses that convert() gives to a model's modules.

Pickled models name these classes, so none may move or change its name. Their __init__ never runs
on a converted module; `_added_state` lists any attribute that convert() must add. TorchScript
cannot compile super(), so a class that needs a stock method binds it under another name.
"""
