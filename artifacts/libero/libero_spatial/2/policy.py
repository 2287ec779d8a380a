import numpy as np
from dimos_runtime import Dimos


def bowls(o): return [x for x in o if .095<x.size[0]<.135 and x.size[1]>.07 and x.hollow>.025]


def policy(app: Dimos) -> None:
    s=app.skills
    o=s.find_objects()
    ref=np.array([-.075,0])
    b=min(bowls(o) or o,key=lambda x:np.linalg.norm(x.center[:2]-ref))
    ps=[x for x in o if x.size[2]<.035 and .11<x.size[0]<.17 and x.size[1]>.1]
    p=min(ps or o,key=lambda x:np.linalg.norm(x.center[:2]-[.06,.2]))
    print(b.center,b.size,p.center,p.size)
    for k in range(3):
        r=s.pick(b); print(r)
        if r.holding:
            print(s.place(p)); s.wait(.3)
            ref=p.center[:2]
        else: ref=b.center[:2]
        o=s.find_objects()
        if not o: return
        b=min(bowls(o) or o,key=lambda x:np.linalg.norm(x.center[:2]-ref))
