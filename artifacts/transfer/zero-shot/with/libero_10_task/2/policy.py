import bowls
import grasping
import knobs
import numpy as np
import objects as ob
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from dimos_runtime import Place
from scipy.spatial import cKDTree

KN = (0.09, 0.025, 0.036)


def measure(app):
    s=app.skills;O=s.find_objects();PL=s.find_places()
    knob=knobs.find_knob(O,KN)
    burner=ob.find_top(PL,(.118,.118)) or ob.find_top(PL,(.184,.184))
    if burner is None or np.linalg.norm(burner.center[:2]-knob.center[:2]-[.153,0])>.04:
        burner=Place(kind='top',center=np.array([knob.center[0]+.153,knob.center[1],.93]),size=np.array([.118,.118,0]),yaw=0.,outward=np.array([0,0,1.]))
    pan=min(O,key=lambda o:np.abs(o.size-[.355,.207,.054]).sum()+.002*abs(o.color[0]-62))
    P,C=cloud(app);g=None
    good=np.abs(pan.size-[.355,.207,.054])
    good=bool(good[1]<.025 and good[2]<.02 and pan.body is not None)
    if good:
        for b in (.025,.018):
            h=grasping.handle_grasp(app,pan,beyond=b)
            if h is not None and h.width>.018 and free(app,h,P): g=h;break
    return knob,burner,pan,good,g,locate(P,C,knob.center[:2])


def see_knob(app,knob):
    L=[o for o in app.skills.find_objects() if np.linalg.norm(o.center[:2]-knob.center[:2])<.025 and o.size[1]<.04 and o.size[0]>.06]
    return knobs.find_knob(L,KN)


def park(app):
    s=app.skills;st=s.get_state()
    if st.gripper_opening<.05: s.open_gripper()
    if st.position[2]<1.12: s.move_linear([0,0,1.15-st.position[2]],speed=.5,tolerance=.03)
    s.move_to_pose([-.17,.08,1.22],yaw=0.,tolerance=.03)


def cloud(app):
    fs=[app.Camera.capture(c) for c in app.Robot.spec().cameras]
    P=np.vstack([f.points().reshape(-1,3) for f in fs]);C=np.vstack([f.rgb.reshape(-1,3) for f in fs])
    m=np.isfinite(P).all(1)&(abs(P[:,0])<.42)&(abs(P[:,1])<.6)&(P[:,2]>.89)&(P[:,2]<1.09)
    return P[m],C[m]


def locate(P,C,kxy):
    """dish centre, rim z, handle direction (or None), score"""
    q=P[(P[:,2]>.9335)&(P[:,2]<1.02)&(C.max(1)<150)&(np.linalg.norm(P[:,:2]-kxy,axis=1)>.047)]
    if len(q)<30: return None
    T=cKDTree(q[:,:2]);a=np.arange(36)*np.pi/18;U=np.c_[np.cos(a),np.sin(a)]
    def near(G,r,t): return np.clip(1-T.query(G[:,None]+r*U,distance_upper_bound=t)[0]/t,0,1).mean(1)
    def best(xs,ys,t):
        G=np.stack(np.meshgrid(xs,ys),-1).reshape(-1,2)
        sc=near(G,.097,t)-.6*near(G,.118,.008);i=sc.argmax();return G[i],sc[i]
    c,_=best(np.arange(-.3,.25,.01),np.arange(-.42,.45,.01),.014)
    d=np.arange(-.012,.0121,.002);c,sc=best(c[0]+d,c[1]+d,.008)
    r=np.linalg.norm(q[:,:2]-c,axis=1);rim=q[(r>.088)&(r<.106)]
    if sc<.25 or len(rim)<10: return None
    z=float(np.percentile(rim[:,2],80))
    h=q[(r>.11)&(r<.26)&(q[:,2]<z+.04)];u=None
    if len(h)>10:
        rel=h[:,:2]-c;bs=(0,0)
        for t in np.arange(0,2*np.pi,.03):
            w=np.array([np.cos(t),np.sin(t)]);l=rel@w;m=(abs(rel@[-w[1],w[0]])<.015)&(l>0)
            k=(len(np.unique((l[m]/.015).astype(int))),m.sum())
            if k>bs: bs,u=k,w
        if bs[0]<5:u=None
    return c,z,u,sc


