import numpy as np
from dimos_runtime import Dimos
from pathlib import Path
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

Z0 = 0.437
TOP = {'red': 0.574, 'white': 0.5495, 'yellow': 0.542, 'plate': 0.456}
RAD = {'red': 0.044, 'white': 0.046, 'yellow': 0.049, 'plate': 0.066}
PROFILE = {'white': np.load(Path(__file__).with_name("profile.npy")), 'yellow': np.load(Path(__file__).with_name("profile_2.npy"))}


class Job:
    def __init__(s,app):
        s.app=app; s.sk=app.skills; s.tried={'white':[],'yellow':[]}
        P=s.look(); s.mugs,pl=survey(P)
        if len(pl)<2 or len(s.mugs)<3:
            try:
                objs=s.sk.find_objects()
                p2=[np.array(o.center[:2]) for o in objs if o.top<0.475 and 0.1<o.size[0]<0.17]
                for p in p2:
                    if len(pl)<2 and all(np.linalg.norm(p-q)>0.1 for q in pl): pl.append(p)
                pl.sort(key=lambda c:c[1])
            except Exception as e: print(e)
        if len(pl)<2 or 'white' not in s.mugs or 'yellow' not in s.mugs:
            for p in ([-0.2,0,0.78],[-0.1,-0.2,0.76],[-0.1,0.2,0.76]):
                s.go(p,0.0,0.02); P=np.r_[P,s.look()]; P=P[P[:,2]<0.6]
                s.mugs,p2=survey(P)
                if len(p2)>=len(pl): pl=p2
                if len(pl)==2 and 'white' in s.mugs and 'yellow' in s.mugs: break
        if len(pl)<2:
            pl=[next((p for p in pl if p[1]*g>0),np.array([0,0.3*g])) for g in (-1,1)]
        s.plate={'white':pl[0],'yellow':pl[1]}
        s.z={'white':Z0,'yellow':Z0}; s.P0=P
        s.hd={k:handle_dir(P,k,s.mugs[k],list(s.others(k).values())) for k in s.z if k in s.mugs}
        print(s.mugs,s.plate,s.hd)
    def others(s,k): return {n:c for n,c in s.mugs.items() if n!=k}
    def look(s): return cloud([s.app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])
    def pos(s): return np.array(s.sk.get_state().position)
    def hand(s):
        t=s.sk.get_state(); return np.array(t.position),np.array(t.quaternion),float(t.gripper_opening)
    def left(s): return 520-s.app.Robot.tick()
    def go(s,p,yaw,tol,opening=None):
        r=s.sk.move_to_pose([float(v) for v in p],quaternion=[float(np.cos(yaw/2)),float(np.sin(yaw/2)),0.0,0.0],tolerance=tol,opening=opening)
        print('go',np.round(p,3),r.reached,round(r.position_error,4),r.ticks,r.why)
        return r
    def rise(s,z=0.625):
        p=s.pos()
        if p[2]<z-0.015: s.sk.move_to_pose([p[0],p[1],z],tolerance=0.012)
    def locate(s,k):
        P=s.look()
        b,a,ok=fit_mug(P,k,np.r_[s.mugs[k],s.z[k]],hand=s.hand())
        if not ok:
            Q=P[(P[:,2]>TOP[k]-0.005)&(P[:,2]<TOP[k]+0.014)]
            for o in s.others(k).values(): Q=Q[np.hypot(*(Q[:,:2]-o).T)>0.058]
            c,sc=hough(Q,RAD[k])
            if c is not None and sc>=14:
                b,a,ok=fit_mug(P,k,np.r_[c,Z0+0.003],hand=s.hand())
        if ok and b[2]<0.47:
            s.mugs[k]=b[:2]; s.z[k]=b[2]
            return P,b,a,True
        return P,np.r_[s.mugs[k],s.z[k]],np.array([0,0,1.0]),False
    def goal(s,k,back=0.007):
        return s.plate[k]-back*np.array([np.cos(s.hd[k]),np.sin(s.hd[k])])
    def carry(s,k):
        H=TOP[k]-Z0; first=not s.tried[k]
        s.rise()
        P,b,a,ok=s.locate(k)
        if ok and not first: s.hd[k]=handle_dir(P,k,b[:2],list(s.others(k).values()),b[2]-Z0)
        goal=s.goal(k)
        th,yaw=choose_grasp(P,k,(b+a*H)[:2],b[2]+H,s.hd[k],goal,s.others(k),s.tried[k])
        s.tried[k].append(th)
        u=np.array([np.cos(th),np.sin(th),0])
        def point(b,a):
            w=u-a*(u@a); return b+a*(H-0.022)+w/np.linalg.norm(w)*0.0452
        g=point(b,a)
        s.go([g[0],g[1],0.625],yaw,0.008,0.045)
        P,b,a,ok=s.locate(k); g=point(b,a)
        if np.linalg.norm(s.pos()[:2]-g[:2])>0.009: s.go([g[0],g[1],0.605],yaw,0.005)
        r=s.go(g,yaw,0.003)
        if r.position_error>0.008:
            s.go([g[0],g[1],g[2]+0.055],yaw,0.006,0.065)
            P,b,a,ok=s.locate(k); g=point(b,a)
            r=s.go(g,yaw,0.003)
            if s.pos()[2]>g[2]+0.016: return False
        gr=s.sk.close_gripper()
        p0=s.pos(); print('closed',gr)
        off=b-p0
        blocked=any(segdist(o,b[:2],goal)<0.175 for o in s.others(k).values())
        s.sk.move_linear([0,0,0.05],speed=0.15,tolerance=0.012)
        zc=p0[2]+(0.175 if blocked else 0.07)
        if blocked: s.go([p0[0],p0[1],zc],yaw,0.015)
        def held(off,a):
            h=s.hand(); P=s.look()
            b2,a2,ok=fit_mug(P,k,h[0]+off,a,hand=h)
            if ok:
                rim=b2+a2*(H-0.022)-h[0]
                if rim[2]<-0.04 or np.linalg.norm(rim)>0.075: return off,a,False
                return b2-h[0],a2,True
            return off,a,(h[2]>0.002 or s.sk.get_state().holding)
        off,a,ok=held(off,a)
        if not ok:
            s.sk.set_gripper_position(0.05); return False
        s.go(np.r_[goal-off[:2],zc],yaw,0.01)
        off,a,ok=held(off,a)
        if not ok:
            s.sk.set_gripper_position(0.05); return False
        floor=Z0+0.0065
        if blocked or np.linalg.norm(s.pos()[:2]+off[:2]-goal)>0.006:
            s.go(np.r_[goal,floor+0.035]-off,yaw,0.005)
            off,a,ok=held(off,a)
        d=np.r_[goal,floor-0.003]-off-s.pos()
        r=s.sk.move_linear(d.tolist(),speed=0.12,tolerance=0.004)
        print('down',r.reached,r.position_error,r.ticks)
        s.sk.set_gripper_position(0.045)
        s.mugs[k]=goal.copy(); s.z[k]=floor
        s.sk.move_linear([0,0,0.045],speed=0.2,tolerance=0.012)
        s.rise()
        return True
    def error(s,k):
        P,b,a,ok=s.locate(k)
        e=float(np.linalg.norm(b[:2]-s.goal(k))); print('error',k,e,ok,'left',s.left())
        return e
    def fallback(s,k):
        s.rise()
        objs=[o for o in s.sk.find_objects() if 0.48<o.top<0.6 and o.size[0]<0.2 and all(np.linalg.norm(o.center[:2]-c)>0.05 for c in s.others(k).values())]
        objs=[o for o in objs if o.appearance[3]<0.3]
        if not objs: return
        o=max(objs,key=lambda o:(o.appearance[4]+o.appearance[5])*(1 if k=='yellow' else -1))
        if s.sk.pick(o).holding: s.sk.place(s.plate[k].tolist())
        else: s.sk.open_gripper()


