import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

REACH = 0.68
GR = 0.076
EPS = 0.2
KP = 1.3
UP = np.array([0.0, 0.0, 1.0])
TABLE = 0.9
GZ = 0.077
FLOOR = 0.9445
ROOF = 1.0885
DH = [
    (0, 0.333, 0),
    (0, 0, -1.5707963267948966),
    (0, 0.316, 1.5707963267948966),
    (0.0825, 0, 1.5707963267948966),
    (-0.0825, 0.384, -1.5707963267948966),
    (0, 0, 1.5707963267948966),
    (0.088, 0, 1.5707963267948966),
]
CM = np.array([
    [0.0, 0.0, -0.07],
    [0.0, -0.1, 0.0],
    [0.04, 0.0, -0.05],
    [-0.04, 0.05, 0.0],
    [0.0, 0.0, -0.15],
    [0.06, 0.0, 0.0],
    [0.0, 0.0, 0.11],
])
MS = [3, 3, 2, 2, 2, 1.5, 1.3]
IN = [0.3, 0.3, 0.2, 0.2, 0.2, 0.1, 0.07]
RT = np.array([
    [0.7071067811865475, 0.7071067811865476, 0.0],
    [-0.7071067811865476, 0.7071067811865475, -0.0],
    [-0.0, 0.0, 1.0],
])
PROF = np.array([
    [0.0, 0.008],
    [0.027, 0.008],
    [0.032, 0.013],
    [0.0345, 0.025],
    [0.0375, 0.05],
    [0.0415, 0.08],
    [0.0445, 0.1],
    [0.046, 0.1035],
    [0.05, 0.1035],
    [0.0502, 0.1],
    [0.047, 0.085],
    [0.042, 0.03],
    [0.037, 0.002],
])


def run(app):
    A=Arm(app); P,C=look(app); H=measure_oven(P,C); a=door_face(P,C,H) or door_angle(P,C,H); a0=2.05 if a is None else a
    a=1.35 if a is None else float(np.clip(a-.01,1.2,2.1))
    m=measure_mug(P,C,H); print('hinge',H,'door',a0,'mug',m)
    if m is None:
        o=min(app.skills.find_objects(),key=lambda o:np.abs(o.size-[.14,.107,.105]).sum())
        m=(np.array(o.center[:2] if o.body is None else o.body),np.pi/2)
    A.probe(); pitch=.05
    for p in np.arange(.05,.33,.01):
        if max(reach([lane(H,a,.143),H[1]-.143,z],hand_R(np.pi/2,p)) for z in (1.04,1.21))<REACH: pitch=float(p)
    back=H[1]+.199; shifts=0
    for k in range(3):
        for _ in range(2):
            c,az=m; D=c[1]-GR-back; p=pitch; ok=abs(az-np.pi/2)<.5
            if c[1]>H[1]+.1 and H[0]-.11<c[0]<H[0]+.46:
                while p>0 and D*np.cos(p)-.131*np.sin(p)<.056: p-=.01
                ok=ok and p>=min(pitch,.2) or (ok and shifts>0 and p>0.02)
                to=np.array([c[0],max(c[1],back+GR+.112)])
            else: to=c
            if ok or shifts>=2: break
            shift_mug(A,c,az,to); shifts+=1
            m=measure_mug(*look(app),H,to) or (to,np.pi/2); print('mug',m)
        c,az=m
        if c[1]>H[1]+.1:
            p=pitch
            while p>0.01 and (c[1]-GR-back)*np.cos(p)-.131*np.sin(p)<.056: p-=.01
        print('pitch',p,pitch)
        rel=take_handle(app,A,H,c,az,p,-.004*k)
        if A.o>.0035 and insert(app,A,H,a,rel,p): break
        A.grip(-1,6); A.go([A.p[0],A.p[1],1.07 if A.p[2]<1.0 else 1.16],A.R,-1,.012)
        m2=measure_mug(*look(app),H)
        if m2 is None and np.linalg.norm(A.p[:2]-c)>.15: break
        m=m2 or m
    shut(app,A,H,a0)


class OutOfTime(Exception):
    pass


