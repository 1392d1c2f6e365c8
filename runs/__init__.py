# A checkout has this folder at its top too, and importing it from there would load a second copy.
if __name__ != "waypost.runs":
    raise ModuleNotFoundError(f"No module named {__name__!r}. Waypost's is waypost.runs.", name=__name__)
