import numpy as np
from dimos_runtime import Dimos
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

TOP = 1.107
DEG = 0.017453292519943295
PITCH = 33.0
GR = 0.079
GZ = 0.077


def run(app):
    A=Arm(app);P,C=A.look()
    hx,fy,ang=find_oven(P);m=find_mug(P,C) or find_mug(P,C,V(0,.02)) or (V(0,.02),90.)
    c=m[0];yaw=90. if m[1] is None else m[1]
    print('oven',hx,fy,ang,'mug',c,yaw)
    obst=thin(P[(P[:,2]<1.115)&(P[:,2]>.915)&(np.linalg.norm(P[:,:2]-c,axis=1)>.092)],.01)
    Rg,off=fetch(A,c,yaw,obst)
    deliver(A,hx,fy,ang,Rg,off)
    shut(A,hx,fy)


class OutOfTime(Exception):
    pass


class Arm:
    def __init__(s,app):
        s.app=app;s.g=8;s.want=8;s.n=app.Robot.tick();s.H=app.Robot.spec().horizon;s.read(app.Robot.sense());s.n0=s.n
        s.rp=s.p.copy();s.rR=s.R
    def read(s,r):
        s.p=np.array(r['eef_position'],float);s.R=Rot.from_quat(np.array(r['eef_quaternion'],float));s.w=float(np.ravel(r['gripper_opening'])[0])
    def step(s,dp,dr):
        if s.n>=s.H: raise OutOfTime()
        a=dp/.05;a=a/max(1,abs(a).max());b=dr/.5;b=b/max(1,abs(b).max()/.6)
        if s.n<s.n0+4 or s.want>=8 or s.want>s.g: g=-1
        elif s.want<=0 or s.want<s.g: g=1
        else: g=0
        s.g=min(8,max(0,s.g-g));s.n+=1
        s.read(s.app.Robot.step(np.r_[a,b,g]))
    def err(s,p,R): return p-s.p,(R*s.R.inv()).as_rotvec()
    def go(s,way,v=.011,tol=.004,wait=10,lag=.025,stall=10,w=.06,tag=''):
        p0,R0=s.rp,s.rR
        if np.linalg.norm(p0-s.p)>.012: p0=s.p
        if (R0*s.R.inv()).magnitude()>.1: R0=s.R
        ps=[p0];Rs=[R0];ts=[0.]
        for p,R in way:
            ts.append(ts[-1]+max(np.linalg.norm(p-ps[-1])/v,(R*Rs[-1].inv()).magnitude()/w,.01));ps.append(np.array(p,float));Rs.append(R)
        def ref(t):
            t=min(t,ts[-1]);i=min(int(np.searchsorted(ts,t,'right')),len(ts)-1);f=(t-ts[i-1])/(ts[i]-ts[i-1])
            return ps[i-1]+f*(ps[i]-ps[i-1]),Rot.from_rotvec(f*(Rs[i]*Rs[i-1].inv()).as_rotvec())*Rs[i-1]
        t=0.;st=0;s.rp,s.rR=ps[-1],Rs[-1]
        while t<ts[-1]:
            e,r=s.err(*ref(t));a,Ra=ref(t+.5);b,Rb=ref(t+1.5)
            x=max(np.linalg.norm(e)/lag,np.linalg.norm(r)/.2)
            rate=float(np.clip(2*(1.1-x),0.15,1));before=s.p
            s.step(1.8*e+3.8*rate*(b-a),1.6*r+3.8*rate*(Rb*Ra.inv()).as_rotvec())
            t+=rate
            st=st+1 if x>.8 and np.linalg.norm(s.p-before)<.0012 else 0
            if st>=stall: wait=0;break
        I=np.zeros(3);J=np.zeros(3)
        for k in range(wait):
            e,r=s.err(s.rp,s.rR)
            if np.linalg.norm(e)<tol and np.linalg.norm(r)<max(8*tol,.025): break
            if k>1: I=np.clip(I+.35*e,-.015,.015);J=np.clip(J+.3*r,-.1,.1)
            s.step(1.8*e+I,1.6*r+J)
        e,r=s.err(s.rp,s.rR)
        print(s.n,tag,np.round(s.p,3),'err',np.round(e,3),round(float(np.linalg.norm(r)),3),'grip',round(s.w,4))
        return e
    def grip(s,want,ticks,here=False):
        s.want=want
        if here: s.rp=s.p.copy()
        for _ in range(ticks):
            e,r=s.err(s.rp,s.rR);s.step(1.5*e,1.5*r)
    def look(s): return cloud([s.app.Camera.capture(c) for c in('agentview','robot0_eye_in_hand')])


