import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

HIGH = 0.69
BASE = np.array([-0.51, 0.0])


class Job:
    def __init__(s,app):
        s.app=app; s.k=app.skills; s.first=None; s.n=0; s.side=-1
    def left(s): return 520-s.app.Robot.tick()
    def look(s): return [s.app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]
    def pos(s): return np.array(s.k.get_state().position)
    def gap(s): return float(s.k.get_state().gripper_opening)
    def go(s,p,q=None,tol=0.004,opening=None):
        r=s.k.move_to_pose([float(x) for x in p],quaternion=q,tolerance=tol,opening=opening)
        print(s.app.Robot.tick(),'go',np.round(p,3),r.reached,round(r.position_error,4),r.why)
        return r
    def rise(s,z=0.67):
        p=s.pos()
        if p[2]<z-0.025: s.go([p[0],p[1],z],tol=0.02)
    def outside(s,c): return np.abs(np.asarray(c)[:2]-s.bc).max()>0.09
    def objects(s,fr):
        try: return s.k.find_objects(fr)
        except Exception as e:
            print('find_objects',e); return []
    def cans(s,fr,objs):
        res=[c for c in find_cans(cloud(fr)) if s.outside(c)]
        for o in objs:
            if 0.508<o.top<0.526 and 0.04<o.size[0]<0.085 and o.size[1]>0.025 and o.elevation<0.06 and s.outside(o.center):
                if all(np.linalg.norm(c-o.center[:2])>0.05 for c in res): res.append(np.array(o.center[:2]))
        return res
    def grasp(s,c,avoid=None):
        yaw,tilt,cl=plan_grasp(s.P,c,avoid)
        s.rise(); s.go([c[0],c[1],0.65],quat(yaw,tilt),0.012,0.08)
        fr=s.look(); W=cloud(fr[1:]); P=cloud(fr)
        c2=lid_centre(W,c)
        if c2 is None:
            near=[d for d in find_cans(P) if np.linalg.norm(d-c)<0.06]
            if near:
                c2=lid_centre(W,near[0])
                if c2 is None: c2=near[0]
        if c2 is None:
            if ((np.linalg.norm(P[:,:2]-c,axis=1)<0.03)&(P[:,2]>0.503)&(P[:,2]<0.523)).sum()<20: return None
        else: c=c2
        yaw,tilt,cl=plan_grasp(np.r_[s.P,W],c,avoid); q=quat(yaw,tilt); s.yaw=yaw
        z=0.492+0.022*tilt
        print('can',c,c2 is not None,yaw,tilt,cl)
        s.go([c[0],c[1],0.60],q,0.012) if cl<0.015 else None
        s.go([c[0],c[1],0.545],q,0.004)
        if s.gap()<0.076: s.k.open_gripper()
        s.go([c[0],c[1],z],q,0.004)
        if s.pos()[2]>z+0.013:
            p=s.pos(); s.go([p[0],p[1],0.62],q,0.015)
            c2=lid_centre(cloud(s.look()[1:]),c)
            if c2 is not None: c=c2
            s.go([c[0],c[1],0.54],q,0.003); s.go([c[0],c[1],z],q,0.004)
        g=s.k.close_gripper(); print('closed',g.opening)
        p=s.pos()
        if g.opening>0.035:
            s.k.move_linear([0,0,0.04],speed=0.2,tolerance=0.015)
            s.go([p[0],p[1],HIGH+0.005],q,0.02)
            if s.gap()>0.035: return tilt
        s.k.open_gripper(); s.rise()
        return None
    def deposit(s,tilt,q=None):
        t=drop_spot(s.bc,s.byaw,s.first,s.side)
        if q is None: q=quat(s.byaw+0.7,tilt)
        s.go([t[0],t[1],HIGH],q,0.015)
        if s.gap()<0.02:
            s.k.open_gripper(); return False
        s.go([t[0],t[1],0.66],q,0.005)
        z=0.562+0.03*tilt
        s.k.move_linear(np.array([t[0],t[1],z])-s.pos(),speed=0.25,tolerance=0.006)
        if s.pos()[2]>0.60:   # caught on the rim: go nearer the middle
            p=s.pos(); s.go([p[0],p[1],p[2]+0.025],q,0.01)
            t=s.bc+0.4*(t-s.bc); s.go([t[0],t[1],p[2]+0.025],q,0.005); s.go([t[0],t[1],z],q,0.008)
        s.k.open_gripper(); s.k.wait(0.15)
        p=s.pos(); s.go([p[0],p[1],0.68],q,0.02)
        s.n+=1; s.first=t
        try:
            P=cloud(s.look()); s.bc=rim_centre(P,s.bc,s.byaw)
            I=P[(np.abs(P[:,:2]-s.bc).max(1)<0.042)&(P[:,2]>0.495)&(P[:,2]<0.545)]
            if len(I)>300:
                m=np.median(I[:,:2],axis=0)
                if np.linalg.norm(m-t)>0.025: s.first=m
            print('basket',s.bc,'can in it',s.first)
        except Exception as e: print(e)
        return True
    def skill_pick(s,o):
        r=s.k.pick(o); print('pick',r.holding,r.why)
        if not r.holding:
            s.k.open_gripper(); s.rise(); return False
        t=drop_spot(s.bc,s.byaw,s.first,s.side)
        try:
            r=s.k.place([float(t[0]),float(t[1])]); print(r); s.n+=1; s.first=t
        except Exception as e:
            print(e); s.rise(HIGH+0.01); s.deposit(0.0,s.k.get_state().quaternion)
        s.rise(); return True
    def run(s):
        fr=s.look(); objs=s.objects(fr); s.P=cloud(fr)
        b=find_basket(objs)
        s.bc,s.byaw=b if b is not None else (np.array([0.0,0.255]),0.0)
        todo=sorted(s.cans(fr,objs)[:2],key=lambda c:-c[0])
        print('basket',s.bc,s.byaw,'cans',todo)
        s.side=1
        views=[(-0.22,-0.14),(-0.04,-0.22),(-0.16,0.06),(0.04,-0.02)]; vi=0; fails=0; s.yaw=None
        for it in range(16):
            if s.left()<15: return
            try:
                if todo:
                    c=todo.pop(0)
                    tilt=s.grasp(c,s.yaw if fails else None)
                    if tilt is not None and s.deposit(tilt):
                        s.P=s.P[np.linalg.norm(s.P[:,:2]-c,axis=1)>0.045]; fails=0
                        continue
                    fails+=1
                    if todo: continue
                elif s.n>=2 and vi==0: s.k.wait(0.4)
                fr=s.look(); objs=s.objects(fr); cs=s.cans(fr,objs)
                if cs and fails%3!=2:
                    todo=cs[:1]; continue
                odd=[o for o in objs if s.outside(o.center) and 0.488<o.top<0.53 and 0.055<o.size[0]<0.105 and o.size[1]>0.056 and o.center[0]>-0.36]
                if odd:
                    fails+=1; s.skill_pick(odd[0]); continue
                if cs:
                    fails+=1; todo=cs[:1]; continue
                if s.n>=2 and vi%3==1:
                    # something perched in the basket: take it again
                    vi+=1
                    s.go([s.bc[0]-0.04,s.bc[1],0.72],quat(0,0),0.02,0.08)
                    W=s.look()[1].points().reshape(-1,3); W=W[np.isfinite(W).all(1)]
                    W=W[(np.abs(W[:,:2]-s.bc).max(1)<0.1)&(W[:,2]<0.68)]
                    W=W[(W[:,2]>0.59)|((W[:,2]>0.555)&(np.abs(W[:,:2]-s.bc).max(1)<0.045))]
                    if len(W)>100:
                        m=(np.percentile(W[:,:2],2,axis=0)+np.percentile(W[:,:2],98,axis=0))/2
                        top=np.percentile(W[:,2],95)
                        s.go([m[0],m[1],top+0.03],quat(0,0),0.005); s.go([m[0],m[1],max(top-0.028,0.558)],quat(0,0),0.006)
                        if s.k.close_gripper().opening>0.035:
                            s.rise(HIGH+0.01); s.first=m; s.deposit(0.0)
                        else: s.k.open_gripper()
                    continue
                v=views[(vi-(vi+1)//3 if s.n>=2 else vi)%4]; vi+=1
                s.rise(); s.go([v[0],v[1],0.73],quat(0,0.1),0.025,0.08)
            except Exception as e:
                print('error',repr(e)); fails+=1
                try:
                    s.rise(HIGH)
                    if s.k.get_state().holding: s.deposit(0.0)
                except Exception as e2: print(repr(e2))


def find_cans(P):
    tall=P[P[:,2]>0.528]; Q=P[(P[:,2]>0.468)&(P[:,2]<0.523)]
    if len(tall) and len(Q): Q=Q[cKDTree(tall[:,:2]).query(Q[:,:2],distance_upper_bound=0.02)[0]>0.016]
    if len(Q)<10: return []
    ij=((Q[:,:2]+0.6)/0.006).astype(int); G=np.zeros((200,200),bool); G[ij[:,0],ij[:,1]]=True
    L,n=ndimage.label(ndimage.binary_dilation(G),np.ones((3,3))); lab=L[ij[:,0],ij[:,1]]
    out=[]
    for k in range(1,n+1):
        q=Q[lab==k]; lid=q[q[:,2]>0.504]
        if len(lid)<25 or np.percentile(q[:,2],98)<0.511: continue
        ev=np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(lid[:,:2].T))))
        if ev[0]<0.005 or ev[1]>0.03 or ev[1]<0.01: continue
        e=q[(q[:,2]<0.503)|(q[:,2]>0.513)]
        c=lid[:,:2].mean(0)
        if len(e)>8:
            c=least_squares(lambda p:np.r_[np.linalg.norm(e[:,:2]-p,axis=1)-0.032,np.maximum(0,np.linalg.norm(lid[:,:2]-p,axis=1)-0.034)],c,loss='soft_l1',f_scale=0.002).x
        if len(tall) and (np.linalg.norm(tall[:,:2]-c,axis=1)<0.03).sum()>8: continue
        out.append((len(lid),c))
    res=[]
    for _,c in sorted(out,key=lambda t:-t[0]):
        if all(np.linalg.norm(c-d)>0.05 for d in res): res.append(c)
    return res


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames])
    P=P[np.isfinite(P).all(1)]
    return P[(P[:,0]>-0.37)&(P[:,0]<0.35)&(abs(P[:,1])<0.5)&(P[:,2]>0.46)&(P[:,2]<0.605)]