def survey(P):
    out={}
    for k in ('red','white','yellow'):
        c,s=hough(P[(P[:,2]>TOP[k]-0.004)&(P[:,2]<TOP[k]+0.003)],RAD[k])
        if c is not None and s>=11:
            out[k]=c; P=P[np.hypot(*(P[:,:2]-c).T)>RAD[k]+0.008]
    pl=[]
    high=P[(P[:,2]>0.465)&(P[:,2]<0.58)]
    Q=P[(P[:,2]>0.4525)&(P[:,2]<0.459)]
    if len(high) and len(Q): Q=Q[cKDTree(high[:,:2]).query(Q[:,:2])[0]>0.008]
    for _ in range(2):
        c,s=hough(Q,RAD['plate'])
        if c is not None and s>=9:
            pl.append(c); Q=Q[np.hypot(*(Q[:,:2]-c).T)>0.08]
    return out,sorted(pl,key=lambda c:c[1])


def handle_dir(P,k,c,others,dz=0.0):
    prior=np.pi/2 if k=='white' else -np.pi/2
    d=P[:,:2]-c; r=np.hypot(*d.T)
    m=(r>RAD[k]+0.007)&(r<RAD[k]+0.03)&(P[:,2]>0.505+dz)&(P[:,2]<0.531+dz)
    for o in others: m&=np.hypot(*(P[:,:2]-o).T)>0.054
    if m.sum()<5: return prior
    a=np.arctan2(d[m,1],d[m,0])[:600]
    near=np.cos(a[:,None]-a[None])>np.cos(0.3)
    i=np.argmax(np.sqrt(near.sum(1))*(2+np.cos(a-prior)))
    return float(np.angle(np.exp(1j*a[near[i]]).mean()))


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    return P[(P[:,2]>0.433)&(P[:,2]<0.85)&(P[:,0]>-0.39)&(P[:,0]<0.35)&(np.abs(P[:,1])<0.55)]