def find_oven(P):
    T=thin(P[(abs(P[:,2]-TOP)<.003)&(P[:,0]>-.36)],.004)
    n=cKDTree(T[:,:2]).query_ball_point(T[:,:2],.03,return_length=True)
    c=np.median(T[n>=np.median(n),:2],axis=0)
    T=T[(abs(T[:,0]-c[0])<.26)&(abs(T[:,1]-c[1])<.14)]
    hx=np.percentile(T[:,0],99.5)-.344;fy=np.percentile(T[:,1],99.5)-.198
    u=P[:,0]-hx;v=P[:,1]-fy
    k=(v<-.04)&(v>-.27)&(abs(u)<.13)&(P[:,2]>.925)&(P[:,2]<1.11)
    ang=75.
    if k.sum()>15: ang=float(np.clip(np.percentile(np.degrees(np.arctan2(-v[k],u[k])),8),72,120))
    return hx,fy,ang


def find_mug(P,C,near=None):
    if near is None:
        k=(C[:,0]>C[:,2]+45)&(C[:,1]>C[:,2]+35)&(P[:,2]>.92)&(P[:,2]<1.012)
        if k.sum()<5: return None
        near=np.median(P[k,:2],axis=0)
    Q=thin(P[(P[:,2]>1.000)&(P[:,2]<1.010)&(np.linalg.norm(P[:,:2]-near,axis=1)<.14)][:,:2],.003)
    if len(Q)<20: return None
    g=np.arange(-.08,.0801,.003);G=np.stack(np.meshgrid(g,g),-1).reshape(-1,2)+near
    c=G[(abs(np.linalg.norm(G[:,None]-Q[None],axis=2)-.0475)<.004).sum(1).argmax()]
    for _ in range(8):
        d=Q-c;r=np.linalg.norm(d,axis=1);k=abs(r-.0475)<.005
        if k.sum()<20: return None
        c=c+np.linalg.lstsq(d[k]/r[k,None],r[k]-.0475,rcond=1e-2)[0]
    d=P[:,:2]-c;r=np.linalg.norm(d,axis=1)
    k=(r>.058)&(r<.088)&(P[:,2]>.98)&(P[:,2]<.991)
    ky=k&(C[:,0]>C[:,2]+30)
    if ky.sum()<3: return c,None
    m=np.median(d[ky],axis=0);m/=np.linalg.norm(m);n=V(-m[1],m[0])
    k&=(d@m>0)&(abs(d@n)<.016)
    if k.sum()>=3:
        m=m*np.mean(d[k]@m)+n*np.mean(np.percentile(d[k]@n,[4,96]))
    return c,float(np.degrees(np.arctan2(-m[1],-m[0])))


def V(*a): return np.array(a,float)


def thin(P,s):
    if len(P)==0: return P
    return P[np.unique(np.floor(P/s).astype(int),axis=0,return_index=True)[1]]