class Arm:
    def __init__(s,app):
        s.app=app; s.eps=EPS; s.shake=0.; s.n=app.Robot.spec().horizon; s.t=app.Robot.tick(); s.read(app.Robot.sense())
    def read(s,r):
        s.p=np.array(r['eef_position'],float); s.R=Rot.from_quat(r['eef_quaternion']); s.o=float(np.ravel(r['gripper_opening'])[0]); s.q=r['joint_positions']; s.v=np.array(r['joint_velocities'],float)
    def step(s,d,w,g):
        if s.t>=s.n-1: raise OutOfTime()
        # the controller treats position and turn apart, which leaves a soft, ringing mode near full reach: stiffen it
        J,G=s.model(); x=J@s.v*24.5/150; e=x+(1+s.eps)*np.linalg.solve(G+s.eps*np.eye(6),np.r_[d,w]-x)
        v0=s.v
        d=e[:3]/.05; w=e[3:]/.5; k=max(1,abs(d).max(),abs(w).max()); d=d/k; w=w/k
        s.read(s.app.Robot.step(np.r_[d/max(1,abs(d).max()),w/max(1,abs(w).max()),g])); s.t+=1
        s.shake=.85*s.shake+(v0@s.v<0 and np.linalg.norm(s.v-v0)>.25)
        if s.shake>2.3: s.eps=min(s.eps*2.5,100); s.shake=1.; print('softer',s.t,s.eps)
    def model(s):
        _,_,J,M=kin(s.q); Li=J@np.linalg.solve(M,J.T); B=np.zeros((6,6))
        B[:3,:3]=np.linalg.inv(Li[:3,:3]); B[3:,3:]=np.linalg.inv(Li[3:,3:])
        return J,Li@B
    def probe(s):
        """One plain step shows whether a push also turns the hand, as the model says."""
        J,G=s.model(); e=np.array([.04,0,0,0,0,0]); s.eps=1e3; s.step(e[:3],e[3:],-1)
        x=J@s.v; y=G@e; k=(x[3:]@y[3:])/(y[3:]@y[3:])/max(x[0]/y[0],1e-6)
        s.eps=EPS if k>.35 else 3.; print('coupling',k,x,y)
    def go(s,p,R,g,tol=.003,v=.05,n=70,atol=None,least=0,tag=''):
        p=np.array(p,float); L=np.linalg.norm(p-s.p); u=(p-s.p)/L if L>.01 else np.zeros(3)
        atol=atol or max(.025,tol*6); I=np.zeros(3); J=np.zeros(3); hist=[]
        for i in range(n):
            e=p-s.p; w=(R*s.R.inv()).as_rotvec(); E=np.linalg.norm(e); W=np.linalg.norm(w)
            if E<tol and W<atol and i>=least: break
            hist.append(E+.1*W)
            if i>=max(least,10) and abs(hist[-8]-hist[-1])<.0007: break
            al=e@u; cr=e-al*u
            I=np.clip(I+.1*(e if E<.008 else np.clip(cr,-.004,.004)),-.008,.008)
            if W<.08: J=np.clip(J+.08*w,-.1,.1)
            vv=v*np.clip(1.3-np.linalg.norm(cr)/.025,.3,1)
            s.step(u*np.clip(KP*al,-vv,vv)+KP*cr+I,KP*w*min(1,.3/max(W,1e-9))+J,g)
        E=np.linalg.norm(p-s.p)
        print(tag,s.t,'err',np.round(p-s.p,3),'ang %.3f open %.3f q4 %.2f'%((R*s.R.inv()).magnitude(),s.o,s.q[3]))
        return E
    def grip(s,g,n,p=None,R=None):
        p=s.p.copy() if p is None else p; R=s.R if R is None else R
        for _ in range(n): s.step(KP*(p-s.p),KP*(R*s.R.inv()).as_rotvec(),g)
    def close(s,p=None,R=None):
        p=s.p.copy() if p is None else p; R=s.R if R is None else R
        for i in range(14):
            o=s.o; s.grip(1,1,p,R)
            if i>=7 and abs(o-s.o)<.0005: break


def look(app):
    return cloud([app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])


