import itertools
import numpy as np
from containers import find_container
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from objects import best_match
from objects import free_elbow
from objects import pick_retry
from scipy.spatial.transform import Rotation as Rot


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    P=P[(P[:,2]>0.46)&(P[:,2]<0.60)&(P[:,0]>-0.33)&(P[:,0]<0.35)&(abs(P[:,1])<0.5)]
    return P[np.unique(np.round(P/0.004).astype(int),axis=0,return_index=True)[1]]


def identify(objs):
    basket=find_container(objs); rest=[o for o in objs if o is not basket]
    cans=[o for o in rest if abs(o.size[2]-0.092)<0.018 and 0.05<o.size[0]<0.09]
    soup=max(cans,key=lambda o:o.color[2]-o.color[0]) if cans else best_match(rest,(.068,.068,.092),(42,44,52))
    flat=[o for o in rest if o.size[2]<0.05 and o.size[0]>0.04 and o.color[0]-o.color[2]>10]
    return soup,best_match(flat or rest,(.077,.04,.03),(91,55,38)),basket


def basket_xy(P,b):
    q=P[(P[:,2]>b.top-0.02)&(abs(P[:,:2]-b.center[:2])<0.11).all(1)]
    if len(q)<30: return b.center[:2].copy()
    lo,hi=np.percentile(q[:,:2],[0.5,99.5],axis=0)
    c=np.array([(lo[0]+hi[0])/2,lo[1]+0.079])
    return c if dist(c,b.center)<0.035 else b.center[:2].copy()


def dist(a,b): return float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))


def can_grasp(Q,o):
    p=np.array([o.center[0],o.center[1],o.top-0.026])
    cs=[(clearance(Q,p,down(a).as_matrix()),a) for a in np.arange(-12,13)*0.13]
    c,a=max(cs,key=lambda t:min(t[0],0.018)-0.005*abs(t[1]))
    return c,Grasp(position=p,quaternion=down(a).as_quat(),opening=0.08,width=0.068,clear=True)


def obstacles(P,objs,o):
    out=[P]
    for k in objs:
        if dist(k.center,o.center)<0.02 or k.size[0]>0.1 or k.round or not 0.47<k.top<0.6: continue
        g=np.array(list(itertools.product(np.linspace(-.5,.5,7),np.linspace(-.5,.5,7),[-.2,0,.2,.4])))*k.size
        out.append(Rot.from_euler('z',k.yaw).apply(g)+k.center)
    Q=np.concatenate(out); d=np.linalg.norm(Q[:,:2]-o.center[:2],axis=1)
    return Q[(d<0.19)&~((d<o.size[0]/2+0.012)&(Q[:,2]<o.top+0.006))]


def butter_grasp(Q,o):
    y0=(o.yaw+np.pi/2)%np.pi-np.pi/2; best=None
    u=np.array([np.cos(y0),np.sin(y0),0]); v=np.array([-u[1],u[0],0])
    for a,roll,lat,sh in itertools.product([0,-.15,.15,-.3,.3,-.45,.45],[0,-.08,.08,-.16,.16],[0,-.005,.005,-.009,.009,-.013,.013],[0,-.012,.012]):
        if (0.02+abs(lat))/np.cos(a)+0.01*np.tan(abs(a))>0.0345: continue
        R=down(y0+a)*Rot.from_rotvec([roll,0,0])
        p=np.array([o.center[0],o.center[1],o.top-0.011])+u*sh+v*lat
        c=clearance(Q,p,R.as_matrix())
        sc=min(c,0.014)-0.012*abs(a)-0.025*abs(roll)-0.3*abs(lat)-0.15*abs(sh)
        if best is None or sc>best[0]: best=(sc,c,p,R,(a,roll,lat,sh))
    return best[1:]


def down(yaw): return Rot.from_euler('z',yaw)*Rot.from_quat([1,0,0,0])


def clearance(Q,p,M):
    if not len(Q): return 0.05
    L=(Q-p)@M; L=L[L[:,2]<-0.024]
    if not len(L): return 0.05
    a=abs(L[:,0])-0.032; b=abs(L[:,1])-0.104
    d=np.hypot(np.maximum(a,0),np.maximum(b,0))+np.minimum(np.maximum(a,b),0)
    w=np.where(L[:,2]<-0.085,np.hypot(L[:,0],L[:,1])-0.07,1)
    return float(min(d.min(),w.min()))


