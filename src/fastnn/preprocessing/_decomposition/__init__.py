"""How PCA and ZCA find their principal axes. `routes.py` is the way in."""
