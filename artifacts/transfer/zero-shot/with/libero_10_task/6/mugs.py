import numpy as np
from objects import nearest_like
from objects import pick_retry



def rim_circle(frames, obj, band=0.008):
    """(world x, y of the middle, radius) of the round rim of SceneObject `obj` (a mug), fitted to the top `band` metres of it
    in `frames` (a list of Frames). Use it since a handle shifts `.center` by 1-2 cm and `.body` may be None. No tick.
    Falls back on `.body` or `.center`, and half the width, if too little of the rim is seen."""
    p=np.vstack([f.points().reshape(-1,3) for f in frames]); p=p[np.isfinite(p).all(1)]
    p=p[(abs(p[:,2]-obj.top)<band)&(np.linalg.norm(p[:,:2]-obj.center[:2],axis=1)<obj.size[0]/2+0.01)][:,:2]
    if len(p)<20:
        return np.array(obj.center[:2] if obj.body is None else obj.body), obj.size[1]/2
    q=p
    for _ in range(4):
        s=np.linalg.lstsq(np.c_[2*q,np.ones(len(q))],(q**2).sum(1),rcond=None)[0]
        c=s[:2]; r=np.sqrt(s[2]+c@c)
        e=abs(np.linalg.norm(p-c,axis=1)-r); q=p[e<=np.quantile(e,0.85)]
    return c,float(r)
