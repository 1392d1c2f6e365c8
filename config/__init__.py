# A checkout has this folder at its top too, and importing it from there would load a second copy.
if __name__ != "waypost.config":
    raise ModuleNotFoundError(f"No module named {__name__!r}. Waypost's is waypost.config.", name=__name__)