def measure_oven(P,C):
    from scipy import ndimage
    T=P[(abs(P[:,2]-1.1075)<0.004)&(P[:,0]>-0.42)&(P[:,0]<0.4)&(abs(P[:,1])<0.7)&(C.max(1)<120)]
    ij=((T[:,:2]+1)/0.012).astype(int); G=np.zeros((170,170),bool); G[ij[:,0],ij[:,1]]=True
    L,n=ndimage.label(G,np.ones((3,3))); l=L[ij[:,0],ij[:,1]]
    T=T[l==1+np.argmax(np.bincount(L.ravel())[1:])]
    xm=np.quantile(T[:,0],.995); M=T[(T[:,0]>xm-.25)&(T[:,0]<xm-.1)]
    y0,y1=M[:,1].min(),M[:,1].max()
    F=P[(P[:,2]>.94)&(P[:,2]<1.1)&(abs(P[:,0]-xm)<.012)&(P[:,1]>y0+.02)&(P[:,1]<y1-.02)]
    if len(F)>30: xm=np.median(F[:,0])
    yf=y1-0.199 if y1<0.2 else y0-0.001
    return np.array([xm-0.346,yf])


def door_face(P,C,H):
    v=P[:,:2]-H; r=np.linalg.norm(v,axis=1)
    k=(P[:,2]>.925)&(P[:,2]<1.11)&(v[:,1]<-.04)&(r<.26)&(v[:,0]<.09)&(C.max(1)<100)
    return float(np.quantile(np.arctan2(-v[k,1],v[k,0]),.12)) if k.sum()>=20 else None


def door_angle(P,C,H):
    v=P[:,:2]-H; r=np.linalg.norm(v,axis=1)
    k=(abs(P[:,2]-1.1075)<.004)&(v[:,1]<-.005)&(r>.05)&(r<.25)&(C.max(1)<120)
    if k.sum()<8: return None
    a=np.arctan2(-v[k,1],v[k,0])-np.arcsin(.008/r[k])
    o=np.argsort(a); w=np.cumsum(r[k][o]**2)
    return float(a[o][np.searchsorted(w,w[-1]/2)])


def measure_mug(P,C,H,guess=None):
    """(x, y of the mug standing on the table, azimuth from its handle to its middle), or None."""
    k=(P[:,2]>.91)&(P[:,2]<1.012)&(P[:,0]>-.4)&(P[:,0]<.4)
    k&=~((P[:,0]>H[0]-.01)&(P[:,0]<H[0]+.352)&(P[:,1]>H[1]-.005)&(P[:,1]<H[1]+.207))
    P,C=P[k],C[k]
    yel=(C[:,0]>C[:,2]*1.45)&(C[:,1]>C[:,2]*1.3)&(C[:,0]>60)
    if guess is None:
        if yel.sum()<10: return None
        guess=np.median(P[yel,:2],axis=0)
    q=P[(P[:,2]>.998)&(P[:,2]<1.008)&(np.linalg.norm(P[:,:2]-guess,axis=1)<.13)][:,:2]
    if len(q)<15: return None
    c=least_squares(lambda c:np.linalg.norm(q-c,axis=1)-.0475,q.mean(0),loss='cauchy',f_scale=.003).x
    if np.mean(abs(np.linalg.norm(q-c,axis=1)-.0475)<.005)<.6: return None
    v=P[:,:2]-c; r=np.linalg.norm(v,axis=1)
    h=(r>.058)&(r<.09)&(P[:,2]>.975)&(P[:,2]<.992)
    if (h&yel).sum()>=5: h&=yel
    if h.sum()<4: return c,np.pi/2
    m=np.median(v[h],axis=0); m/=np.linalg.norm(m); n=np.array([-m[1],m[0]])
    t=v[h]@n; t=t[abs(t)<.02]
    if len(t)>=4: m=m*.072+n*(np.quantile(t,.04)+np.quantile(t,.96))/2
    return c,float(np.arctan2(-m[1],-m[0]))


