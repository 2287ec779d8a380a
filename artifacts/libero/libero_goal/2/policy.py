import numpy as np
from dimos_runtime import Dimos

A = [
    0.042, 0.036, 0.158, 0.0, 0.056, 0.014, 0.105, 0.344, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
    0.399, 0.081, 0.001, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    P=app.Camera.capture('agentview').points().reshape(-1,3)
    hs=s.find_handles()
    c=hs[0].center-hs[0].outward*.115 if hs else np.array([.03,-.24,1.09])
    q=P[(np.abs(P[:,0]-c[0])<.13)&(np.abs(P[:,1]-c[1])<.1)&(P[:,2]>1.11)&(P[:,2]<1.14)]
    z=float(np.median(q[:,2])) if len(q)>20 else 1.126
    t=[c[0]-.015,c[1]+.01,z]
    for k in range(3):
        os_=s.find_like(A)
        b=next((x for x in os_ if .12<x.size[2]<.18 and x.size[0]<.07 and x.elevation<.03),os_[0])
        print(b.center,b.size,t)
        r=s.pick(b); print(r)
        if r.holding:
            print(s.place(t)); s.wait(.5)
            return
        s.open_gripper()
        s.move_to_pose([-.21,0,1.18],yaw=0,tolerance=.02)