def regrasps(P,c,z,u):
    out=[]
    if u is not None:
        v=np.array([-u[1],u[0]]);rel=P[:,:2]-c
        q=P[(abs(rel@u-.128)<.008)&(abs(rel@v)<.025)&(P[:,2]>z-.012)&(P[:,2]<z+.035)]
        if len(q)>=5:
            lo,hi=np.percentile((q[:,:2]-c)@v,[2,98]);yaw=(np.arctan2(u[1],u[0])+1.1)%np.pi-1.1
            out.append(Grasp(position=np.array([*(c+.128*u+(lo+hi)/2*v),np.percentile(q[:,2],80)-.012]),quaternion=np.array([np.cos(yaw/2),np.sin(yaw/2),0,0]),opening=.063,width=.028,clear=True,part='handle'))
    a0=np.pi/2 if u is None else np.arctan2(u[1],u[0])
    for da in (.52,-.52,.8,-.8,1.2,-1.2,2.6,-2.6):
        w=np.array([np.cos(a0+da),np.sin(a0+da)])
        q=P[(np.linalg.norm(P[:,:2]-c-.098*w,axis=1)<.012)&(P[:,2]<z+.03)]
        t=q[:,2].max() if len(q) else z
        out.append(bowls.rim_grasp(c,.104,t,w,depth=.012,inset=.006,opening=.07))
    return out


def carry(app,c,z,g,B):
    s=app.skills;p=s.get_state().position
    xy=B[:2]+g.position[:2]-c;zz=g.position[2]+(.971-z)+.004
    hi=1.04 if abs(c[1]-B[1])<.13 else (1.14 if g.part=='handle' else 1.24)
    s.move_linear([0,0,hi-p[2]],speed=.3,tolerance=.02)
    p=s.get_state().position
    s.move_linear([*(xy-p[:2]),hi-p[2]],speed=.3,tolerance=.01)
    s.move_linear(np.array([*xy,zz])-s.get_state().position,speed=.2,tolerance=.005)
    s.open_gripper();s.move_linear([0,0,.09],speed=.4,tolerance=.02)


def free(app,g,P):
    if bowls.palm_clearance(P,g,behind=.03)<.004: return False
    k=app.skills.check_pose(g.position,g.quaternion,opening=g.opening)
    return k.clear and k.reachable


def policy(app: Dimos) -> None:
    s=app.skills;left=lambda:520-app.Robot.tick()
    knob,burner,pan,good,g,loc=measure(app);B=burner.center
    print(knob.center,B,pan.center,good,g,loc)
    try:
        knobs.turn_knob(app,knob,1.45)
        if not knobs.burner_glows(app,burner):
            s.move_linear([0,0,.1],speed=.5,tolerance=.02)
            if not knobs.burner_glows(app,burner):
                k=see_knob(app,knob) or knob;a=knobs.knob_angle(k,B)
                if a<.75: knobs.turn_knob(app,k,1.6-max(a,0))
    except Exception as e: print('knob',e)
    try:
        if good:
            r=s.pick(pan,grasp=g);print(r)
            if r.holding or (s.get_state().holding and r.opening>.004 and r.position_error<.015):
                print(s.place(burner));s.wait(.3)
    except Exception as e: print('pan',e)
    fails=0;knobbed=False
    for i in range(6):
        if left()<40: break
        try:
            park(app)
            P,C=cloud(app);now=locate(P,C,knob.center[:2]);print('pan at',now)
            k=see_knob(app,knob)
            on=now is not None and np.linalg.norm(now[0]-B[:2])<.035
            a=knobs.knob_angle(k,B) if k is not None else None
            if on and not knobbed and (a is None or a<.8):
                knobbed=True;knobs.turn_knob(app,k or knob,1.6-max(a or .5,0));continue
            if now is None:
                o=max(s.find_objects(),key=lambda o:o.size[0]-.002*abs(o.color[0]-62))
                if s.pick(o).holding: s.place(burner)
                continue
            c,z,u,_=now
            G=regrasps(P,c,z,u);G=[x for x in G if free(app,x,P)] or G[1:]
            x=G[fails%len(G)]
            r=s.pick(x.position,grasp=x);print(r)
            if r.holding or (s.get_state().holding and r.opening>.004):
                carry(app,c,z,x,B);s.wait(.3)
            else: fails+=1
        except Exception as e:
            print('retry',e);fails+=1
