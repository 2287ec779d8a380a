import numpy as np
from dimos_runtime import Dimos

PL = [
    0.136, 0.136, 0.019, 0.131, 0.048, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
    0.066, 0.627, 0.128,
]
RA = [
    0.088, 0.088, 0.044, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.042,
    0.455, 0.47, 0.033,
]


def show(o):
    for i,x in enumerate(o): print(i,x.center.round(3),x.size.round(3),round(x.elevation,3),x.round,round(x.hollow,3),x.color)


def bowls(o): return [b for b in o if .097<b.size[0]<.125 and b.hollow>.025 and b.size[2]<.09]


def policy(app: Dimos) -> None:
    s=app.skills
    o=s.find_objects();show(o)
    p=s.find_like(PL)[0];r=s.find_like(RA)[0]
    b=max(bowls(o),key=lambda b:np.linalg.norm(b.center[:2]-[-.18,.32]))
    print(p.center,r.center,b.center)
    if not b.round:
        s.move_to_pose([b.center[0]-.03,b.center[1],1.13],yaw=0,tolerance=.02)
        o=s.find_objects();show(o)
        b=min(bowls(o) or o,key=lambda x:np.linalg.norm(x.center-b.center))
    for k in range(2):
        if s.pick(b).holding: break
        b=min(s.find_objects(),key=lambda x:np.linalg.norm(x.center-b.center))
    s.place(p)
