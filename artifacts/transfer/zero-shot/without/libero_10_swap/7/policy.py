import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos
from dimos_runtime import SceneObject

CAMS = ('agentview', 'robot0_eye_in_hand')
SOUP = [
    0.068, 0.068, 0.092, 0.013, 0.176, 0.054, 0.004, 0.0, 0.0, 0.003, 0.185, 0.117, 0.0, 0.0,
    0.0, 0.201, 0.248, 0.0, 0.0,
]
CHEESE = [
    0.083, 0.042, 0.031, 0.003, 0.005, 0.0, 0.0, 0.0, 0.0, 0.0, 0.163, 0.204, 0.0, 0.0, 0.0,
    0.097, 0.445, 0.082, 0.0,
]


class Bot:
    def __init__(s,app):
        s.app=app;s.k=app.skills;s.moved=False
        s.look();s.basket,s.bxy=find_basket(s.obs)
        s.rim=s.basket.top if s.basket is not None else 0.58
    def look(s):
        s.fr={c:s.app.Camera.capture(c) for c in CAMS};s.obs=s.k.find_objects(s.fr)
    def pos(s): return np.array(s.k.get_state().position)
    def go(s,p,yaw,tol,**kw):
        r=s.k.move_to_pose([float(x) for x in p],yaw=float(yaw),pitch=0.0,tolerance=tol,**kw)
        print(s.app.Robot.tick(),'go',np.round(p,3),r.reached,r.position_error,r.why);return r
    def line(s,p,speed,tol):
        r=s.k.move_linear(np.asarray(p)-s.pos(),speed=speed,tolerance=tol)
        print(s.app.Robot.tick(),'line',np.round(p,3),r.reached,r.position_error,r.why);return r
    def rise(s,z):
        p=s.pos()
        if p[2]<z-0.015: s.line([p[0],p[1],z],0.35,0.012)
    def gap(s): return float(s.k.get_state().gripper_opening)
    def clear_bottle(s,t):
        B=[o for o in s.obs if o.top>0.55 and o.size[0]<0.085 and 0.02<np.linalg.norm(o.center[:2]-t.center[:2])<0.14]
        if not B: return False
        b=B[0];c=cap(cloud(s.fr),b);q=free_spot(s.obs,b,t);z=b.top-0.018
        s.rise(0.635);s.go([*c,0.63],0,0.006,opening=0.08);s.line([*c,z],0.25,0.005)
        if s.k.close_gripper().opening>0.015:
            s.line([*c,z+0.03],0.25,0.01);s.go([*q,z+0.025],0,0.012);s.line([*q,z+0.002],0.15,0.005)
        s.k.open_gripper();s.rise(0.635);return True
    def grab(s,t,kind,n):
        p,yaw,c=plan(s.fr,s.obs,t,kind);print(kind,t.center,t.size,p,yaw,c)
        if c<-0.002 or (n>0 and c<0.012):
            if not s.moved:
                s.moved=True
                if s.clear_bottle(t):
                    s.look()
                    t2=find_cheese(s.k,s.fr,s.bxy) if kind=='cheese' else None
                    if t2 is not None and t2.size[0]>0.072: t=t2
                    p,yaw,c=plan(s.fr,s.obs,t,kind)
        s.rise(0.63)
        s.go([p[0],p[1],0.625],yaw,0.008 if c<0.02 else 0.015,opening=0.08)
        if kind=='soup':
            s.go([p[0],p[1],t.top+0.025],yaw,0.003)
            r=s.line(p,0.2,0.004)
            if s.pos()[2]>t.top-0.006:
                s.rise(t.top+0.04);return None
        else:
            P=cloud({c:s.app.Camera.capture(c) for c in CAMS})
            Q=P[inside(P,t,-0.008)]
            if len(Q)>20:
                dz=float(np.percentile(Q[:,2],70))-t.top
                if -0.02<dz<-0.004: p[2]+=dz
            p[2]-=0.003*min(n,2)
            s.line([p[0],p[1],p[2]+0.03],0.3,0.006)
            s.line(p,0.15,0.003)
            if s.pos()[2]>p[2]+0.007: s.go(p-[0,0,0.004],yaw,0.005)
            if s.pos()[2]>t.top+0.006: return None
        g=s.k.close_gripper();print(g)
        if g.opening<0.012: return None
        off=np.array(t.center[:2])-s.pos()[:2]
        u=np.array([np.cos(yaw),np.sin(yaw)]);along=float(off@u)
        q=s.pos();s.line(q+[0,0,0.03],0.15,0.012)
        s.rise(0.675 if kind=='soup' else 0.645)
        if s.gap()<0.012: return None
        return yaw,along
    def drop(s,kind,yaw,along):
        yaw=0.0 if abs(yaw)<0.9 else float(np.sign(yaw)*np.pi/2)
        xy=s.bxy-along*np.array([np.cos(yaw),np.sin(yaw)])
        z=0.675 if kind=='soup' else 0.645
        s.rise(z)
        s.go([*xy,z],yaw,0.01)
        if s.gap()<0.012: return False
        s.line([*xy,s.rim-0.018],0.25,0.006)
        if kind=='soup': s.k.open_gripper()
        else: s.k.set_gripper_position(min(0.08,s.gap()+0.028))
        s.k.wait(0.15);s.rise(0.645);return True
    def do(s,t,kind,n):
        if (kind=='soup' and (n>=2 or t.top<0.506 or t.size[0]>0.078)) or (kind=='cheese' and n>=2):
            s.rise(0.63);r=s.k.pick(t);print(r)
            h=(wrap(s.k.get_state().yaw),0.) if r.holding else None
        else: h=s.grab(t,kind,n)
        if h is not None and s.drop(kind,*h): return True
        s.k.open_gripper();s.rise(0.66)
        return False


