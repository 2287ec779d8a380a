import dataclasses
import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos

CAMS = ('agentview', 'robot0_eye_in_hand')
FLOOR = 0.436
KAPP = [
    0.055, 0.042, 0.159, 0.211, 0.323, 0.029, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.002,
    0.091, 0.332, 0.011, 0.0,
]
CAPP = [
    0.083, 0.042, 0.031, 0.003, 0.006, 0.0, 0.0, 0.0, 0.0, 0.0, 0.179, 0.215, 0.0, 0.0, 0.0,
    0.078, 0.467, 0.052, 0.0,
]


class Job:
    def __init__(s,app):
        s.app=app; s.S=app.skills
        fr=s.look(); b=get_basket(s.S.find_objects(fr))
        s.bc=np.array(b.center[:2]); s.bt=float(np.clip(b.top,.57,.59)); s.ba=0.
        s.rim=rim_pts(cloud(fr),s.bc,s.bt)
        if b.cut_off and len(s.rim)>50:
            if s.bc[1]>.15: s.bc[1]=s.rim[:,1].min()+.083
            elif s.bc[1]<-.15: s.bc[1]=s.rim[:,1].max()-.083
        s.k0=get_ketchup(s.S,fr,s.bc); s.c0=get_cheese(s.S,fr,s.bc)
        s.kin=False
    def look(s): return {c:s.app.Camera.capture(c) for c in CAMS}
    def pos(s): return np.array(s.S.get_state().position)
    def gap(s): return s.S.get_state().gripper_opening
    def left(s): return 520-s.app.Robot.tick()
    def go(s,xy,z,yaw=None,tol=.015,opening=None):
        r=s.S.move_to_pose([float(xy[0]),float(xy[1]),float(z)],yaw=yaw,tolerance=tol,opening=opening)
        print('go',xy,z,r.reached,r.position,r.ticks,r.why); return r
    def rise(s,z):
        p=s.pos()
        if p[2]<z-.02: s.go(p,z,tol=.02)
    def basket(s,merge):
        q=rim_pts(cloud(s.look()),s.bc,s.bt)
        r=fit_rim(np.concatenate([q,s.rim])) if merge else fit_rim(q,.152)
        print('rim',r)
        if r is not None and np.linalg.norm(r[0]-s.bc)<.04:
            s.bc=r[0]; s.ba=float((r[2]+np.pi/4)%(np.pi/2)-np.pi/4)
            if not merge: s.rim=q
    def side(s): return np.array([-np.sin(s.ba),np.cos(s.ba)])
    def search(s,get):
        x=get(s.S,s.look(),s.bc)
        for xy in ((-.13,0.),(.02,-.12),(.05,.08)):
            if x is not None or s.left()<110: break
            s.rise(.7); s.go(xy,.74,0.,.025,.08); x=get(s.S,s.look(),s.bc)
        return x
    def clear_yaw(s,xy,z,yaws,opening):
        for a in yaws:
            try:
                k=s.S.check_pose([float(xy[0]),float(xy[1]),z],yaw=float(a),opening=opening)
                if k.clear and k.reachable: return float(a)
            except Exception as e: print(e); break
        return None
    def skill_pick(s,x):
        gs=s.S.propose_grasps(x); g=None
        if gs:
            p=np.array(gs[0].position); p[2]=max(p[2],FLOOR+.009); g=dataclasses.replace(gs[0],position=p)
        print(s.S.pick(x,grasp=g))
        return s.gap()>.012 and s.S.get_state().holding
    def cheese(s,x,n):
        S=s.S; c=np.array(x.center[:2]); a=float(wrap(x.yaw)); s.rise(.66)
        if x.top>.467 or n==2:
            if not s.skill_pick(x): S.open_gripper(); return False
        else:
            if x.size[0]<.06: a=0.
            s.go(c,.64,a,.012,.08)
            f=fit_box(cloud(s.look()),c,x.top); print('box',f)
            if f is not None: c,_,a=f
            z=max(x.top-.011,FLOOR+.007)-.002*min(n,1)
            u=np.array([np.cos(a),np.sin(a)]); y=None
            for d,das in ((0,(0,)),(-.012,(0,)),(.012,(0,)),(0,(.15,-.15,.3,-.3,.45,-.45))):
                y=s.clear_yaw(c+d*u,z+.004,[a+e for e in das],.08)
                if y is not None: c=c+d*u; break
            if y is None: y=a
            s.go(c,z+.05,y,.006)
            r=s.go(c,z,y,.003)
            if r.position[2]>x.top+.003:
                s.rise(.64)
                if not s.skill_pick(x): S.open_gripper(); return False
            else:
                g=S.close_gripper(); print(g)
                if g.opening<.012: S.open_gripper(); return False
                S.move_linear([0,0,.04],speed=.25,tolerance=.015)
        s.rise(.66)
        if s.gap()<.012: S.open_gripper(); return False
        s.go(s.bc-.02*s.side(),.66,s.ba,.012)
        if s.gap()<.012: S.open_gripper(); return False
        if not s.kin: s.basket(True)
        t=s.bc-(.025 if s.kin else .017)*s.side()
        s.go(t,s.bt+(.045 if s.kin else -.003),s.ba,.005)
        S.set_gripper_position(min(.08,s.gap()+.025)); S.wait(.15)
        s.go(t,.69,s.ba,.02)
        if not s.kin: s.basket(False)
        return True
    def spot(s):
        # lowest bit of the basket's floor, seen from above
        P=cloud(s.look()); v=s.side(); u=np.array([v[1],-v[0]]); d=P[:,:2]-s.bc
        Q=np.c_[d@u,d@v,P[:,2]]; Q=Q[(Q[:,2]<s.bt+.005)&(np.abs(Q[:,:2]).max(1)<.056)]
        best=(9,0,.015)
        for dx in (0,.012,-.012,.025,-.025):
            for dy in (.018,.009,0,-.009,-.018):
                q=Q[(abs(Q[:,0]-dx)<.021)&(abs(Q[:,1]-dy)<.031)]
                h=np.percentile(q[:,2],95) if len(q)>15 else .49
                k=max(h,.478)+.1*np.hypot(dx,dy-.012)
                if k<best[0]: best=(k,dx,dy)
        print('spot',best); return best[1]*u+best[2]*v
    def ketchup(s,x,n,off):
        S=s.S; c=np.array(x.center[:2]); s.rise(.68)
        if x.top<.55:
            if not s.skill_pick(x): S.open_gripper(); return False
            s.rise(.7)
            if s.gap()<.012: S.open_gripper(); return False
            s.go(s.bc,.7,None,.01); s.go(s.bc,.61,np.pi/4,.008)
            s.go(s.bc,.555,None,.01); S.open_gripper(); s.rise(.7); S.wait(.4); s.kin=True
            return True
        f=fit_cap(cloud(s.look()),c,x.top)
        if f is not None: c=f
        s.go(c,x.top+.075,0.,.008,.08)
        f=fit_cap(cloud(s.look()),c,x.top); print('cap',f)
        if f is not None: c=f
        z=x.top-.023-.002*min(n,1)
        y=s.clear_yaw(c,z+.005,[0,np.pi/2,.4,-.4,.8,-.8],.08) if np.linalg.norm(c-s.bc)<.23 else 0.
        y=y or 0.
        s.go(c,x.top+.02,y,.005); s.go(c,z,y,.003)
        g=S.close_gripper(); print(g)
        if g.opening<.012: S.open_gripper(); return False
        S.wait(.1); hang=s.pos()[2]-FLOOR; H=s.bt+hang+.04
        S.move_linear([0,0,.05],speed=.2,tolerance=.015)
        s.go(c,H,y,.012)
        if s.gap()<.012: S.open_gripper(); return False
        t=s.bc+off
        d=np.r_[t,H]-s.pos(); S.move_linear(d,speed=.35,tolerance=.015)
        s.go(t,H-.01,y,.005)
        if s.gap()<.012: S.open_gripper(); return False
        S.move_linear(np.r_[t,FLOOR+hang+.015]-s.pos(),speed=.2,tolerance=.008)
        S.open_gripper(); s.kin=True
        s.go(t,.7,None,.02); S.wait(.2)
        return True
    def run(s):
        x=s.c0; off=np.array([0,.012]); nc=nk=0
        if x is None: x=s.search(get_cheese)
        while x is not None and nc<3 and s.left()>200:
            ok=s.cheese(x,nc); nc+=1; s.rise(.68)
            if ok:
                off=s.spot(); x=get_cheese(s.S,s.look(),s.bc)
            else: x=s.search(get_cheese)
        k=get_ketchup(s.S,s.look(),s.bc)
        if k is None and s.k0 is not None:
            s.rise(.68); s.go(s.k0.center,.7,0.,.02,.08); k=get_ketchup(s.S,s.look(),s.bc) or s.k0
        if k is None: k=s.search(get_ketchup)
        if k is not None: s.ketchup(k,0,off)
    def mend(s,n):
        s.rise(.7); s.go((-.08,0.),.73,0.,.025,.08); fr=s.look()
        c=get_cheese(s.S,fr,s.bc); k=get_ketchup(s.S,fr,s.bc)
        if c is not None: s.cheese(c,n%3)
        elif k is not None: s.ketchup(k,n+1,np.array([0,.012]))
        else:
            c=s.search(get_cheese)
            if c is not None: s.cheese(c,n%3); return
            # both seem to be in: topple a bottle that stands too high
            P=cloud(s.look()); q=P[(np.abs(P[:,:2]-s.bc).max(1)<.08)&(P[:,2]>s.bt+.02)&(P[:,2]<.7)]
            if len(q)>10:
                t=q[q[:,2]>q[:,2].max()-.015].mean(0)
                s.go(t,t[2]+.06,0.,.01,.08); s.go(t,t[2]-.022,0.,.005); s.S.close_gripper()
                s.S.move_linear([0,0,.03],tolerance=.01)
                s.go(s.bc+[.03*(-1)**n,.015],t[2],0.,.008); s.S.move_linear([0,0,-.08],tolerance=.01); s.S.open_gripper()
            s.S.wait(.5)


