import numpy as np
from dimos_runtime import Dimos
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')
RB = 0.0555


class Cab:
    # local axes: a along the face (towards +x), b out of the face, z up
    def __init__(s,S,fr):
        hs=[h for h in S.find_handles(fr) if h.hinge is None and abs(h.outward[1])>.8 and h.center[2]<1.13]
        lo=[h for h in hs if h.center[2]<.98]; up=[h for h in hs if h.center[2]>=.98]
        ref=max(hs,key=lambda h:h.confidence) if hs else None
        n=np.array(ref.outward,float) if ref is not None else np.array([0,1.,0])
        if abs(n[0])<.04: n[0]=0
        n[2]=0; n/=np.linalg.norm(n); s.sg=1. if n[1]>0 else -1.
        s.M=np.array([s.sg*np.array([n[1],-n[0],0]),n,[0,0,1]])
        s.a=float((s.M@ref.center)[0]) if ref is not None else -.09
        L=cloud(fr)@s.M.T
        if up: s.face=float(np.median([(s.M@h.center)[1] for h in up]))-.0245
        else:
            m=(abs(L[:,2]-1.126)<.004)&(abs(L[:,0]-s.a)<.1)&(L[:,1]<-.13)
            s.face=float(np.percentile(L[m,1],99.5)) if m.sum()>20 else -.212
        s.front=float((s.M@lo[0].center)[1])-.0245 if lo else s.edge(fr,s.face+.15)
    def edge(s,fr,default):
        L=cloud(fr)@s.M.T
        m=(abs(L[:,2]-.9835)<.002)&(abs(L[:,0]-s.a+.02)<.06)&(L[:,1]>s.face+.02)&(L[:,1]<s.face+.18)
        if m.sum()<15: return default
        b=L[m,1]; b=b[abs(b-np.median(b))<.016]
        return float(np.percentile(b,97)) if len(b)>10 else default
    def w(s,p): return s.M.T@np.asarray(p,float)
    def l(s,p): return s.M@np.asarray(p,float)
    def q(s,deg):
        t=np.radians(deg)
        z=s.w([0,-np.sin(t),-np.cos(t)]); x=s.w([0,np.cos(t),-np.sin(t)])
        return Rot.from_matrix(np.column_stack([x,np.cross(z,x),z])).as_quat()


def find_bowl(S,fr):
    c=[o for o in S.find_objects(fr) if .085<o.size[0]<.135 and o.size[1]>.07 and o.size[2]<.085 and o.hollow>.015]
    if c:
        o=min(c,key=lambda o:abs(o.size[0]-.111)+abs(o.size[1]-.111)+abs(o.size[2]-.052))
        return np.array([o.center[0],o.center[1],o.top])
    return None


def ring(fr,z):
    from scipy.spatial import cKDTree
    P=cloud(fr); P=P[(abs(P[:,2]-z+.002)<.003)&(abs(P[:,0]+.05)<.3)&(abs(P[:,1])<.3)][:,:2]
    if len(P)<20: return None
    T=cKDTree(P); G=np.stack(np.meshgrid(np.arange(-.3,.15,.003),np.arange(-.22,.22,.003)),-1).reshape(-1,2)
    sc=np.zeros(len(G))
    for t in np.arange(20)*np.pi/10: sc+=np.minimum(T.query(G+.054*np.array([np.cos(t),np.sin(t)]),distance_upper_bound=.009)[0],.008)
    i=sc.argmin()
    return np.array([*G[i],z]) if sc[i]/20<.0045 else None


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr.values()])
    return P[np.isfinite(P).all(1)]