def fetch(A,c,yaw,obst):
    """Ends with the mug held by its handle, first moving it to where the hand has room."""
    tree=cKDTree(obst)
    for attempt in range(3):
        if room(tree,c,yaw)>.035 and abs(yaw-90)<40: break
        G=[V(x,y) for x in np.arange(-.2,.01,.02) for y in np.arange(-.2,.26,.02)]
        goal=min(G,key=lambda g:np.linalg.norm(g-c)+.4*abs(g[0]+.1)+10*max(.065-room(tree,g,90),0))
        dy=float(np.clip((90-yaw+180)%360-180,-90,90));ty=90. if abs(dy)<30 else 60-dy/2
        def rim(c,y): return V(c[0]-.045*np.sin(y*DEG),c[1]+.045*np.cos(y*DEG),.987)
        p=rim(c,ty);R=down(ty);A.want=5
        way=[(p+V(0,0,.055),R)]
        if A.p[2]>1.1: way=[(V(*(.35*A.p[:2]+.65*p[:2]),1.13),down(ty*.85))]+way
        A.go(way,tol=.006,tag='over rim')
        A.go([(p,R)],v=.008,wait=6,tag='rim');A.grip(0,10)
        q=rim(goal,ty+dy);R2=down(ty+dy)
        A.go([(p+V(0,0,.022),R),(q+V(0,0,.022),R2)],v=.008,tol=.008,wait=3,tag='shift')
        A.go([(q,R2)],v=.005,wait=3,tag='set down');A.grip(5,8,True)
        A.go([(q+V(0,0,.06),R2)],v=.009,tol=.012,wait=3,tag='off rim')
        m=find_mug(*A.look()) or find_mug(*A.look(),near=goal)
        if m is None: c,yaw=goal,yaw+dy
        else: c,yaw=m[0],(m[1] if m[1] is not None else yaw+dy)
        print('mug',c,yaw)
        if room(tree,c,yaw)>.015 and abs(yaw-90)<45: break
    for attempt,(dr,dz) in enumerate(((0,0),(.004,-.004),(.009,.002),(0,-.012))):
        A.want=5
        p,R=handle_pose(c,yaw);a=R.apply([0,0,1.]);pre=p-.06*a
        A.go([(pre+V(0,.01,.025),R),(pre,R)],tol=.006,wait=6,tag='before handle')
        m=find_mug(*A.look(),near=c)
        if m is not None:
            c=m[0]
            if m[1] is not None and abs(m[1]-yaw)<30: yaw=m[1]
        print('mug',c,yaw)
        p,R=handle_pose(c,yaw);a=R.apply([0,0,1.]);p=p+V(dr*np.cos(yaw*DEG),dr*np.sin(yaw*DEG),dz)
        A.go([(p-.03*a,R),(p,R)],v=.007,tol=.002,wait=10,tag='handle');A.grip(0,11)
        ok=.0035<A.w<.03
        if ok:
            Rg=Rz(90-yaw)*A.R;off=Rz(90-yaw).apply(handle_pose(c,yaw)[0]-A.p);off[0]=0
            A.go([(p+V(0,0,.04),R)],v=.006,wait=0,tag='lift')
            if A.w>.0035: return Rg,off
        A.grip(5,6);A.go([(p-.06*a,R)],wait=2,tag='missed')
        m=find_mug(*A.look())
        if m is not None:
            c=m[0];yaw=m[1] if m[1] is not None else yaw
    A.want=0
    return down(90,PITCH),np.zeros(3)


def deliver(A,hx,fy,ang,Rg,off):
    M=mug_model(24,.016);O=V(hx,fy,0)
    def held(keep,old):
        try: f=fit_held(A.app.Camera.capture('robot0_eye_in_hand'),A.p,A.R,Rg,keep)
        except (ValueError,IndexError): f=None
        if f is None:
            if old is not None: return old
            f=(0,off)
        a,t=f
        if abs(a)<=3: a,t=0,(t+off)/2 if a==0 else off
        return Rx(float(np.clip(a,-8,25)))*Rg,(Rg.inv()*Rx(-a)).apply(M+t)
    R=down(90,PITCH)
    A.go([(V(A.p[0],A.p[1],1.12),R),(V(A.p[0]-.01,A.p[1]-.03,1.2),R)],v=.01,wait=2,tol=.01,tag='up')
    RL,Q=held(lambda P:P[:,2]>1.02,None)
    hi,mid,lo,Rd,info=plan_entry(hx,fy,ang,RL,Q);print('entry',info)
    z=max(TOP+.025-R.apply(Q)[:,2].min(),hi[2])
    way=[(V(hi[0],fy+.02,z),R),(hi,Rd)]
    if A.p[1]>fy+.3: way=[(V(A.p[0],fy+.27,z),R)]+way
    elif A.p[1]<fy: way=[(hi,Rd)]
    A.go(way,v=.0115,tol=.008,wait=8,tag='over')
    e=A.go([(mid,Rd),(lo,Rd)],v=.008,tol=.006,wait=6,stall=6,tag='descend')
    for k in range(2):
        if e[2]>-.02: break
        # resting on the door's top, or on the roof's edge
        d=V(.025,-.008,0);lo=lo+d
        A.go([(A.p+V(0,0,.015),Rd),(V(lo[0],lo[1],A.p[2]+.015),Rd)],v=.008,wait=3,tag='aside')
        e=A.go([(lo,Rd)],v=.008,tol=.006,wait=5,stall=6,tag='descend')
    ps,Rs,s=plan_stage(hx,fy,RL,Q)
    A.go([(ps,Rs)],v=.005,w=.035,tol=.005,wait=10,lag=.03,tag='stage')
    RL,Q=held(lambda P:(P[:,1]<fy-.004)&(P[:,2]>.912),(RL,Q))
    ps,Rs,s=plan_stage(hx,fy,RL,Q)
    P,_=A.look()
    zs=P[(P[:,0]>hx+.045)&(P[:,0]<hx+.215)&(P[:,1]>fy+.01)&(P[:,1]<fy+.14)&(P[:,2]>.93)&(P[:,2]<.965),2]
    floor=float(np.clip(np.median(zs),.9415,.954)) if len(zs)>50 else .943
    ps[2]+=max(floor+.013-.962,0);print('floor',floor,len(zs))
    A.go([(ps,Rs)],v=.005,w=.035,tol=.004,wait=6,tag='stage')
    m=RL.apply(Q);pe=V(hx+.132,fy-.010,ps[2])
    for dz,du in((0,0),(.010,.005),(-.010,.005),(.02,-.01)):
        d=V(du,0,dz);Rm=Rz(-14*s)*RL
        pm=V(hx+.135-.01*s-(Rm.apply(Q)[:,0].max()-.05),(ps[1]+pe[1])/2,ps[2])
        e=A.go([(pm+d,Rm),(pe+d,RL)],v=.006,tol=.004,wait=5,lag=.016,stall=5,tag='insert')
        if e[1]<.035 or A.n>A.H-150 or dz==.02: break
        dn={0:.010,.010:-.010,-.010:.02}[dz]
        A.go([(V(A.p[0],max(A.p[1]-.03,ps[1]),ps[2]+dn),Rs)],v=.007,wait=4,tag='back off')
    zf=floor-m[:,2].min()
    A.go([(V(pe[0],fy-.004,zf+.008),RL),(V(pe[0],fy+.004,zf),RL)],v=.004,tol=.003,wait=4,stall=4,tag='lower')
    A.grip(5,8,True)
    p=A.p.copy()
    A.go([(p+V(0,-.035,.008),RL),(V(p[0]-.005,min(p[1]-.06,fy-.06),1.08),down(90,20))],v=.008,wait=0,tag='out')