def find_cans(per,fr,bxy):
    c=[o for o in per.find_like(SOUP,fr) if out(o,bxy) and 0.485<o.top<0.535 and 0.045<o.size[0]<0.11 and o.size[1]>0.03]
    return sorted(c,key=lambda o:-(o.confidence+3*blue(fr,o)))


def find_cheese(per,fr,bxy):
    c=[o for o in per.find_like(CHEESE,fr) if out(o,bxy)]
    if c and c[0].confidence>0.6 and c[0].size[0]>0.072: return c[0]
    r=cheese_raw(fr,bxy)
    if r is not None: return r
    c=[o for o in c if o.top<0.53 and o.size[1]<0.055 and 0.035<o.size[0]<0.1 and o.color[2]>o.color[0]+5]
    return c[0] if c else None


def find_basket(obs):
    c=[o for o in obs if o.size[0]>0.12 and 0.53<o.top<0.63]
    if not c: return None,np.array([0.0,0.26])
    b=max(c,key=lambda o:o.hollow+o.size[1]+o.color[2]/1000)
    xy=np.array(b.center[:2])
    ey=abs(np.sin(b.yaw))*b.size[0]+abs(np.cos(b.yaw))*b.size[1]
    if b.cut_off and ey<0.168: xy[1]+=np.sign(xy[1])*(0.168-ey)/2
    return b,xy


def cap(P,o):
    Q=P[inside(P,o,0.005)&(P[:,2]>o.top-0.012)]
    return (Q[:,:2].min(0)+Q[:,:2].max(0))/2 if len(Q)>5 else np.array(o.center[:2])


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr.values()])
    P=P[np.isfinite(P).all(1)]
    return P[(P[:,2]>0.435)&(P[:,2]<0.60)&(P[:,0]>-0.38)&(P[:,0]<0.4)&(abs(P[:,1])<0.55)]


def free_spot(obs,b,t):
    best=None
    for r in (0.08,0.11,0.14):
        for a in np.arange(0,6.28,0.3):
            q=b.center[:2]+r*np.array([np.cos(a),np.sin(a)])
            if not 0.35<np.hypot(q[0]+0.51,q[1])<0.68: continue
            d=min([np.linalg.norm(b.center[:2]+k*(q-b.center[:2])-o.center[:2])-o.size[0]/2+(1-k)*0.12 for o in obs if np.linalg.norm(o.center[:2]-b.center[:2])>0.02 for k in (0.5,0.75,1)]+[1])
            s=min(d,0.11)+min(np.linalg.norm(q-t.center[:2]),0.18)-0.1*r
            if best is None or s>best[0]: best=(s,q)
    return best[1]


def plan(fr,obs,t,kind):
    P=obstacles(fr,obs,t);C=[]
    if kind=='soup':
        for a in np.arange(-1.5,1.51,0.15):
            p=np.array([t.center[0],t.center[1],t.top-0.026]);c=clearance(P,p,a)
            C.append((min(c,0.015)-0.003*abs(a),c,p,a))
    else:
        y0=wrap(t.yaw);u=np.array([np.cos(y0),np.sin(y0)]);v=np.array([-u[1],u[0]])
        for da in np.arange(-0.5,0.51,0.1):
            for s in (0,-.007,.007,-.014,.014,-.02,.02):
                for l in ((0,-.006,.006) if abs(da)<0.35 else (0,)):
                    xy=t.center[:2]+s*u+l*v
                    p=np.array([xy[0],xy[1],t.top-(0.011 if t.top<0.465 else 0.02)]);c=clearance(P,p,y0+da)
                    C.append((min(c,0.009)-0.008*abs(da)-0.025*da*da-0.1*abs(s)-8*s*s-0.4*abs(l),c,p,y0+da))
    _,c,p,a=max(C,key=lambda k:k[0])
    return p,float(a),c


def inside(P,o,m):
    x,y=local(P,o.center,o.yaw)
    return (abs(x)<o.size[0]/2+m)&(abs(y)<o.size[1]/2+m)&(P[...,2]<o.top+0.006)


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def out(o,bxy): return np.abs(o.center[:2]-bxy).max()>0.085