def fit_mug(P,k,base,axis=(0,0,1),hand=None):
    """Base centre and axis of a mug near a guess."""
    base=np.array(base,float); axis=np.array(axis,float); H=TOP[k]-Z0
    tree=cKDTree(PROFILE[k])
    mid=base+axis*H/2
    Q=P[(np.linalg.norm(P-mid,axis=1)<0.095)&(P[:,2]>0.461)]
    if hand is not None:
        L=(Q-hand[0])@Rot.from_quat(hand[1]).as_matrix()
        Q=Q[~(((np.abs(L[:,0])<0.016)&(np.abs(L[:,1])<hand[2]/2+0.03)&(L[:,2]<0.014))|(L[:,2]<-0.027))]
    Q=thin(Q,0.004)
    if len(Q)<60: return base,axis,False
    if len(Q)>700: Q=Q[np.random.default_rng(0).choice(len(Q),700,replace=False)]
    def un(x):
        a=np.array([x[3],x[4],1.0]); a/=np.linalg.norm(a)
        return x[:3]-a*H/2,a
    def res(x):
        b,a=un(x); d=Q-b; h=d@a
        return tree.query(np.c_[np.linalg.norm(d-h[:,None]*a,axis=1),h])[0]
    x=np.r_[mid,axis[:2]/axis[2]]
    for s in (0.008,0.003,0.001):
        x=least_squares(res,x,loss='cauchy',f_scale=s,x_scale=[1,1,1,20,20],max_nfev=20).x
    e=res(x); b,a=un(x); n=int((e<0.002).sum())
    ok=n>=120 and n>0.45*len(Q) and a[2]>0.8 and np.linalg.norm(x[:3]-mid)<0.045
    print('fit',k,np.round(b,4),np.round(a,3),n,len(Q),ok)
    return (b,a,True) if ok else (base,axis,False)