def shut(A,hx,fy):
    R=down(90);z=1.084
    def at(a,r,z): return V(hx+r*np.cos(a*DEG),fy-r*np.sin(a*DEG),z)
    start=144;r=.175
    for k in range(6):
        A.want=0
        A.go([(V(A.p[0],min(A.p[1],fy-.06),1.15),R),(at(start,r,1.145),R)],tol=.01,wait=4,tag='behind door')
        e=A.go([(at(start,r,z),R)],v=.009,tol=.005,wait=5,stall=5,tag='down')
        if e[2]<-.015:
            start=min(start+12,165);continue
        A.go([(at(a,r,z),R) for a in np.linspace(start,16,14)[1:]],v=.009,wait=0,lag=.03,stall=15,tag='swing')
        A.go([(V(hx+r,fy-.005,z),R)],v=.004,wait=8,lag=.04,tag='press')
        for _ in range(12):
            e,w=A.err(V(hx+r,fy,z),R);e=1.8*e;e[1]=.05;A.step(e,1.6*w)
            if A.p[1]>fy-.005: break
        # still here, so not yet done: see where the door stands
        A.go([(V(hx+r,fy-.07,z),R),(V(hx+r,fy-.07,1.15),R)],wait=0,tag='off door')
        P,_=A.look();u=P[:,0]-hx;v=P[:,1]-fy;rr=np.hypot(u,v)
        j=(v<0)&(rr>.08)&(rr<.22)&(P[:,2]>1.09)&(P[:,2]<1.11)
        start=144 if j.sum()<10 else float(np.clip(np.median(np.degrees(np.arctan2(-v[j],u[j])))+28,35,150))
        r=.19;z=1.079


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]);C=np.vstack([f.rgb.reshape(-1,3) for f in frames]).astype(int)
    k=np.isfinite(P).all(1);P=P[k];C=C[k]
    k=(abs(P[:,0])<.45)&(abs(P[:,1])<.7)&(P[:,2]>.906)
    return P[k],C[k]


def room(tree,c,yaw):
    p,R=handle_pose(c,yaw);h=R.apply(hand_pts())+p
    body=np.array([[c[0],c[1],z] for z in(.93,.96,1.)])
    return min(tree.query(h)[0].min(),tree.query(h-.06*R.apply([0,0,1.]))[0].min(),tree.query(body)[0].min()-.045)


def down(yaw,pitch=0.): return Rz(yaw)*Ry(-pitch)*Rx(180)


def handle_pose(c,yaw):
    return V(c[0]-GR*np.cos(yaw*DEG),c[1]-GR*np.sin(yaw*DEG),.9+GZ),down(yaw,PITCH)


def Rz(a): return Rot.from_euler('z',a,degrees=True)


