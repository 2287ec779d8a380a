import numpy as np
from dimos_runtime import Dimos


def bowl(os):
    return min(os,key=lambda x:np.abs(x.size-[.111,.111,.051]).sum()+abs(x.hollow-.044))


def policy(app: Dimos) -> None:
    s=app.skills
    b=bowl(s.find_objects());h=s.find_handles()[0]
    r=s.pull(h,.16);print(b.center,h,r)
    for k in range(2):
        print(s.propose_grasps(b))
        p=s.pick(b)
        if p.holding:break
    t=h.center+h.outward*(r.moved-.105)
    s.place(t[:2])
