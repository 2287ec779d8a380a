import numpy as np
from dimos_runtime import Dimos


def bowl(os):
    c=[x for x in os if .085<x.size[0]<.135 and x.hollow>.025 and 1.085<x.top<1.145]
    return min(c,key=lambda x:abs(x.size[0]-.111)+abs(x.top-1.116)) if c else None


def policy(app: Dimos) -> None:
    s=app.skills
    os=s.find_objects()
    plate=min([x for x in os if x.top<.95],key=lambda x:abs(x.size[0]-.137)+abs(x.size[1]-.137)+2*abs(x.top-.92))
    b=bowl(os)
    if b is None: b=np.array([.08,-.15,1.1])
    for k in range(3):
        gs=s.propose_grasps(b)
        g=None
        if gs and hasattr(b,'center'):
            c=[g for g in gs if g.clear and g.position[0]<b.center[0]]
            g=c[0] if c else gs[0]
            if k==0:
                s.move_to_pose([g.position[0]-.008,g.position[1],1.175],g.quaternion,tolerance=.008)
        r=s.pick(b,g); print(r)
        if r.holding: break
        b=bowl(s.find_objects()) or b
    print(s.place(plate))
    s.wait(.2)
    low=[x for x in s.find_objects() if .098<x.size[0]<.145 and x.hollow>.025 and .94<x.top<1.0]
    if low:
        b2=min(low,key=lambda x:np.linalg.norm(x.center[:2]-plate.center[:2]))
        if s.pick(b2).holding: s.place([plate.center[0],plate.center[1],plate.top-.01])
