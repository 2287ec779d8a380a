import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation as Rot

PI = 3.141592653589793


def run(app):
    b=Bot(app);P=b.cloud();dx,fy=find_oven(P);H=np.array([dx-.175,fy-.011])
    a0=door_angle(P,H) or 1.6
    try: objs=app.skills.find_objects()
    except Exception: objs=[]
    w,y=survey(objs,P);print(dx,fy,a0,w,y)
    if w is None: w=(np.array([-.1,-.25]),PI/2)
    if y is not None and np.linalg.norm(y[0]-H)<.302:
        b.go([y[0][0]-.01,y[0][1]+.047,1.14],tol=.02,wait=3)
        rim_move(b,y[0],1.0055,.047,PI/2,0.,0.,y[0]+[.05,-.05])
        b.go(b.p+[0,-.1,.03],tol=.03,wait=0)
    else:
        b.go([w[0][0],min(w[0][1]+.1,-.13),1.15],-.7,tol=.03,wait=0)
    load(b,w,dx,fy)
    for k in range(3):
        if b.t>505: break
        a=door_angle(b.cloud(),H);print('door',a)
        if k==1 and a is not None and a>.2:
            D=app.skills.find_doors()
            if D:
                app.skills.swing(D[0]);b=Bot(app);b.yaw=app.skills.get_state().yaw;continue
        shut(b,H,a if a is not None else (a0 if k==0 else .05))


class Bot:
    def __init__(s,app):
        s.app=app;s.g=-1.;s.yaw=0.;s.pitch=0.;s.t=app.Robot.tick();s.read(app.Robot.sense())
    def read(s,r):
        s.p=np.array(r['eef_position'],float);s.R=Rot.from_quat(r['eef_quaternion']);s.o=float(np.ravel(r['gripper_opening'])[0])
    def step(s,p,R,v=0.,w=0.,I=0.):
        a=(3.6*v+1.7*(p-s.p)+I)/.05;b=(3.6*w+1.5*(R*s.R.inv()).as_rotvec())/.5
        a=a/max(1,abs(a).max());b=b/max(1,abs(b).max())
        s.read(s.app.Robot.step(np.r_[a,b,s.g]));s.t+=1
    def go(s,p,yaw=None,pitch=None,v=.011,tol=.003,wait=12,w=.095):
        p=np.array(p,float);yaw=s.yaw if yaw is None else yaw;pitch=s.pitch if pitch is None else pitch
        p0=s.p.copy();y0,t0=s.yaw,s.pitch
        n=int(np.ceil(max(np.linalg.norm(p-p0)/v,np.hypot(yaw-y0,pitch-t0)/w,1)))
        at=lambda f:(p0+(p-p0)*f,ori(y0+(yaw-y0)*f,t0+(pitch-t0)*f))
        f=0.;k=0
        while f<1-1e-6 and k<n*1.5+4:
            a,Ra=at(f);lag=max(np.linalg.norm(a-s.p)/.025,(Ra*s.R.inv()).magnitude()/.25)
            f=min(1,f+(1 if lag<1 else .4)/n);b,Rb=at(f);ff=1 if f<1-1e-6 else .5
            s.step(a,Ra,(b-a)*ff,(Rb*Ra.inv()).as_rotvec()*ff);k+=1
        s.yaw,s.pitch=yaw,pitch;R=ori(yaw,pitch);I=np.zeros(3)
        for i in range(wait):
            e=p-s.p
            if np.linalg.norm(e)<tol and (R*s.R.inv()).magnitude()<max(.025,8*tol): break
            if i>2: I=np.clip(I+.3*e,-.012,.012)
            s.step(p,R,I=I)
        e=np.linalg.norm(p-s.p);print(s.t,'go',np.round(p,3),'err %.4f open %.4f'%(e,s.o));return e
    def grip(s,g,p=None):
        s.g=g;p=s.p.copy() if p is None else p;R=ori(s.yaw,s.pitch);still=0
        for i in range(18):
            o=s.o;s.step(p,R)
            still=still+1 if abs(o-s.o)<.0005 else 0
            if g<0 and s.o>.055: break
            if i>=8 and still>=2: break
    def cloud(s,cams=('agentview','robot0_eye_in_hand')):
        P=np.vstack([s.app.Camera.capture(c).points().reshape(-1,3) for c in cams])
        P=P[np.isfinite(P).all(1)];P=P[(P[:,2]>.905)&(P[:,2]<1.3)&(abs(P[:,:2])<.6).all(1)]
        L=s.R.inv().apply(P-s.p);A=abs(L)
        return P[~(((A[:,0]<.016)&(A[:,1]<.075)&(L[:,2]<.015))|((A[:,0]<.037)&(A[:,1]<.112)&(L[:,2]<-.025))|((A[:,0]<.09)&(A[:,1]<.11)&(L[:,2]<-.08)))]


