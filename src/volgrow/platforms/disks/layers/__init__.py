"""One module for each kind of layer: how it is read, how far it can grow, and the commands that grow it."""
