import numpy as np
import scipy.ndimage as ndi
from containers import find_container
from dimos_runtime import Dimos
from objects import free_elbow
from objects import pick_retry
from scipy.spatial.transform import Rotation as Rot

DIMS = {'butter': (0.076, 0.04), 'cheese': (0.081, 0.042)}
HI = 0.672
TOP = 0.4555
CELL = 0.004
ZG = 0.4455


def grab(app): return [app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]


def flat_boxes(cl,basket):
    P,C,F=cl; H=heights(P)
    tall=ndi.binary_dilation(H>TOP+0.012)
    m=(np.abs(P[:,2]-TOP)<0.003)&~tall[cells(P)]
    if basket is not None: m&=np.abs(P[:,:2]-basket[:2]).max(1)>0.07
    P,C,F=P[m],C[m],F[m]
    G=np.zeros(H.shape,bool); G[cells(P[F])]=True
    L,n=ndi.label(ndi.binary_dilation(G,np.ones((3,3)))); lab=L[cells(P)]
    out=[]
    for k in range(1,n+1):
        q=P[lab==k]; ff=(lab==k)&F
        if ff.sum()<12: continue
        best=None
        for a in np.radians(np.arange(-45,45,1.5)):
            R=np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]]); u=q[:,:2]@R
            lo,hi=u.min(0),u.max(0); s=hi-lo; cost=s.prod()*(1+0.05*abs(a))
            if best is None or cost<best[0]: best=(cost,a,s,R@((lo+hi)/2))
        _,a,s,c=best
        if s[1]>s[0] and s[1]>0.05: a+=np.pi/2; s=s[::-1]
        a=(a+np.pi/2)%np.pi-np.pi/2
        if s.min()<0.008 or s.max()<0.02 or s[0]>0.11 or s[1]>0.06: continue
        col=C[ff].mean(0)
        out.append(dict(c=c,yaw=float(a),size=s,col=col,kind='cheese' if col[2]>0.9*col[0] else 'butter'))
    return out


def cloud(frames):
    Ps,Cs,Fs=[],[],[]
    for f in frames:
        P=f.points()
        n=np.cross(np.gradient(P,axis=0),np.gradient(P,axis=1))
        with np.errstate(all='ignore'):
            flat=np.abs(n[...,2])/np.linalg.norm(n,axis=2)>0.9
            m=np.isfinite(P).all(2)&(P[...,2]>0.44)&(P[...,2]<0.615)&(P[...,0]>-0.36)&(P[...,0]<0.36)&(np.abs(P[...,1])<0.5)
        Ps.append(P[m]);Cs.append(f.rgb[m].astype(float));Fs.append(flat[m])
    return np.concatenate(Ps),np.concatenate(Cs),np.concatenate(Fs)


def left(app): return 520-app.Robot.tick()


def choose(boxes,kind):
    b=[x for x in boxes if x['kind']==kind]
    return min(b,key=lambda x:np.abs(x['size']-DIMS[kind]).sum(),default=None)


def hover(app,xy,z=HI):
    rise(app); app.skills.move_to_pose([xy[0],xy[1],z],yaw=0.0,tolerance=0.012,opening=0.074)


def odd_ones(app,basket):
    "small boxes outside the basket that do not lie flat"
    return [o for o in app.skills.find_objects() if np.abs(o.center[:2]-basket[:2]).max()>0.085 and not o.round
            and 0.02<o.size[2]<0.1 and o.size[0]<0.095 and 0.012<o.size[1]<0.052 and o.size[0]>0.033 and o.elevation<0.1
            and not (abs(o.top-0.517)<0.006 and o.size[0]>0.05)]


def drop(app,basket,off=0.0,pitch=0.0,shift=0.0):
    s=app.skills; rise(app)
    q=hand_rot(0.0,0.5*pitch).as_quat(); xy=basket[:2]+[0.8*off,shift]
    s.move_to_pose([xy[0],xy[1],HI-0.005],quaternion=q,tolerance=0.01)
    if np.linalg.norm(s.get_state().position[:2]-xy)>0.025:
        if not free_elbow(app): s.move_linear([0,0,0.03],speed=0.3,tolerance=0.01)
        s.move_to_pose([xy[0],xy[1],HI],quaternion=q,tolerance=0.01)
    ok=gripped(app)
    if ok:
        r=s.move_linear(np.r_[xy,basket[2]-0.017]-s.get_state().position,speed=0.25,tolerance=0.005)
        print('release',r.position,r.why,app.Robot.tick())
    s.set_gripper_position(0.072); s.wait(0.2); rise(app)
    return ok