def get_basket(obs):
    b=[x for x in obs if x.size[0]>.11 and x.size[2]>.1 and x.size[0]<.3 and x.center[0]>-.38]
    return max(b or obs,key=lambda x:x.hollow+x.size[0]*x.size[1]*5)


def rim_pts(P,c,top):
    return P[(P[:,2]>top-.02)&(P[:,2]<top+.003)&(np.abs(P[:,:2]-c[:2]).max(1)<.115)][:,:2]


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr.values()])
    return P[np.isfinite(P).all(1)]


def get_ketchup(S,fr,bc):
    c=[x for x in S.find_like(KAPP,fr) if outside(x,bc)]
    for x in c:
        if .555<x.top<.61 and x.size[0]<.09: return x
    for x in c:
        if x.top<.505 and .11<x.size[0]<.18 and x.size[1]<.08: return x
    return None


def get_cheese(S,fr,bc):
    c=[x for x in S.find_like(CAPP,fr) if outside(x,bc)]
    for x in c:
        if x.top<.467 and .025<x.size[0]<.105 and x.size[1]<.07 and x.color[2]>x.color[0]: return x
    for x in c:
        if x.top<.525 and x.size[0]<.1 and x.size[1]<.032 and x.color[2]>x.color[0]: return x
    return None


def fit_rim(q,lo=.152):
    if len(q)<100: return None
    m,s,a=rect(q)
    return (m,s,a) if s[1]>lo and s[0]<.19 else None


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def fit_box(P,c,top):
    q=blob(P,c,top-.004,top+.003,.075)
    if q is None: return None
    m,s,a=rect(q)
    return (m,s,a) if .062<s[0]<.095 and .033<s[1]<.053 else None