def find_oven(P):
    T=P[(abs(P[:,2]-1.107)<.003)&(P[:,1]>.2)&(P[:,0]>-.25)&(P[:,0]<.3)]
    try:
        xr=np.percentile(T[:,0],99.8)
        if abs(xr-.181)>.06: xr=.181
        F=P[(P[:,0]>xr-.29)&(P[:,0]<xr-.13)&(P[:,2]>1.088)&(P[:,2]<1.105)&(P[:,1]>.2)&(P[:,1]<.36)]
        fy=float(np.median(F[:,1]))
        if not abs(fy-.271)<.07: fy=.271
        return xr-.181,fy
    except Exception: return 0.,.271


def door_angle(P,H):
    d=P[abs(P[:,2]-1.106)<.004][:,:2]-H;r=np.linalg.norm(d,axis=1);a=np.arctan2(-d[:,1],d[:,0])
    a=a[(r>.1)&(r<.25)&(a>-.03)&(a<2.3)]
    if len(a)<12: return None
    return float(np.median(a))


def survey(objs,P):
    M=[o for o in objs if .98<o.top<1.04 and .06<o.size[1] and o.size[0]<.19 and o.elevation<.02]
    yel=lambda o:o.color[0]-o.color[2]
    W=sorted([o for o in M if yel(o)<15],key=lambda o:abs(o.top-1.013));Y=[o for o in M if yel(o)>=15]
    w=find_mug(P,W[0].center[:2],W[0].top,.045) if W else None
    if w is None: w=find_mug(P,np.array([-.1,-.25]),1.013,.045,.07)
    y=find_mug(P,Y[0].center[:2] if Y else np.zeros(2),1.0055,.049,.05)
    return w,y


def rim_move(b,c,top,r,side,y0,d,dest):
    g=np.r_[c+r*uv(side),top-.019];b.g=-1
    b.go(np.r_[g[:2],top+.035],y0,0,tol=.006)
    b.go(g,v=.009,tol=.004,wait=6);b.grip(1,g)
    if b.o>-1:
        b.go(g+[0,0,.025],v=.007,tol=.012,wait=3)
        e=np.r_[dest+r*uv(side+d),g[2]]
        b.go(e+[0,0,.025],y0+d,v=.008,tol=.007)
        b.go(e,v=.005,tol=.003,wait=4)
    else: dest=c
    b.grip(-1);b.go(np.r_[b.p[:2],top+.04],tol=.012,wait=4)
    return dest