def rise(app):
    s=app.skills; z=s.get_state().position[2]
    if z<HI-0.025: s.move_linear([0,0,HI-z],speed=0.4,tolerance=0.015)


def update_basket(app,basket):
    try:
        b=find_container(app.skills.find_objects())
        if b is not None and b.hollow>0.05 and 0.145<b.size[1] and b.size[0]<0.19 and abs(b.top-0.579)<0.012:
            return np.r_[b.center[:2],b.top]
    except Exception as e: print('basket',e)
    return basket


def take(app,P,box,bad):
    s=app.skills; g=plan(P,box,bad); print('grasp',box,g); p=g['p']; bad.append(g)
    s.move_to_pose([p[0],p[1],0.635],quaternion=g['q'],tolerance=0.005,opening=g['op'])
    r=s.move_linear(p+[0,0,0.028]-s.get_state().position,speed=0.25,tolerance=0.005)
    if r.position[2]<p[2]+0.05:
        if np.linalg.norm(r.position[:2]-p[:2])>0.004: s.move_to_pose(p+[0,0,0.026],quaternion=g['q'],tolerance=0.003)
        r=s.move_to_pose(p-[0,0,0.001],quaternion=g['q'],tolerance=0.003)
    print('down',r.position,r.why,app.Robot.tick())
    if r.position[2]>TOP+0.006:
        rise(app); return None
    c=s.close_gripper(); print('closed',c.opening)
    if gripped(app):
        s.move_linear([0,0,0.04],speed=0.2,tolerance=0.015)
        if gripped(app):
            rise(app)
            if gripped(app): return g
    s.set_gripper_position(0.07); rise(app); return None


def heights(P):
    H=np.zeros((200,260)); np.maximum.at(H,cells(P),P[:,2]); return H


def cells(P): return tuple(np.floor((P[:,:2]+[0.4,0.52])/CELL).astype(int).T)


def hand_rot(yaw,pitch):
    "positive pitch: fingertips swing along +heading, the palm leans back"
    return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_quat([1,0,0,0])


def gripped(app): return 0.012<app.skills.get_state().gripper_opening<0.066


def plan(P,box,bad=()):
    O=obstacles(P,box); a=box['yaw']; ax=np.array([np.cos(a),np.sin(a)]); out=[]
    cand=[]
    for dy in (0,.12,-.12,.24,-.24,.36,-.36,.5,-.5,.65,-.65):
        for pt in (0,.15,-.15,.3,-.3,.45,-.45,.6,-.6):
            for off in (0,.008,-.008,.016,-.016,.024,-.024):
                for op in (0.074,0.06):
                    if op<0.07 and abs(dy)>0.25: continue
                    cost=1.2*abs(dy)+3*dy*dy+0.8*abs(pt)+2.5*pt*pt+1200*off*off+5*abs(off)+(0.35 if op<0.07 else 0)
                    cost+=sum(1.0*np.exp(-((dy-b['dy'])/.2)**2-((pt-b['pitch'])/.2)**2-((off-b['off'])/.015)**2) for b in bad)
                    cand.append((cost,dy,pt,off,op))
    cand.sort(); best=None
    for cost,dy,pt,off,op in cand:
        if best is not None and cost>=best['cost']: break
        R=hand_rot(a+dy,pt); p=np.r_[box['c']+off*ax,ZG+0.003*abs(pt)]
        cl,reach=clearance(O,p,R.as_matrix(),op)
        cost+=70*max(0,0.016-cl)+250*max(0,0.006-cl)+60*max(0,0.25-reach)+60*max(0,reach-0.66)
        if best is None or cost<best['cost']: best=dict(cost=cost,p=p,q=R.as_quat(),op=op,dy=dy,pitch=pt,off=off,clear=cl,yaw=a+dy)
    return best


def obstacles(P,box):
    a=box['yaw']; R=np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]])
    u=(P[:,:2]-box['c'])@R
    own=(np.abs(u)<np.maximum(box['size'],DIMS[box['kind']])/2+0.006).all(1)&(P[:,2]<TOP+0.006)
    P=P[~own&(np.linalg.norm(u,axis=1)<0.28)]
    if not len(P): return np.array([[5.,5.,0.5]])
    H=heights(P); low=ndi.minimum_filter(H,3); out=[]
    for z in np.arange(0.44,0.62,0.01):
        i,j=np.nonzero((H>z)&(low<z+0.01))
        out.append(np.c_[(i+.5)*CELL-0.4,(j+.5)*CELL-0.52,np.minimum(H[i,j],z+0.01)])
    O=np.concatenate(out)
    _,ix=np.unique(np.floor(O/[0.008,0.008,0.01]).astype(int),axis=0,return_index=True)
    return O[ix]


