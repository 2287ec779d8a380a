import numpy as np
import dataclasses
from scipy.spatial.transform import Rotation



def find_top(places, size, tol=0.025):
    """The 'top' Place (from find_places) whose (length, width) best fits `size`: a stove's burner, say. Use it rather than
    the SceneObject's centre, which shifts when a neighbour merges with it. None if none is within `tol` metres."""
    err=lambda p: float(np.abs(p.size[:2]-np.asarray(size)[:2]).max())
    return min((p for p in places if p.kind=='top' and err(p)<tol),key=err,default=None)
