import numpy as np
from dimos_runtime import Dimos

RA = [
    0.089, 0.089, 0.043, 0.0, 0.001, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.043,
    0.425, 0.491, 0.04,
]
PA = [
    0.137, 0.137, 0.02, 0.124, 0.047, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
    0.084, 0.673, 0.07,
]
BA = [
    0.111, 0.111, 0.052, 0.0, 0.004, 0.01, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.117,
    0.513, 0.346, 0.009,
]


def bowls_of(os_): return [o for o in os_ if .098<o.size[0]<.128 and o.hollow>.025 and o.size[2]<.08]


def dist(a,b): return float(np.linalg.norm(a[:2]-b[:2]))


def policy(app: Dimos) -> None:
    s=app.skills
    os_=s.find_objects()
    for o in os_: print(o.center.round(3),o.size.round(3),round(o.hollow,3))
    ram=s.find_like(RA)[0]; plate=s.find_like(PA)[0]
    bs=bowls_of(os_) or s.find_like(BA)[:2]
    b=min(bs,key=lambda o:dist(o.center,ram.center))
    print('ram',ram.center,'plate',plate.center,'bowl',b.center)
    for k in range(3):
        r=s.pick(b); print(r)
        if r.holding:
            print(s.place(plate)); s.wait(.3)
            ref=plate.center
        else: ref=b.center
        c=[o for o in bowls_of(s.find_objects()) if dist(o.center,ref)<.12]
        if c: b=min(c,key=lambda o:dist(o.center,ref))