def load(b,w,dx,fy):
    c,h=w;PT=np.radians(40);RG=.0765;ZG=.963
    if h is None: h=PI/2
    for attempt in range(3):
        d=wrap(-PI/2-h-PI/4)+PI/4
        if abs(d)>.8:
            y0=-d/2;side=y0+PI/2
            if abs(wrap(side-h))<.9: side+=PI
            dest=np.array([-.105,-.225]) if c[1]<-.14 else c
            c2=rim_move(b,c,1.013,.043,side,y0,d,dest)
            if c2 is not c or b.yaw!=y0: h=wrap(h+d);c=c2
            else:
                m=find_mug(b.cloud(),c,1.013,.045)
                if m: c=m[0];h=h if m[1] is None else m[1]
                continue
        b.g=-1;ok=True
        for back in (.09,.045,0):
            yaw=wrap(h+PI);g=np.r_[c+RG*uv(h),ZG]
            b.go(g-back*ori(yaw,PT).apply([0,0,1]),yaw,PT,v=.011 if back>.05 else .008,tol=.008 if back>.05 else .004 if back else .002)
            if back:
                m=find_mug(b.cloud(),c,1.013,.045,.05 if back>.05 else .016);print('mug',m)
                if m:
                    c=m[0]
                    if m[1] is not None and (back>.05 or abs(wrap(m[1]-h))<.25): h=m[1]
                    if abs(wrap(h+PI/2))>1.2: ok=False;break
        if not ok:
            b.go(b.p+[0,0,.05],tol=.02);continue
        b.grip(1,g);rim=b.R.inv().apply(np.r_[c,1.013]-b.p);lev=PT
        if b.o>.0025:
            b.go(np.r_[b.p[:2],1.04],v=.006,tol=.02,wait=0)
            b.go([.01,b.p[1]+.02,1.115],PI/2,v=.009,tol=.02,wait=3)
        if b.o>.0025: break
        b.grip(-1);b.go(b.p-.07*b.R.apply([0,0,1]),tol=.015)
        m=find_mug(b.cloud(),c,1.013,.045,.07)
        if m: c=m[0];h=h if m[1] is None else m[1]
    else: return
    YW=PI/2+.12
    b.go([dx+.012,fy-.15,1.115],YW,v=.0095,tol=.012,wait=4)
    def aim(y,x,yaw,gap):
        pit=float(np.clip(lev,PT-.2,PT+.25));off=ori(yaw,pit).apply(rim)
        return np.array([x,y,.944+.113+gap-off[2]]),yaw,pit
    m=held(b,rim,fy);print('held',m)
    if m: rim,lev=m
    y=fy-.068-ori(YW,float(np.clip(lev,PT-.2,PT+.25))).apply(rim)[1]
    b.go(*aim(y,dx+.008,YW,.016),v=.008,tol=.004)
    m=held(b,rim,fy);print('held',m)
    if m:
        rim,lev=m;b.go(*aim(y,dx+.008,YW,.016),v=.008,tol=.003,wait=6)
    for gap in (.016,.023,.008):
        b.go(*aim(fy-.06,dx-.015,PI/2+.04,gap),v=.006,tol=.01,wait=2)
        b.go(*aim(fy+.005,dx-.026,PI/2,min(gap,.013)),v=.006,tol=.003,wait=6)
        if b.p[1]>fy-.03 or b.t>390 or gap==.008: break
        b.go(*aim(y,dx+.005,YW,gap),v=.008,tol=.01,wait=2)
    e=aim(min(fy+.005,b.p[1]+.003),dx-.026,PI/2,-.002)
    b.go(*e,v=.004,tol=.003,wait=3);b.grip(-1)
    b.go(b.p+[.012,-.06,.025],v=.009,tol=.015,wait=2)
    b.go([dx-.01,fy-.11,1.15],PI/2-.2,.35,tol=.02,wait=3)


def shut(b,H,a,r=.18):
    pt=lambda a,o,z:np.r_[H+r*uv(-a)-o*uv(PI/2-a),z]
    b.g=1
    if b.p[2]<1.13: b.go(np.r_[b.p[:2],1.15],tol=.015,wait=4)
    b.go(pt(a,.055,1.145),PI/2-a,0,tol=.01)
    b.go(pt(a,.052,1.088),v=.009,tol=.005,wait=5)
    for x in np.linspace(a,.1,max(2,int(a/.25)+1))[1:] if a>.1 else []:
        b.go(pt(x,.023,1.088),PI/2-x,v=.008,wait=0)
    b.go(pt(0,.008,1.088),PI/2,v=.004,wait=8)
    b.go(pt(0,-.005,1.088),v=.01,wait=6)
    b.go(pt(0,.05,1.1),tol=.015,wait=2);b.go(pt(0,.07,1.15),tol=.015,wait=2)