def mug_model(n=40,dz=.008):
    # about the grip point; +y runs from the handle to the body
    t=np.linspace(0,2*np.pi,n,endpoint=False);L=[]
    def ring(r,h): L.append(np.c_[r*np.cos(t),GR+r*np.sin(t),np.full(n,h-GZ)])
    for h in np.arange(0,.1,dz): ring(np.interp(h,[0,.012,.04,.09,.104],[.031,.034,.039,.044,.048]),h)
    ring(.05,.104);ring(.047,.105)
    for r in np.arange(.002,.032,dz): ring(r,.008)
    for x in(-.007,-.002,.002,.007):
        for r in np.arange(.042,.084,dz): L.append([[x,GR-r,.086-GZ],[x,GR-r,.029-GZ]])
        for h in np.arange(.03,.086,dz): L.append([[x,GR-.083,h-GZ]])
    return np.vstack(L)


def plan_entry(hx,fy,ang,RL,Q):
    """Poses above, beside and before the opening. RL holds the mug level; Q is the mug in the tool frame."""
    H=hand_pts();cot=1/np.tan((ang-1.5)*DEG);O=V(hx,fy,0)
    zc=.962-RL.apply(Q)[:,2].min()
    best=None
    for yaw in(0,-8,-16):
      for tilt in(0,7,14,20,26):
        for lean in(0,6,12,18):
            R=Rz(yaw)*Ry(-lean)*Rx(-tilt)*RL;m=R.apply(Q);h=R.apply(H)
            v=-.018-m[:,1].max();z=max(zc,.918-m[:,2].min())
            h=h[h[:,2]+z<TOP+.01]
            um=(-(v+m[:,1])*cot-m[:,0]).max()+.02
            uh=(-(v+h[:,1])*cot-h[:,0]).max()+.012 if len(h) else 0
            lo=O+V(min(max(um,uh,.11),.24-m[:,0].max()),v,z)
            hi=O+V(max(um,.07),v,TOP+.022-m[:,2].min())
            mid=V(lo[0],lo[1],max(z+.02,1.11))
            r=max(reach(lo,R),reach(hi,R),reach(mid,R))
            cost=max(r-.672,0)*1500+tilt+1.3*lean-.6*yaw+max(z-zc,0)*800
            if best is None or cost<best[0]: best=(cost,hi,mid,lo,R,(yaw,tilt,lean,round(r,3)))
    return best[1:]


def plan_stage(hx,fy,RL,Q):
    for s in np.linspace(0,1,6):
        R=Rz(-24*s)*RL;m=R.apply(Q)
        p=V(hx+.135-.03*s-(m[:,0].max()-.05),fy-.014-m[:,1].max(),.962-m[:,2].min())
        if reach(p,R)<.68: break
    return p,R,s


def fit_held(frame,p,R,Rg,keep=None):
    """How far the mug has drooped in the fingers, in degrees, and its shift."""
    P=frame.points().reshape(-1,3);P=P[np.isfinite(P).all(1)]
    if keep is not None: P=P[keep(P)]
    T=R.inv().apply(P-p) if len(P) else P
    T=T[(np.linalg.norm(T,axis=1)<.145)&(abs(T[:,1])<.06)&(T[:,2]>-.028)&((T[:,0]>.022)|(T[:,2]>.018))]
    T=thin(T,.005)
    if len(T)<60: return None
    X=Rg.apply(T[::max(1,len(T)//350)]);tree=cKDTree(mug_model(100,.003));best=None
    for a in range(-12,49,3):
        Y=Rx(a).apply(X);t=np.zeros(3)
        for _ in range(6):
            d,i=tree.query(Y-t);k=d<.012
            if k.sum()<10: break
            t=np.clip(t+1.5*(Y[k]-t-tree.data[i[k]]).mean(0),-.008,.008)
        d=tree.query(Y-t)[0];c=np.minimum(d,.008).mean()+abs(a)*1e-5+.03*np.linalg.norm(t)
        if best is None or c<best[0]: best=(c,a,t,(d<.005).mean())
    print('held',best)
    return (best[1],best[2]) if best[3]>.7 else None


def Rx(a): return Rot.from_euler('x',a,degrees=True)


def hand_pts():
    L=[[x*w,y,z] for z,w in((-.031,.021),(-.05,.026),(-.07,.03),(-.095,.032)) for x in(-1,0,1) for y in(-.104,-.05,0,.05,.104)]
    L+=[[.05*np.cos(t),.05*np.sin(t),z] for t in np.arange(8)*np.pi/4 for z in(-.12,-.16,-.2,-.25)]
    return np.array(L+[[0,.04,0],[0,-.04,0]])


def Ry(a): return Rot.from_euler('y',a,degrees=True)


def reach(p,R):
    a=R.apply([0,0,1.]);d=p-.204*a-V(-.66,0,1.245);ax=d@a
    return float(np.hypot(ax,np.sqrt(max(d@d-ax*ax,0))-.088))


def policy(app: Dimos) -> None:
    try: run(app)
    except OutOfTime: pass
