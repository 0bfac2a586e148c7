"""Why a volume is not growing, as a table of pure rules over its view."""