def blue(fr,o):
    f=fr['agentview'];P=f.points()
    m=inside(P,o,0.004)&(P[...,2]>0.44)&(P[...,2]<o.top-0.012)
    if m.sum()<8: return 0.
    r,g,b=f.rgb[m].astype(float).T
    return float(((b>1.5*r)&(b>1.15*g)&(b>35)).mean()-((g>1.5*r)&(g>1.4*b)&(g>25)).mean())


def cheese_raw(fr,bxy):
    best=None
    for f in fr.values():
        P=f.points();z=np.nan_to_num(P[...,2]);rgb=f.rgb.astype(int)
        m=(z>0.449)&(z<0.461)&(rgb[...,2]>rgb[...,0]+5)&(rgb[...,2]>55)
        L,n=ndimage.label(m)
        for i in range(1,n+1):
            Q=P[L==i]
            if len(Q)<60: continue
            a=min(np.arange(-90,90,2)*np.pi/180,key=lambda a:(lambda x,y:np.ptp(x)*np.ptp(y)+(np.ptp(y)>np.ptp(x)))(*local(Q,(0,0),a)))
            x,y=local(Q,(0,0),a);l,w=np.ptp(x),np.ptp(y);e=abs(l-0.08)+abs(w-0.041)
            u,v=(x.max()+x.min())/2,(y.max()+y.min())/2
            o=SceneObject(center=np.array([u*np.cos(a)-v*np.sin(a),u*np.sin(a)+v*np.cos(a),0.44]),size=np.array([l,w,0.03]),yaw=float(a),top=float(np.percentile(Q[:,2],85)),elevation=0.,round=False,hollow=0.,color=(64,70,86),appearance=CHEESE)
            if e<0.04 and out(o,bxy) and (best is None or e<best[0]): best=(e,o)
    return best and best[1]


def obstacles(fr,obs,t):
    P=cloud(fr);A=[P]
    for o in obs:
        if np.linalg.norm(o.center[:2]-t.center[:2])>0.02 and o.size[0]<0.085 and o.top>0.49 and o.elevation<0.03:
            Q=P[inside(P,o,0.004)].copy();Q[:,:2]=2*cap(P,o)-Q[:,:2];A.append(Q)
    P=np.concatenate(A)
    P=P[~inside(P,t,0.007)&(np.linalg.norm(P[:,:2]-t.center[:2],axis=1)<0.18)]
    return np.unique(np.round(P/0.003),axis=0)*0.003


def clearance(P,p,yaw):
    if not len(P): return 1.
    x,y=local(P,p,yaw);h=P[:,2]-p[2]
    d=np.maximum(boxd(x,y,0.012,0.062),-0.012-h)
    d=np.minimum(d,np.maximum(boxd(x,y,0.031,0.104),0.029-h))
    d=np.minimum(d,np.maximum(np.hypot(x,y)-0.055,0.085-h))
    return float(d.min())


def local(P,c,yaw):
    d=P[...,:2]-np.asarray(c)[:2]; co,s=np.cos(yaw),np.sin(yaw)
    return d[...,0]*co+d[...,1]*s, -d[...,0]*s+d[...,1]*co


def boxd(x,y,a,b):
    dx,dy=abs(x)-a,abs(y)-b
    return np.hypot(np.maximum(dx,0),np.maximum(dy,0))+np.minimum(np.maximum(dx,dy),0)


def policy(app: Dimos) -> None:
    b=Bot(app);k=app.skills
    cans=find_cans(k,b.fr,b.bxy)
    other=[np.array(o.center[:2]) for o in cans[1:]]
    first={'soup':cans[0] if cans else None,'cheese':find_cheese(k,b.fr,b.bxy)}
    order=['cheese','soup']
    if all(v is not None for v in first.values()) and np.linalg.norm(first['soup'].center[:2]-first['cheese'].center[:2])<0.14: order.reverse()
    tries={'soup':0,'cheese':0};done={'soup':False,'cheese':False}
    def locate(kind):
        if kind=='cheese': t=find_cheese(k,b.fr,b.bxy)
        else:
            c=[o for o in find_cans(k,b.fr,b.bxy) if all(np.linalg.norm(o.center[:2]-q)>0.03 for q in other)]
            t=c[0] if c else None
        f=first[kind]
        if tries[kind]==0 and f is not None and (t is None or np.linalg.norm(t.center[:2]-f.center[:2])<0.004): return f
        return t
    idle=0
    for it in range(12):
        if app.Robot.tick()>505: return
        try:
            if it: b.look()
            job=None
            for kind in sorted(order,key=lambda x:(done[x],tries[x]>=3)):
                t=locate(kind)
                if t is not None: job=(t,kind);break
            if job is None:
                idle+=1
                if idle==1:
                    k.wait(0.5);b.rise(0.66);b.go([-0.08,0,0.72],0,0.02,opening=0.08);continue
                c=find_cans(k,b.fr,b.bxy)
                if not c or idle>2: return
                b.do(c[0],'soup',0);continue
            t,kind=job;n=tries[kind];tries[kind]+=1
            done[kind]=b.do(t,kind,n)
        except Exception as e:
            print('error',repr(e))