def ori(yaw,p): return Rot.from_euler('z',yaw)*Rot.from_euler('y',-p)*Rot.from_quat([1,0,0,0])


def find_mug(P,c0,top,r0,search=.03):
    """centre and handle direction of an upright mug near c0"""
    Q=P[(np.linalg.norm(P[:,:2]-c0,axis=1)<search+.075)&(abs(P[:,2]-top+.002)<.005)][:,:2]
    if len(Q)<20: return None
    Q=Q[::max(1,len(Q)//300)]
    g=np.arange(-search,search+1e-6,.004);C=c0+np.array([(a,b) for a in g for b in g])
    sc=(abs(np.linalg.norm(Q[None]-C[:,None],axis=2)-r0)<.004).sum(1)
    if sc.max()<20: return None
    c,r=circle(Q,C[sc.argmax()],r0)
    d=P[:,:2]-c;rr=np.linalg.norm(d,axis=1)
    D=d[(rr>r0+.013)&(rr<r0+.04)&(P[:,2]>.92)&(P[:,2]<.994)]
    h=None
    if len(D)>=6:
        a=np.arctan2(D[:,1],D[:,0]);s=a[::max(1,len(a)//100)]
        h=s[(abs(wrap(a[None]-s[:,None]))<.17).sum(1).argmax()]
        for i in range(2):
            k=abs(wrap(a-h))<.3;lat=D[k]@uv(h+PI/2)
            h+=np.mean(np.percentile(lat,[3,97]))/np.mean(D[k]@uv(h))
    return c,h


def uv(a): return np.array([np.cos(a),np.sin(a)])


def wrap(a): return (a+PI)%(2*PI)-PI


def held(b,rim,fy):
    """rim centre in the tool frame, and the pitch that makes the mug level"""
    try:
        P=b.cloud(('robot0_eye_in_hand',));e=b.p+b.R.apply(rim)
        r=rim_pose(P[(np.linalg.norm(P-e,axis=1)<.08)&(P[:,1]<fy-.006)])
        if r is not None and np.linalg.norm(r[0]-e)<.05:
            n=b.R.inv().apply(r[1]);return b.R.inv().apply(r[0]-b.p),float(np.arctan2(n[0],-n[2]))
    except Exception as ex: print('held',ex)
    return None


def circle(P,c0,r0):
    s=least_squares(lambda v:np.r_[np.linalg.norm(P-v[:2],axis=1)-v[2],v[2]-r0],np.r_[c0,r0],loss='cauchy',f_scale=.002)
    return s.x[:2],s.x[2]


def rim_pose(Q):
    """plane and centre of a rim: the big upper face of the convex hull"""
    if len(Q)<150: return None
    hl=ConvexHull(Q);t=Q[hl.simplices];ar=np.linalg.norm(np.cross(t[:,1]-t[:,0],t[:,2]-t[:,0]),axis=1)/2
    E=hl.equations;k=E[:,2]>.7
    if not k.any(): return None
    E,ar=E[k],ar[k];w=(E[:,:3]@E[:,:3].T>.997)*ar[None];i=w.sum(1).argmax()
    if w[i].sum()<.003: return None
    n=w[i]@E[:,:3];n/=np.linalg.norm(n);s=Q@n;top=np.percentile(s,99.7)
    e1=np.cross([0,1,0],n);e1/=np.linalg.norm(e1);e2=np.cross(n,e1)
    U=Q[s>top-.004]@np.array([e1,e2]).T
    c,r=circle(U,(U.min(0)+U.max(0))/2,.045)
    if not .039<r<.053 or np.mean(abs(np.linalg.norm(U-c,axis=1)-r)<.005)<.8: return None
    return c[0]*e1+c[1]*e2+top*n,n


def policy(app: Dimos) -> None:
    try: run(app)
    except Exception as e: print('error',repr(e))
