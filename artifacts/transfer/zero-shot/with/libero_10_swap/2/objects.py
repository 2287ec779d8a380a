import numpy as np
import dataclasses
from scipy.spatial.transform import Rotation



def free_elbow(app, limit=-0.45):
    """If the elbow is locked nearly straight (joint_positions[3] over `limit`; moves towards the base then stall),
    rise and recover_posture, about 50 ticks. Returns whether it had to."""
    s=app.skills
    if s.get_state().joint_positions[3]<limit: return False
    s.move_linear([0,0,0.08],speed=0.4,tolerance=0.02); s.recover_posture()
    return True


def find_top(places, size, tol=0.025):
    """The 'top' Place (from find_places) whose (length, width) best fits `size`: a stove's burner, say. Use it rather than
    the SceneObject's centre, which shifts when a neighbour merges with it. None if none is within `tol` metres."""
    err=lambda p: float(np.abs(p.size[:2]-np.asarray(size)[:2]).max())
    return min((p for p in places if p.kind=='top' and err(p)<tol),key=err,default=None)