def shift_mug(A,c,az,to):
    """Take the rim opposite the handle and stand the mug at `to`, its handle towards -y."""
    yaw=(az-np.pi/2+np.pi)%(2*np.pi)-np.pi; turn=-yaw
    if abs(yaw)>1.6: yaw-=np.sign(yaw)*np.pi; turn=0
    R=hand_R(yaw,0); g=np.r_[c,.985]+.0445*dirv(az)
    if A.p[2]<1.04: A.go([A.p[0],A.p[1],1.06],A.R,-1,.015)
    A.go(g+.055*UP,R,-1,.007,tag='over rim'); A.go(g,R,-1,.003,v=.04,tag='rim'); A.close(g,R)
    z=A.p[2]; R2=hand_R(yaw+turn,0); t=np.r_[to,z]+.0445*dirv(az+turn)
    A.go(A.p+.014*UP,R,1,.006,n=8); A.go(t+.014*UP,R2,1,.006,v=.035,tag='shift')
    A.go(t,R2,1,.002,v=.02,n=12,tag='down'); A.grip(-1,7)
    A.go([A.p[0],A.p[1],1.05],R2,-1,.012,tag='up')


def take_handle(app,A,H,c,az,pitch,dz):
    R=hand_R(az,pitch); g=np.r_[c,TABLE+GZ+dz]-GR*dirv(az)
    if A.p[2]<1.035: A.go([A.p[0],A.p[1],1.055],A.R,-1,.012)
    if A.R.inv().apply(R.apply([0,1,0]))[1]<.8 and H[1]<g[1]<H[1]+.199+.14:
        # the palm turns: do that away from the oven's back
        A.go([g[0],max(g[1],H[1]+.199+.135),1.075 if A.p[2]<1.12 else 1.15],R,-1,.02,atol=.35,tag='turn')
    A.go(g+.06*UP,R,-1,.006,tag='over handle')
    m=measure_mug(*look(app),H,c)
    if m is not None and np.linalg.norm(m[0]-c)<.03 and abs(m[1]-az)<.4:
        c,az=m; R=hand_R(az,pitch); g=np.r_[c,TABLE+GZ+dz]-GR*dirv(az)
    A.go(g,R,-1,.002,v=.035,n=30,tag='handle'); A.close(g,R)
    rel=(A.R.inv().apply(np.r_[c,TABLE]-A.p),A.R.inv()*Rot.from_euler('z',az-np.pi/2))
    rel[0][1]=0
    return rel


def insert(app,A,H,a,rel,pitch):
    yf=H[1]; R=hand_R(np.pi/2,pitch)
    c=(A.p+A.R.apply(rel[0]))[:2]
    A.go([A.p[0],A.p[1],1.212],A.R,1,.012,tag='lift')
    m=measure_mug(*look(app),H,c)
    if m is not None and np.linalg.norm(m[0]-c)<.06: return False
    if A.o<.0035: return False
    rel=refit(app,A,rel)
    pitch=level(rel,pitch-.1,pitch+.08); R=hand_R(np.pi/2,pitch); lo,hi,fy=extent(rel,R)
    z=1.108+.024-lo; d=fy+.016
    if z>A.p[2]+.012: A.go([A.p[0],A.p[1],z],R,1,.008)
    A.go([lane(H,a,d),yf-d,z],R,1,.007,n=80,tag='across')
    if A.o<.0035: return False
    zin=(FLOOR+ROOF)/2-(lo+hi)/2
    for k in range(3):
        e=A.go([lane(H,a,d),yf-d,zin],R,1,.006,v=.045,tag='descend')
        if e<.025: break
        d+=.008; a=min(a,1.45)-.08
        A.go([lane(H,a,d),yf-d,A.p[2]+.015],R,1,.005,n=15)
    for dz in (0,.01,-.01):
        if A.o<.0035: return False
        rel=refit(app,A,rel)
        pitch=level(rel,pitch-.1,pitch+.2); R=hand_R(np.pi/2,pitch); lo,hi,fy=extent(rel,R)
        zin=(FLOOR+ROOF)/2-(lo+hi)/2+dz
        A.go([lane(H,a,fy+.008),yf-fy-.008,zin],R,1,.004,n=20,tag='line up')
        din=max(0,(.034-(1.108-zin)*np.sin(pitch))/np.cos(pitch))
        xin=min(lane(H,a,din+.04),H[0]+.148)
        A.go([xin,yf-din,zin],R,1,.004,v=.03,n=40,tag='insert')
        inside=(A.p+A.R.apply(rel[0]))[1]-yf
        if inside>.028 or A.t>400 or dz<0: break
        A.go([lane(H,a,fy+.012),yf-fy-.012,zin],R,1,.005,n=20,tag='back')
    rel=refit(app,A,rel)
    up=(A.R*rel[1]).apply(UP); droop=np.arctan2(up[1],up[2])
    R=hand_R(np.pi/2,pitch+np.clip(droop,-.1,.15)); lo,hi,fy=extent(rel,R)
    A.go([A.p[0],A.p[1],FLOOR-lo],R,1,.0025,v=.02,n=12,tag='set down')
    g=A.p.copy(); A.grip(-1,5,g,R)
    out=yf-g[1]
    if 0.004<out<.06 and A.t<385:
        # take the handle again with a flatter hand, which lets the mug go deeper
        R=hand_R(np.pi/2,.62)
        A.go(g,R,0,.003,atol=.05,n=18,tag='flatten'); A.close(g,R)
        A.go([g[0],yf+.003,g[2]+.003],R,1,.003,v=.025,n=16,tag='deeper')
        A.go([A.p[0],A.p[1],g[2]],R,1,.002,n=3)
        A.grip(-1,5)
    A.go([lane(H,a,.08),min(yf-.055,A.p[1]-.03),A.p[2]+.012],A.R,0,.01,n=20,tag='retreat')
    A.go([A.p[0],A.p[1],1.15],hand_R(np.pi/2,0),1,.015,atol=.3,n=30,tag='rise')
    return True


