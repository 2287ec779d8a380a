import numpy as np
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from objects import find_top
from objects import free_elbow
from objects import pick_retry


def knobs(frames, surface):
    """x,y,top of lid knobs of pots standing upright on z=surface"""
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    P=P[(abs(P[:,0])<.3)&(abs(P[:,1])<.5)]
    Q=P[(P[:,2]>surface+.146)&(P[:,2]<surface+.163)]; out=[]
    while len(Q):
        m=np.linalg.norm(Q[:,:2]-Q[Q[:,2].argmax(),:2],axis=1)<.035
        q=Q[m]; Q=Q[~m]; top=q[:,2].max()
        if len(q)<4: continue
        lo,hi=q.min(0),q.max(0); c=(lo+hi)/2
        if (hi-lo)[:2].max()>.028: continue
        lid=(np.linalg.norm(P[:,:2]-c[:2],axis=1)<.04)&(abs(P[:,2]-(top-.021))<.007)
        if lid.sum()>30: out.append(np.array([c[0],c[1],top]))
    return out


def policy(app: Dimos) -> None:
    s=app.skills
    look=lambda:[app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]
    left=lambda:app.Robot.spec().horizon-app.Robot.tick()
    pos=lambda:np.array(s.get_state().position)
    held=lambda:s.get_state().gripper_opening>.004
    d2=lambda a,b:float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))
    objs=s.find_objects(); places=s.find_places()
    pots=sorted([o for o in objs if .13<o.size[2]<.18],key=lambda o:-o.center[1])
    table=float(pots[0].top-pots[0].size[2]-pots[0].elevation) if pots else .9
    if abs(table-.9)>.006: table=.9
    b=find_top(places,(.118,.118)) or find_top(places,(.19,.185),.04)
    if b is not None: B=np.array(b.center)
    else:
        f=look()[0]; c=f.rgb.astype(int); red=f.points()[(c[...,0]>180)&(c[...,1]<70)]
        B=np.nanmean(red,0) if len(red)>10 else np.array([-.05,-.2,.93])
    B[2]=table+.03
    ks=sorted(knobs(look(),table),key=lambda k:-k[1])
    if len(ks)<2 and len(pots)>=2:
        ks=[next((k for k in ks if d2(k,o.center)<.04),np.array([o.center[0],o.center[1]+.011,o.top])) for o in pots]
    other=ks[1] if len(ks)>1 else np.array([9.,9.,0.])
    k=ks[0] if ks else None; surface=table
    print('knobs',ks,'burner',B)
    for i in range(6):
        try:
            aim=B[:2]+np.array([(0,0),(0,0),(.008,.012),(-.008,-.012)][i%4])
            if k is not None:
                yaw=[0.,0.,1.5,.0,.8,0.][i]
                g=Grasp(position=k-[0,0,.0105 if i==0 else .012],quaternion=np.array([np.cos(yaw/2),np.sin(yaw/2),0.,0.]),
                        opening=.045,width=.015,clear=True,part='knob')
                r=None
                if i%2==0:
                    try: r=s.pick(k-[0,0,.025],grasp=g); print(r)
                    except Exception as e: print(e)
                if r is None:
                    s.move_to_pose(g.position+[0,0,.06],yaw=yaw,opening=.045,tolerance=.005)
                    s.move_linear(g.position-pos(),speed=.12,tolerance=.002)
                    s.close_gripper(); s.wait(.15); s.move_linear([0,0,.04],speed=.1,tolerance=.01)
                if held():
                    on_stove=surface>table+.01
                    z=k[2]+.03 if on_stove else table+.153+.17
                    s.move_linear(np.r_[k[:2],z]-pos(),speed=.2,tolerance=.015)
                    if held(): s.move_linear(np.r_[aim,z]-pos(),speed=.25,tolerance=.008)
                    if held():
                        down=B[2]+(g.position[2]-surface)
                        s.move_linear(np.r_[aim,down+.03]-pos(),speed=.2,tolerance=.006)
                        s.move_linear(np.r_[aim,down-.003]-pos(),speed=.07,tolerance=.004)
                        s.wait(.15)
            else:   # toppled, or its knob is not seen
                c=[o for o in s.find_objects() if d2(o.center,other)>.05 and o.size[2]>.055 and o.size[0]>.07 and o.top<table+.22]
                if c:
                    o=min(c,key=lambda o:abs(max(o.size)-.15))
                    if pick_retry(app,o,tries=1).holding: print(s.place(b if b is not None else B))
            s.set_gripper_position(.06); s.wait(.15)
            s.move_linear([0,0,max(.05,table+.29-pos()[2])],speed=.35,tolerance=.02)
            free_elbow(app)
            for j in range(2):
                fr=look()
                c=[(q,table) for q in knobs(fr,table) if d2(q,other)>.05]+[(q,B[2]) for q in knobs(fr,B[2]) if d2(q,B)<.12]
                if c or j: break
                s.move_to_pose([-.2,0,table+.32],yaw=0.,tolerance=.02)
            k,surface=max(c,key=lambda t:t[0][1]) if c else (None,table)
            if k is not None and surface==table and len(c)==1 and k[1]<.13 and other[0]<5 and not any(d2(q,other)<.05 for q in knobs(fr,table)):
                other=k; k=None   # that is the left pot, nudged
        except Exception as e:
            print('error',repr(e))
        if left()<45: break
