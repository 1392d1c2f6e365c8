# A checkout has this folder at its top too, and importing it from there would load a second copy.
if __name__ != "waypost.tools":
    raise ModuleNotFoundError(f"No module named {__name__!r}. Waypost's is waypost.tools.", name=__name__)
