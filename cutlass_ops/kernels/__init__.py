"""The device code, and the Python that instantiates it and packs its arguments."""