def clearance(O,p,M,op):
    d=(O-p)@M; x=np.abs(d[:,0]); y=np.abs(d[:,1]); h=-d[:,2]; best=1.
    for hx,hy,z0,z1 in ((0.011,op/2+0.013,-0.01,0.012),(0.013,op/2+0.025,0.012,0.031),(0.025,0.103,0.031,0.07),(0.032,0.105,0.07,0.12),(0.042,0.09,0.10,0.15),(0.047,0.047,0.09,0.26)):
        ex=x-hx; ey=y-hy; ez=np.maximum(z0-h,h-z1); e=np.maximum(np.maximum(ex,ey),ez)
        k=e<0.03
        if k.any():
            s=np.sqrt(np.maximum(ex[k],0)**2+np.maximum(ey[k],0)**2+np.maximum(ez[k],0)**2)+np.minimum(e[k],0)
            best=min(best,s.min())
    up=-M[:,2]; j7=p+0.205*up; r=np.r_[j7[:2]-[-0.51,0],0]; r-=up*(r@up); r/=np.linalg.norm(r)
    w=j7-0.088*r
    best=min(best,np.linalg.norm(O-w,axis=1).min()-0.07)
    return float(best),float(np.linalg.norm(w-[-0.51,0,0.753]))


def policy(app: Dimos) -> None:
    s=app.skills
    b=find_container(s.find_objects()); basket=np.r_[b.center[:2],0.579]
    first=grab(app); seen=flat_boxes(cloud(first),basket)
    known={k:choose(seen,k) for k in DIMS}; bad={k:[] for k in DIMS}
    print(basket,known)
    spots=[(-0.02,-0.22),(0.05,0.0),(-0.17,0.03),(-0.18,-0.2),(-0.05,0.22)]
    def attempt(kind):
        nonlocal basket
        before=grab(app) if s.get_state().position[2]>0.64 else []
        box=choose(flat_boxes(cloud(before),basket),kind) if before else None
        box=box or known[kind]; known[kind]=None
        found=None
        for xy in ([box['c']-[0.02,0]] if box else [])+spots:
            if left(app)<60: return False
            hover(app,xy); now=grab(app)
            found=choose(flat_boxes(cloud(now),basket),kind)
            if found is not None:
                if np.linalg.norm(found['c']-np.array(xy)-[0.02,0])>0.04:
                    before=before+now; hover(app,found['c']-[0.02,0]); now=grab(app)
                    found=choose(flat_boxes(cloud(now),basket),kind) or found
                break
            odd=[o for o in odd_ones(app,basket) if (o.color[2]>0.9*o.color[0])==(kind=='cheese')]
            if odd:
                print('fallback',odd[0].center,odd[0].size)
                if pick_retry(app,odd[0],tries=1).holding: return drop(app,basket)
                s.open_gripper(); rise(app); return False
        if found is None: return None
        basket=update_basket(app,basket); known[kind]=found
        if len(bad[kind])==2:
            bad[kind].append(bad[kind][-1])
            if s.pick(np.r_[found['c'],TOP-0.005]).holding:
                known[kind]=None; return drop(app,basket)
            s.open_gripper(); rise(app); return False
        g=take(app,cloud(before+now)[0],found,bad[kind])
        if g is None: return False
        ok=drop(app,basket,g['off'],g['pitch'])
        if ok: known[kind]=None
        return ok
    def safe(kind):
        try: return attempt(kind)
        except Exception as e:
            print('error',repr(e))
            if app.skills.get_state().holding: return drop(app,basket)
            rise(app); return False
    for kind in ('butter','cheese'):
        for _ in range(4):
            if left(app)<60 or safe(kind) is not False: break
    # still running: something is not in
    for _ in range(4):
        if left(app)<60: break
        s.wait(0.3)
        seen=flat_boxes(cloud(grab(app)),basket)
        order=sorted(('cheese','butter'),key=lambda k:choose(seen,k) is None)
        if all(safe(k) is None for k in order): break