def plan_grasp(P,c,avoid=None):
    d=c-BASE; r=np.linalg.norm(d); az=np.arctan2(d[1],d[0])
    tilt=float(np.clip((0.312-r)/0.2,0,0.36))
    O=P[np.linalg.norm(P[:,:2]-c,axis=1)>0.044]; O=O[np.linalg.norm(O[:,:2]-c,axis=1)<0.2]
    pref=az*0.7 if tilt>0 else 0.0
    best=None
    for yaw in (pref+np.arange(-5,6)*0.1 if tilt>0 else np.arange(-12,13)*0.13):
        u=(O[:,:2]-c)@np.array([np.cos(yaw),np.sin(yaw)])-np.tan(tilt)*(O[:,2]-0.493)
        v=(O[:,:2]-c)@np.array([-np.sin(yaw),np.cos(yaw)])
        cl=0.025
        for z,a,b in ((0.475,0.012,0.064),(0.514,0.033,0.105),(0.574,0.06,0.07)):
            m=O[:,2]>z
            if m.sum()>3: cl=min(cl,np.partition(np.maximum(abs(u[m])-a,abs(v[m])-b),2)[2])
        s=cl-0.006*abs(yaw-pref)-(0.004 if avoid is not None and abs(yaw-avoid)<0.25 else 0)
        if best is None or s>best[0]: best=(s,float(yaw),cl)
    return best[1],tilt,best[2]