def policy(app: Dimos) -> None:
    S=app.skills; R=app.Robot
    look=lambda:{c:app.Camera.capture(c) for c in CAMS}
    left=lambda:520-R.tick()
    fr=look(); C=Cab(S,fr)
    pos=lambda:C.l(R.sense()['eef_position'])
    gap=lambda:float(np.ravel(R.sense()['gripper_opening'])[0])
    def step(d,deg,g):
        r=R.sense()
        e=(Rot.from_quat(C.q(deg))*Rot.from_quat(r['eef_quaternion']).inv()).as_rotvec()
        R.step(np.clip(np.r_[C.w(d)/.05,1.6*e/.5,g],-1,1))
    def go(p,deg,tol=.004,opening=None):
        r=S.move_to_pose(C.w(p),quaternion=C.q(deg),tolerance=tol,opening=opening)
        print('go',np.round(p,3),r.reached,r.why,R.tick()); return r
    def servo(p,deg,g,tol=.002,n=20):
        I=np.zeros(3)
        for i in range(n):
            e=np.asarray(p)-pos()
            if np.linalg.norm(e)<tol: break
            if np.linalg.norm(e)<.012: I=np.clip(I+.2*e,-.008,.008)
            d=1.5*e+I
            step(d/max(1,abs(d).max()/.04),deg,g)
    PT,LT=12,7
    def pick(b,k):
        b=C.l(b); g=np.array([b[0]-.048,b[1],b[2]-(.017 if k==0 else .021)])
        if pos()[2]<1.08 and np.linalg.norm((pos()-g)[:2])>.05: go([*pos()[:2],1.11],PT,.02)
        if np.linalg.norm((pos()-g)[:2])>.14: go([g[0],g[1],1.12],PT,.02)
        go(g+[0,0,.06],PT,.006,.055)
        go(g,PT,.003)
        servo(g,PT,0,.003,8)
        S.close_gripper()
        S.move_linear([0,0,.04],speed=.15,tolerance=.012)
        if gap()<.0016: return False
        go([g[0],g[1],1.12],LT,.01)
        return True
    def held():
        p=pos(); D=cloud(look())@C.M.T-p
        D=D[(D[:,0]>.032)&(D[:,0]<.11)&(abs(D[:,1])<.08)&(D[:,2]>-.052)&(D[:,2]<.024)]
        if len(D)<25: return None
        lo,hi=D[:,1].min(),D[:,1].max(); off=-.001; rz=.004
        if .104<hi-lo<.116:
            off=float(np.clip((lo+hi)/2,-.015,.015))
            rz=float(np.clip(np.median(D[D[:,1]<lo+.003,2]),-.012,.018))
        print('held',len(D),lo,hi,off,rz)
        return off,rz
    def place(off,rz):
        a=C.a-.049
        y2=C.front-.014-RB-.007
        y1=max(C.face+.032+RB+.005,y2)
        go([a,y1-off+.012,1.115],LT,.01)
        servo([a,y1-off,1.09],LT,1,.003,16)
        z=pos()[2]; I=np.zeros(2); hist=[]
        for i in range(60):
            p=pos(); hist.append(p[2])
            f=np.clip((1.015-(p[2]-.003+rz))/.02,0,1)
            if p[2]<.98: f=1.
            e=np.array([a,y1+f*(y2-y1)-off])-p[:2]
            I=np.clip(I+.15*e,-.006,.006)
            if p[2]<.964: break
            stall=len(hist)>7 and hist[-7]-p[2]<.002
            if stall and p[2]<.985: break
            if len(hist)>14 and hist[-14]-p[2]<.002: break
            dz=-.022 if p[2]+rz>1.04 else -.012
            if len(hist)>4 and hist[-4]-p[2]<.003: dz=-.028
            step(np.r_[2*e+I,dz],LT,1)
        servo([a,y2-off,max(.962,pos()[2]-.003)],LT,1,.003,8)
        print('release',pos(),R.tick())
        S.set_gripper_position(.04)
        p=pos()
        servo([p[0],p[1]+.004,p[2]+.04],LT,0,.01,12)
        go([a-.01,y1+.02,1.09],LT,.015)
    def perched():
        fr=look(); C.front=max(C.face+.02,C.edge(fr,C.front))
        L=cloud(fr)@C.M.T
        m=(abs(L[:,0]-C.a)<.075)&(L[:,1]>C.face+.04)&(L[:,1]<C.front+.01)&(L[:,2]>.991)&(L[:,2]<1.05)
        print('perched',m.sum(),C.front)
        return m.sum()>25
    def shut(a,z,t1,first):
        y0=C.front+.036 if first else pos()[1]+.025
        t0=30 if first else t1
        if first:
            go([a,y0+.005,1.05],t0,.012,0.)
            go([a,y0,z],t0,.006)
        else:
            servo([pos()[0],y0+.02,pos()[2]],t0,1,.008,10)
            servo([a,y0+.02,z],t0,1,.004,14)
        I=np.zeros(3); hist=[]; t=t0
        for i in range(90):
            if left()<2: return
            p=pos(); hist.append(p[1])
            want=t0+(t1-t0)*np.clip((C.face+.15-p[1])/.08,0,1)
            t=min(want,t+2)
            e=np.array([a,0,z])-p; e[1]=0
            I=np.clip(I+.25*e,-.02,.02); d=2.2*e+I
            d[1]=-.026
            if i>6 and hist[-5]-p[1]<.012: d[1]=-.05
            step(d,t,1)
            if i>16 and hist[-14]-p[1]<.001: break
        print('shut',pos(),C.face,R.tick())
    b=find_bowl(S,fr)
    if b is None: b=ring(fr,.9517)
    if b is None: b=np.array([-.16,.055,.9517])
    print(C.a,C.face,C.front,b)
    try:
        for k in range(3):
            ok=pick(b,k)
            h=held() if ok else None
            if h is None and ok and gap()>.003: h=(-.001,.004)
            if h is None and not ok and gap()>.0005:
                go([*pos()[:2],1.12],LT,.012); h=held()
            if h is not None:
                place(*h)
                if left()<240: break
                nb=find_bowl(S,look())
                if nb is None or nb[2]>.962 or C.l(nb)[1]<C.front+.03: break
                b=nb; continue
            if left()<230: break
            go([pos()[0]-.04,pos()[1],1.13],PT,.02,.055)
            fr=look(); nb=find_bowl(S,fr)
            if nb is None: nb=ring(fr,.9517)
            if nb is not None: b=nb
        if perched() and left()>170:
            y=C.front-.05
            go([C.a-.005,y,1.04],LT,.008,0.)
            servo([C.a-.005,y-.01,.975],LT,1,.006,12)
            servo([C.a-.005,max(C.face+.062,C.front-.1),.958],LT,1,.004,16)
            go([C.a-.03,y,1.09],LT,.015)
    except Exception as ex:
        print('error',repr(ex))
    try:
        shut(C.a-.08,.94,50,True)
        for a,z,t in ((-.08,.934,62),(-.02,.951,48),(-.08,.934,55),(0,.95,60)):
            if left()<20: break
            shut(C.a+a,z,t,False)
    except Exception as ex:
        print('error',repr(ex))