def policy(app: Dimos) -> None:
    s=app.skills; HIGH=0.675
    left=lambda: 520-app.Robot.tick()
    frames=lambda: [app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]
    pos=lambda: np.array(s.get_state().position)
    objs=s.find_objects(); P0=cloud(frames())
    soup,butter,basket=identify(objs)
    st={'b':basket_xy(P0,basket),'objs':objs}
    others=[o for o in objs if o is not soup and o is not butter and o is not basket]
    def rise(z=HIGH):
        dz=z-pos()[2]
        if dz>0.025: s.move_linear([0,0,dz],speed=0.5,tolerance=0.02)
    def held():
        return 0.02<s.get_state().gripper_opening<0.0785
    def update_basket():
        for o in s.find_objects():
            if o.hollow>0.04 and 0.14<o.size[1] and o.size[0]<0.19 and abs(o.top-basket.top)<0.012 and dist(o.center,st['b'])<0.08:
                c=basket_xy(cloud(frames()),o)
                if dist(c,st['b'])>0.012: st['b']=c
                return
    def deliver(off=(0,0),is_can=False):
        rise(HIGH+(0.005 if is_can else -0.02))
        if not held(): return False
        z=HIGH if is_can else HIGH-0.025
        yaw=s.get_state().yaw; yaw=float(np.clip(yaw,-1.5,1.5))
        xy=st['b']+np.asarray(off)
        s.move_to_pose([xy[0],xy[1],z],yaw=yaw,tolerance=0.008)
        if not held(): return False
        if dist(pos(),xy)>0.02: s.move_to_pose([xy[0],xy[1],z],yaw=yaw,tolerance=0.008)
        s.move_linear(np.array([xy[0],xy[1],basket.top-0.024])-pos(),speed=0.3,tolerance=0.006)
        s.open_gripper()
        if not is_can: s.wait(0.25)
        rise(HIGH-0.01)
        return True
    def is_can_shape(o): return abs(o.size[2]-0.092)<0.012 and 0.06<o.size[1] and o.size[0]<0.08
    def do_soup(o,n):
        rise()
        s.move_to_pose([o.center[0]-0.02,o.center[1],0.66],yaw=0.0,tolerance=0.015,opening=0.08)
        now=s.find_objects()
        m=[k for k in now if dist(k.center,o.center)<0.025 and is_can_shape(k)]
        if m: o=m[0]
        g=None
        if is_can_shape(o) and n!=1:
            c,g=can_grasp(obstacles(cloud(frames()),now,o),o)
            if c<0.004: g=None
        r=s.pick(o,grasp=g) if g is not None else pick_retry(app,o,tries=1)
        print('soup',r.holding,r.opening,r.why,app.Robot.tick())
        if (r.holding or (s.get_state().holding and held())) and deliver((-0.008,0),True): return True
        s.open_gripper(); rise(); return False
    def do_butter(o,n):
        rise(HIGH-0.02)
        s.move_to_pose([o.center[0]-0.01,o.center[1],0.645],yaw=0.0,tolerance=0.02,opening=0.08)
        now=s.find_objects()
        flat=lambda k: abs(k.size-[.077,.04,.03]).max()<0.009
        m=[k for k in now if dist(k.center,o.center)<0.025 and flat(k)]
        if m: o=m[0]
        if flat(o) and n%2==0:
            Q=cloud(frames())
            if n==0: Q=np.concatenate([Q,P0[np.linalg.norm(P0[:,:2]-soup.center[:2],axis=1)>0.05]])
            c,p,R,info=butter_grasp(obstacles(Q,now,o),o); ax=R.as_matrix()[:,2]; q=R.as_quat()
            print('butter grasp',c,info)
            s.move_to_pose(p-ax*0.155,quaternion=q,tolerance=0.004,opening=0.08)
            s.move_linear(p-ax*0.03-pos(),speed=0.25,tolerance=0.006)
            s.move_to_pose(p,quaternion=q,tolerance=0.004)
            ok=False
            if pos()[2]<o.top+0.002:
                s.close_gripper(); ok=held()
            s.move_linear(-ax*0.15,speed=0.35,tolerance=0.02)
            ok=ok and held()
            off=(0.005,0)
        else:
            ok=pick_retry(app,o,tries=1).holding; off=(0,0)
        print('butter',ok,app.Robot.tick())
        if ok and deliver(off): return True
        s.open_gripper(); rise(); return False
    def strays():
        out={}
        for o in s.find_objects():
            if abs(o.center[:2]-st['b']).max()<0.075 or o.size[0]>0.125 or o.top>0.6 or o.size[0]<0.03: continue
            if any(dist(o.center,k.center)<0.025 and abs(o.top-k.top)<0.015 for k in others): continue
            d=np.sort(o.size); r,g,b=o.color
            if d[0]>0.05 and d[2]<0.11 and r-b<10: k='soup'
            elif d[0]<0.048 and d[1]<0.06 and 0.055<d[2]<0.1 and r-b>15: k='butter'
            else: continue
            ref=soup if k=='soup' else butter
            if k not in out or dist(o.center,ref.center)<dist(out[k].center,ref.center): out[k]=o
        return out
    tgt={'soup':soup,'butter':butter}; do={'soup':do_soup,'butter':do_butter}
    done={'soup':False,'butter':False}; n={'soup':0,'butter':0}; looked=0
    for _ in range(12):
        if left()<25: break
        todo=[k for k in ('soup','butter') if not done[k]]
        try:
            if todo:
                k=todo[0]; n[k]+=1
                done[k]=do[k](tgt[k],n[k]-1)
                free_elbow(app)
            else:
                if looked>=3: break
                s.wait(0.4); rise()
                xy=[st['b']-[0.04,0],(-0.08,0.0),(-0.12,-0.14)][looked]; looked+=1
                s.move_to_pose([xy[0],xy[1],0.74],yaw=0.0,tolerance=0.02)
            update_basket()
            for k,o in strays().items():
                if n[k]>0 and (not done[k] or n["butter"]>0): tgt[k]=o; done[k]=False
        except Exception as e:
            print('error',repr(e))
            try: s.open_gripper(); rise()
            except Exception: pass