def quat(yaw,tilt):
    # positive tilt swings the fingertips back towards the robot
    return (Rot.from_euler('z',yaw)*Rot.from_euler('y',tilt)*Rot.from_quat([1,0,0,0])).as_quat()


def lid_centre(P,c):
    """Middle of a lid that is seen whole, else None."""
    c=np.array(c,float)
    A=np.arange(12)*np.pi/12; D=np.c_[np.cos(A),np.sin(A)]
    for rad in (0.052,0.044,0.040):
        q=P[(P[:,2]>0.503)&(P[:,2]<0.523)&(np.linalg.norm(P[:,:2]-c,axis=1)<rad),:2]
        if len(q)<60: return None
        lo,hi=np.percentile(q@D.T,[0.7,99.3],axis=0)
        c=np.linalg.lstsq(D,(lo+hi)/2,rcond=None)[0]
    return c if (hi-lo).min()>0.057 and (hi-lo).max()<0.074 else None


def drop_spot(bc,byaw,first,side):
    # the two ends of one diagonal; the fingers open along the other
    R=np.array([[np.cos(byaw),np.sin(byaw)],[-np.sin(byaw),np.cos(byaw)]])
    mid=bc+np.array([0.005,0.0])@R; d=np.array([0.022,0.025])@R
    if first is None: return mid+d
    return mid-1.1*d if (first-mid)@d>-0.012*np.linalg.norm(d) else mid+1.1*d


def rim_centre(P,c,yaw):
    R=np.array([[np.cos(yaw),np.sin(yaw)],[-np.sin(yaw),np.cos(yaw)]])
    q=(P[(P[:,2]>0.56)&(P[:,2]<0.586),:2]-c)@R.T
    q=q[(abs(q)<0.11).all(1)]
    if len(q)<100: return c
    lo,hi=np.percentile(q,[0.5,99.5],axis=0)
    return c+np.where((hi-lo>0.152)&(hi-lo<0.185),(lo+hi)/2,0)@R


def find_basket(objs):
    b=[o for o in objs if o.size[0]>0.11 and 0.55<o.top<0.62]
    if not b: return None
    o=max(b,key=lambda o:o.size[0]*o.size[1]*(2 if o.hollow>0.04 else 1))
    yaw=(o.yaw+np.pi/4)%(np.pi/2)-np.pi/4
    c=np.array(o.center[:2],float)
    wy=o.size[1] if abs(np.cos(o.yaw))>0.707 else o.size[0]
    if o.cut_off and wy<0.17: c=c+np.sign(c[1])*(0.17-wy)/2*np.array([-np.sin(yaw),np.cos(yaw)])
    return c,yaw


def policy(app: Dimos) -> None:
    Job(app).run()