def hough(Q,R):
    Q=thin(Q[:,:2],0.003)
    if len(Q)<8: return None,0
    a=np.linspace(0,2*np.pi,90,endpoint=False)
    V=(Q[:,None]+R*np.c_[np.cos(a),np.sin(a)]).reshape(-1,2)
    u,n=np.unique(np.round(V/0.004).astype(int),axis=0,return_counts=True)
    best=(None,0)
    for c in u[np.argsort(-n)[:40]]*0.004:
        d=Q-c; r=np.hypot(*d.T); m=np.abs(r-R)<0.005
        s=len(np.unique(np.floor(np.arctan2(d[m,1],d[m,0])/0.15)))-0.02*np.sum(r<R-0.015)
        if s>best[1]: best=(c,s)
    c=best[0]
    if c is None: return None,0
    for _ in range(8):
        d=Q-c; r=np.hypot(*d.T); m=np.abs(r-R)<0.007
        if m.sum()<5: break
        c=c+np.linalg.lstsq(d[m]/r[m,None],r[m]-R,rcond=None)[0]
    return c,best[1]


def choose_grasp(P,k,c,top,hd,goal,others,tried):
    """Angle round the rim, and the hand's yaw."""
    Q=P[(P[:,2]>top-0.04)&(P[:,2]<0.585)]
    Q=thin(Q[np.hypot(*(Q[:,:2]-c).T)>RAD[k]+0.012],0.004)
    a=np.linspace(0,2*np.pi,60)
    for n,o in others.items():
        Q=np.r_[Q,np.c_[o[0]+(RAD[n]+.002)*np.cos(a),o[1]+(RAD[n]+.002)*np.sin(a),np.full(60,TOP[n])]]
    z=top-0.022; best=None
    for off in np.radians(np.arange(-135,136,7.5)):
        th=hd+np.pi+off; u=np.array([np.cos(th),np.sin(th)]); v=np.array([-u[1],u[0]])
        yaw=(th-np.pi/2+np.pi/2)%np.pi-np.pi/2
        cost=abs(off)+0.2*abs(yaw)+sum(0.5 for t in tried if abs(wrap(t-th))<0.25)
        for cc,w in ((c,1.0),(goal,0.6)):
            g=cc+u*(RAD[k]-0.002); d=Q[:,:2]-g; du=np.abs(d@u); dv=np.abs(d@v)
            for hu,hv,zz in ((0.104,0.032,z+0.026),(0.045,0.012,z-0.014)):
                m=Q[:,2]>zz
                if m.any():
                    gap=np.maximum(du[m]-hu,dv[m]-hv).min()
                    cost+=w*(max(0,0.012-gap)*80+(2 if gap<0.002 else 0))
        cost+=30*max(0,0.28-np.hypot(*(c+u*RAD[k]-[-0.51,0])))
        if best is None or cost<best[0]: best=(cost,th,yaw)
    print('grasp',k,np.round(best,2))
    return best[1],best[2]


def segdist(p,a,b):
    t=np.clip((p-a)@(b-a)/max((b-a)@(b-a),1e-9),0,1)
    return np.linalg.norm(a+t*(b-a)-p)


def thin(P,s):
    if len(P)==0: return P
    return P[np.unique(np.round(P/s).astype(int),axis=0,return_index=True)[1]]


def wrap(a): return (a+np.pi)%(2*np.pi)-np.pi


def policy(app: Dimos) -> None:
    j=Job(app)
    def attempt(k):
        try:
            if k in j.mugs and len(j.tried[k])<4: return j.carry(k)
            j.fallback(k); return True
        except Exception as e:
            print('failed',k,repr(e))
            if j.left()>150:
                try: j.fallback(k); return True
                except Exception as e2: print(repr(e2))
            return False
    try:
        order=['white','yellow']
        for k in order:
            for _ in range(3):
                if attempt(k) and (k not in j.mugs or j.error(k)<0.021): break
                if j.left()<60: return
        for _ in range(3):
            j.sk.wait(0.4)
            if j.left()<50: return
            j.rise()
            ks=[k for k in order if k in j.mugs]
            if not ks: return
            attempt(max(ks,key=j.error))
    except Exception as e:
        print('stopped',repr(e))