def shut(app,A,H,a0):
    R=hand_R(np.pi/2,0)
    def at(a,r,off,z):
        return np.array([H[0]+r*np.cos(a)-off*np.sin(a),H[1]-r*np.sin(a)-off*np.cos(a),z])
    for k in range(4):
        a=door_angle(*look(app),H); print('door',a)
        if a is None or (k==0 and a<1.0): a=a0 if k==0 else .3
        a=max(a,0.)
        if k==1 and a>.6 and A.n-A.t>70:
            from dimos_runtime import Door
            try: app.skills.swing(Door(hinge=np.r_[H,1.108],edge=at(a,.26,.012,1.108),to_shut=a))
            except Exception as ex: print(ex)
            A.t=app.Robot.tick(); A.read(app.Robot.sense())
            A.go([A.p[0],A.p[1],max(A.p[2],1.15)],A.R,1,.015,n=15)
            continue
        r=.18; z=1.092 if k==0 else 1.087
        off=.075 if a>.4 else .055
        A.go(at(a,r,off,1.145),R,1,.012,tag='behind door')
        A.go(at(a,r,off,z),R,1,.006,n=20,tag='door down')
        # follow the arc, a little ahead of where the hand is
        hist=[]; I=0
        for i in range(90):
            v=A.p[:2]-H; b=np.arctan2(-v[1],v[0]); rr=np.hypot(r,.035)
            rad=np.array([np.cos(b),-np.sin(b),0]); tan=np.array([np.sin(b),np.cos(b),0])
            hist.append(b)
            if b<.07 or (i>10 and hist[-9]-b<.004): break
            I=np.clip(I+.1*(z-A.p[2]),-.01,.01)
            sp=.045 if b>.55 or (i>4 and hist[-4]-b<.03) else .03
            A.step(tan*sp+rad*(KP*(rr-np.linalg.norm(v))-.004)+UP*(KP*(z-A.p[2])+I),KP*(R*A.R.inv()).as_rotvec(),1)
        print('pushed',A.t,b,A.p)
        A.go(A.p+[0,-.02,.06],R,1,.012,n=15)


def reach(p,R):
    z=R.apply([0,0,1]); v=np.asarray(p)-.204*z-np.array([-.66,0,1.245]); a=v@z
    return np.hypot(a,np.linalg.norm(v-a*z)-.088)


def lane(H,a,d):
    return H[0]+max(.132,(d+.055)/np.tan(a)+.114)


def hand_R(yaw,pitch):
    return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_quat([1,0,0,0])