def fit_cap(P,c,top):
    q=blob(P,c,top-.008,top+.004,.045,.008)
    if q is None: return None
    lo,hi=q.min(0),q.max(0)
    return (lo+hi)/2 if (hi-lo).min()>.025 and (hi-lo).max()<.045 else None


def outside(x,bc): return np.abs(x.center[:2]-bc).max()>.085 and x.center[0]>-.4 and abs(x.center[1])<.5 and x.center[0]<.35


def rect(xy):
    best=None
    for a in np.radians(np.arange(-45,45,1.5)):
        R=np.array([[np.cos(a),np.sin(a)],[-np.sin(a),np.cos(a)]])
        q=xy@R.T; lo,hi=np.percentile(q,[.4,99.6],axis=0); s=hi-lo
        if best is None or s.prod()<best[0]: best=(s.prod(),((lo+hi)/2)@R,s,a)
    _,c,s,a=best
    if s[1]>s[0]: s=s[::-1]; a=wrap(a+np.pi/2)
    return c,s,float(a)


def blob(P,c,z0,z1,r,cell=.005):
    q=P[(P[:,2]>z0)&(P[:,2]<z1)&(np.linalg.norm(P[:,:2]-c[:2],axis=1)<r)][:,:2]
    if len(q)<12: return None
    ij=((q-q.min(0))/cell).astype(int); g=np.zeros(ij.max(0)+1,bool); g[ij[:,0],ij[:,1]]=1
    L,n=ndimage.label(g,np.ones((3,3))); l=L[ij[:,0],ij[:,1]]
    q=q[l==np.bincount(l).argmax()]
    return q if len(q)>=12 else None


def policy(app: Dimos) -> None:
    j=Job(app)
    try: j.run()
    except Exception as e: print('run',repr(e))
    for n in range(6):
        try:
            if j.left()<30: break
            j.mend(n)
        except Exception as e: print('mend',repr(e))
