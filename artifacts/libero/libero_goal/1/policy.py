import numpy as np
from dimos_runtime import Dimos

SA = [
    0.191, 0.189, 0.032, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.386,
    0.331, 0.182,
]
BA = [
    0.111, 0.111, 0.051, 0.0, 0.004, 0.013, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.081,
    0.532, 0.361, 0.008,
]


def stove_xy(s,frames=None):
    os=s.find_like(SA,frames)
    c=[x for x in os if abs(x.size[1]-.19)<.025 and x.size[0]<.33 and x.top<.98]
    st=(c or os)[0]; p=st.center[:2].copy()
    if st.size[0]>.22:
        d=np.array([np.cos(st.yaw),np.sin(st.yaw)]); d=d if d[0]>0 else -d
        p+=d*(st.size[0]-.191)/2
    return p


def bowl_of(app):
    os=app.skills.find_objects()
    c=[x for x in os if abs(x.size[0]-.111)<.025 and abs(x.size[1]-.111)<.03 and x.hollow>.025 and x.top<1.03]
    return min(c,key=lambda x:abs(x.size[0]-.111)+abs(x.size[2]-.052)) if c else app.skills.find_like(BA)[0]


def policy(app: Dimos) -> None:
    s=app.skills
    p=stove_xy(s); print(p)
    for k in range(3):
        r=s.pick(bowl_of(app)); print(r)
        if r.holding:
            print(s.place(p)); s.wait(.3)
        else:
            s.open_gripper()
        s.move_to_pose([-.2,0,1.17],yaw=0,tolerance=.02)