def kin(q):
    R=np.eye(3);p=np.array([-.66,0,.912]);Z=[];O=[];Cs=[]
    for (a,d,al),t,c in zip(DH,q,CM):
        ca,sa,ct,st=np.cos(al),np.sin(al),np.cos(t),np.sin(t)
        p=p+R@[a,-sa*d,ca*d];R=R@np.array([[ct,-st,0],[st*ca,ct*ca,-sa],[st*sa,ct*sa,ca]]);Z.append(R[:,2]);O.append(p);Cs.append(p+R@c)
    Z=np.array(Z);O=np.array(O);e=p+R[:,2]*.2035
    J=np.vstack([np.cross(Z,e-O).T,Z.T]);tri=np.tril(np.ones((7,7)))[...,None]
    V=np.cross(Z[None],np.array(Cs)[:,None]-O[None])*tri;W=Z[None]*tri
    M=np.einsum('k,kia,kja->ij',MS,V,V)+np.einsum('k,kia,kja->ij',IN,W,W)+np.diag(5/np.arange(1,8))
    return e,R@RT,J,M


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); C=np.vstack([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    k=np.isfinite(P).all(1); return P[k],C[k]


def dirv(a): return np.array([np.cos(a),np.sin(a),0.])


def refit(app,A,rel):
    c=A.p+A.R.apply(rel[0]); R=A.R*rel[1]; P,_=look(app)
    P=P[np.linalg.norm(P-c-.05*UP,axis=1)<.11]
    if len(P)<80: return rel
    t=A.R.inv().apply(P-A.p); P=P[~((t[:,2]<-.027)&(abs(t[:,0])<.034))]
    c2,R2,good=fit_mug(P,c,R); ang=(R2*R.inv()).magnitude()
    print('refit',np.round(c2-c,3),round(ang,3),round(good,2))
    if good<.75 or ang>.6 or np.linalg.norm(c2-c)>.05: return rel
    return A.R.inv().apply(c2-A.p),A.R.inv()*R2


def level(rel,lo,hi):
    ps=np.linspace(lo,hi,31)
    return float(ps[np.argmax([(hand_R(np.pi/2,p)*rel[1]).apply(UP)[2] for p in ps])])


def extent(rel,R):
    """Lowest z, highest z and largest y of the mug, from the hand at rotation R."""
    a=np.linspace(0,2*np.pi,24); ring=np.c_[np.cos(a),np.sin(a),0*a]
    q=R.apply(rel[0]+rel[1].apply(np.vstack([ring*.038,ring*.051+.105*UP])))
    return q[:,2].min(),q[:,2].max(),q[:,1].max()


def fit_mug(P,c,R,tilt=True):
    """Refine the pose (base centre c, rotation R) of the mug. Returns c, R, share of points that fit."""
    good=0
    for rad,fs in ((.06,.004),(.054,.0015)):
        q=R.inv().apply(P-c); k=(np.hypot(q[:,0],q[:,1])<rad)&(q[:,2]>.004)&(q[:,2]<.109)
        Q=P[k]
        if len(Q)<80: return c,R,0
        _,u=np.unique(np.round(Q/.004).astype(int),axis=0,return_index=True); Q=Q[u]; Q=Q[::max(1,len(Q)//600)]
        def pose(x):
            R2=Rot.from_rotvec([x[3]*10*tilt,x[4]*10*tilt,0])*R
            return c+R.apply([0,0,.06])-R2.apply([0,0,.06])+x[:3]*[1,1,tilt],R2
        def res(x):
            c2,R2=pose(x); return np.r_[prof_dist(R2.inv().apply(Q-c2)),x*.05]
        s=least_squares(res,np.zeros(5),loss='cauchy',f_scale=fs,x_scale=.01,max_nfev=40)
        c,R=pose(s.x); good=float(np.mean(s.fun[:-5]<.003))
    return c,R,good


def prof_dist(q):
    x=np.c_[np.hypot(q[:,0],q[:,1]),q[:,2]][:,None]; a=PROF[:-1]; d=PROF[1:]-a
    t=np.clip(((x-a)*d).sum(2)/(d*d).sum(1),0,1)
    return np.linalg.norm(x-a-t[...,None]*d,axis=2).min(1)


def policy(app: Dimos) -> None:
    try: run(app)
    except OutOfTime: print('out of time')
