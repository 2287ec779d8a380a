import numpy as np
from dimos_runtime import Dimos


def bowl(s):
    return min(s.find_objects(),key=lambda x:abs(x.size[0]-.111)+abs(x.size[1]-.111)+2*abs(x.size[2]-.052)+abs(x.hollow-.044))


def policy(app: Dimos) -> None:
    s=app.skills
    P=app.Camera.capture('agentview').points().reshape(-1,3)
    Q=P[(P[:,0]>-.14)&(P[:,0]<.2)&(P[:,1]<-.12)&(P[:,1]>-.4)&(abs(P[:,2]-1.1263)<.002)]
    t=np.array([.02,-.24,1.127])
    if len(Q)>100:
        hi=np.percentile(Q,99,axis=0); t[:2]=hi[0]-.125,hi[1]-.09
    for k in range(3):
        b=bowl(s); print(b.center,b.size,t)
        r=s.pick(b); print(r)
        if r.holding:
            print(s.place(t)); s.wait(.4)
        else:
            s.open_gripper(); s.move_linear([0,0,.1],speed=.5,tolerance=.02)
        if app.Robot.tick()>220: break
