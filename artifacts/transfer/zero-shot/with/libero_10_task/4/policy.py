import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

MODEL = {'y': {'H': 0.105, 'R': 0.0475, 'h': [0.008, 0.018, 0.028, 0.048, 0.068, 0.088, 0.105], 'r': [0.032, 0.036, 0.038, 0.04, 0.0425, 0.045, 0.049]}, 'w': {'H': 0.113, 'R': 0.0455, 'h': [0.0, 0.008, 0.018, 0.028, 0.038, 0.048, 0.068, 0.113], 'r': [0.025, 0.031, 0.037, 0.04, 0.042, 0.0435, 0.0445, 0.0455]}, 'r': {'H': 0.137, 'R': 0.042, 'h': [0.0, 0.04, 0.1, 0.137], 'r': [0.034, 0.037, 0.04, 0.043]}}
Z0 = 0.437
FLOOR = 0.4445


class Job:
    def __init__(s,app):
        s.app=app; s.k=app.skills
        P=s.look(); s.pos,s.plate=survey(P)
        if any(v is None for v in (s.pos['y'],s.pos['w'],s.plate['y'],s.plate['w'])):
            ob=s.k.find_objects(); mid=lambda o:np.array(o.center[:2] if o.body is None else o.body)
            for k,col,y in (('y',(112,107,89),-0.3),('w',(114,115,116),0.3)):
                if s.pos[k] is None: s.pos[k]=mid(min([o for o in ob if o.size[2]>0.07],key=lambda o:np.linalg.norm(np.subtract(o.color,col))))
                if s.plate[k] is None: s.plate[k]=mid(min(ob,key=lambda o:abs(o.center[1]-y)+5*o.size[2]))
        s.top={k:Z0+MODEL[k]['H'] for k in MODEL}
        s.hd={k:handle_dir(P,k,s.pos[k],s.others(k)) for k in 'yw'}
        s.off={'y':1.,'w':1.}; s.n={'y':0,'w':0}; s.lost=set(); s.P0=P
        print(s.pos,s.plate,s.hd)
    def others(s,k): return [v for j,v in s.pos.items() if j!=k and v is not None]
    def look(s): return cloud([s.app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])
    def left(s): return 520-s.app.Robot.tick()
    def at(s): return np.array(s.k.get_state().position)
    def rise(s,z,tol=0.015):
        p=s.at()
        if p[2]<z-tol: s.k.move_to_pose([p[0],p[1],z],tolerance=tol)
    def update(s,k):
        r=relocate(s.look(),k,s.pos[k],s.others(k))
        if r is None: print('not seen',k); s.off[k]=0.019; s.lost.add(k); return
        s.lost.discard(k)
        s.pos[k],s.top[k]=r[0],r[1]; s.off[k]=float(np.linalg.norm(r[2]-s.plate[k]))
        print('seen',k,r,s.off[k],s.left())
    def held(s):
        st=s.k.get_state(); return st.gripper_opening>0.003 or (st.holding and st.gripper_opening>0.0015)
    def move(s,k,shift=0.004):
        K=s.k; m=MODEL[k]; H=m['H']; bias=[0,0.4,-0.4][s.n[k]%3]; s.n[k]+=1
        P=s.look() if s.n[k]==1 and k=='y' else None
        if P is None:
            s.rise(0.62); P=s.look()
        g,yaw=choose(P,k,s.pos[k],s.top[k],s.hd[k],bias)
        K.move_to_pose([g[0],g[1],0.615],yaw=yaw,pitch=0.0,tolerance=0.012,opening=0.07)
        P=s.look(); r=relocate(P,k,s.pos[k],s.others(k))
        if r is not None and np.linalg.norm(r[0]-s.pos[k])<0.04:
            if np.linalg.norm(r[0]-s.pos[k])>0.005:
                g[:2]+=r[0]-s.pos[k]; s.pos[k]=r[0]
        r=K.move_to_pose(g,yaw=yaw,pitch=0.0,tolerance=0.004)
        c=K.close_gripper(); print('grasp',k,g,yaw,r.position_error,r.why,c)
        p0=s.at(); c0=s.pos[k].copy()
        rel=np.r_[c0-g[:2],s.top[k]-p0[2]]       # hand -> middle of the rim
        hang=H-rel[2]; goal=s.plate[k]-shift*s.hd[k]
        z=0.47; d=goal-c0
        for j,o in s.pos.items():
            if j!=k and o is not None:
                t=np.clip((o-c0)@d/max(d@d,1e-9),0,1)
                if np.linalg.norm(d)>0.05 and np.linalg.norm(c0+t*d-o)<0.18: z=max(z,s.top[j])
        z+=hang+0.035
        if s.held():
            K.move_linear([0,0,0.025],speed=0.15,tolerance=0.012)
            K.move_to_pose([p0[0],p0[1],z],yaw=yaw,pitch=0.0,tolerance=0.015)
        if not s.held():
            K.open_gripper(); s.rise(0.64); s.update(k); s.off[k]=max(s.off[k],0.021); return
        xy=goal-rel[:2]
        K.move_to_pose([xy[0],xy[1],z],yaw=yaw,pitch=0.0,tolerance=0.015)
        if not s.held():
            K.open_gripper(); s.update(k); return
        K.move_to_pose([xy[0],xy[1],FLOOR+hang+0.035],yaw=yaw,pitch=0.0,tolerance=0.008)
        def measure():
            st=K.get_state(); p=np.array(st.position); Q=away(s.look(),s.others(k),0.055)
            v=(Q[:,:3]-p)@Rot.from_quat(st.quaternion).as_matrix()
            Q=Q[~(((abs(v[:,0])<0.016)&(abs(v[:,1])<0.036)&(v[:,2]<0.013))|(v[:,2]<-0.028))]
            top,a,n=fit(Q,k,p+rel); print('held',top-p,a,n)
            if n<120 or a[2]<0.8 or np.linalg.norm(top-p-rel)>0.035: return p,Rot.from_quat(st.quaternion),rel-[0,0,H],np.array([0,0,1.])
            return p,Rot.from_quat(st.quaternion),top-a*H-p,a
        p,q,b,a=measure()
        tilt=np.arccos(min(1,a[2]))
        if tilt>0.17:     # stand it more nearly upright
            w=np.cross(a,[0,0,1.]); T=Rot.from_rotvec(w/np.linalg.norm(w)*min(tilt-0.1,0.35))
            q=T*q; b=T.apply(b); a=T.apply(a); tilt=np.arccos(min(1,a[2]))
        end=np.r_[goal-b[:2],FLOOR+0.028*np.sin(tilt)+float(np.clip(-b[2],hang-0.006,hang+0.02))-0.003]
        if np.linalg.norm(end[:2]-p[:2])>0.006 or tilt>0.09:
            K.move_to_pose(end+[0,0,0.02],quaternion=q.as_quat(),tolerance=0.005)
        r=K.move_linear(end-s.at(),speed=0.12,tolerance=0.004); print('down',end,r.position,r.why)
        K.set_gripper_position(0.03); K.set_gripper_position(0.06)
        s.pos[k]=goal.copy(); s.top[k]=FLOOR+H
        K.move_linear([0,0,0.045],speed=0.25,tolerance=0.012)
        s.rise(0.635); s.update(k)
    def attempt(s,k,shift=0.004):
        try: s.move(k,shift)
        except Exception as e:
            print('error',repr(e))
            s.k.open_gripper(); s.rise(0.64)


def survey(P):
    pos={}
    pos['r']=hough(band(P,0.562,0.58),0.042)[0]
    pos['w']=hough(away(band(P,0.5445,0.556),[pos['r']],0.062),0.0455)[0]
    pos['y']=hough(band(away(P,[pos['r'],pos['w']],0.058),0.534,0.546),0.048)[0]
    Q=away(band(P,0.4505,0.459),pos.values(),0.07)
    pl={'y':hough(Q[Q[:,1]<-0.17],0.063,0.004)[0],'w':hough(Q[Q[:,1]>0.17],0.063,0.004)[0]}
    return pos,pl


def handle_dir(P,k,c,others):
    q=away(band(P,0.485,0.54),others,0.055)
    q=q[~(q[:,3]>1.6*q[:,4])]
    v=q[:,:2]-c; d=np.linalg.norm(v,axis=1); v=v[(d>0.057)&(d<0.085)]
    if len(v)<8: return np.array([0,-1. if k=='y' else 1.])
    v=np.median(v,axis=0); return v/np.linalg.norm(v)


def cloud(frames):
    P=np.vstack([np.c_[f.points().reshape(-1,3),f.rgb.reshape(-1,3)] for f in frames])
    P=P[np.isfinite(P).all(1)]
    P=P[(P[:,2]>0.432)&(P[:,2]<0.8)&(P[:,0]>-0.33)&(P[:,0]<0.3)&(abs(P[:,1])<0.5)]
    _,i=np.unique(np.round(P[:,:3]/0.003).astype(int),axis=0,return_index=True)
    return P[i]


def relocate(P,k,guess,others):
    """(xy, top z) of mug k standing upright, or None."""
    m=MODEL[k]; t=Z0+m['H']
    Q=away(P,others,0.056); B=band(Q,t-0.008,t+0.022)
    for b in (B[np.linalg.norm(B[:,:2]-guess,axis=1)<0.11],B):
        c,n=hough(b,m['R'])
        if c is None or n<20: continue
        rim=b[abs(np.linalg.norm(b[:,:2]-c,axis=1)-m['R'])<0.006]
        if len(rim)<10: continue
        tz=float(np.quantile(rim[:,2],0.9))
        top,a,n=fit(Q,k,np.r_[c,tz])
        if n>120 and a[2]>0.9: return c,tz,(top-a*m['H'])[:2]
    return None


def choose(P,k,c,top,hd,bias=0.0):
    m=MODEL[k]; z=top-0.02
    q=band(away(P,[c],0.054),z-0.015,0.59); best=None
    a0=np.arctan2(-hd[1],-hd[0])
    for da in np.arange(-7,8)*0.2:
        s=np.array([np.cos(a0+da),np.sin(a0+da)]); p=c+s*(m['R']-0.001)
        v=q[:,:2]-p; al=v@s; ac=abs(v@[-s[1],s[0]])
        hit=((ac<0.02)&(al>0)&(al<0.062))|((ac<0.04)&(abs(al)<0.112)&(q[:,2]>z+0.024))
        yaw=(a0+da)%np.pi-np.pi/2
        cost=abs(da-bias)+0.5*abs(yaw)+min(hit.sum(),30)*0.15
        if best is None or cost<best[0]: best=(cost,np.r_[p,z],float(yaw))
    return best[1],best[2]


def away(P,cs,d):
    for c in cs:
        if c is not None: P=P[np.linalg.norm(P[:,:2]-c[:2],axis=1)>d]
    return P


def fit(P,k,top0):
    """Pose of mug k whose rim's middle is near top0: (top, axis, inliers)."""
    m=MODEL[k]; H=m['H']; top0=np.asarray(top0,float)
    q=P[(np.linalg.norm(P[:,:2]-top0[:2],axis=1)<0.085)&(P[:,2]<top0[2]+0.008)&(P[:,2]>max(top0[2]-H-0.01,0.46)),:3]
    if len(q)<60: return top0,np.array([0,0,1.]),0
    q=q[::max(1,len(q)//1500)]
    def ax(x):
        a=np.array([x[3],x[4],1.]); return a/np.linalg.norm(a)
    def err(x):
        a=ax(x); v=q-x[:3]; t=v@a; rr=np.linalg.norm(v-t[:,None]*a,axis=1); h=t+H
        e=np.hypot(rr-np.interp(h,m['h'],m['r']),np.maximum(t,0)+np.maximum(-h,0))
        return np.minimum(e,np.hypot(h-0.007,np.maximum(rr-0.03,0)))
    x=np.r_[top0,0,0]
    for s in (0.01,0.004):
        x=least_squares(lambda x:np.r_[err(x),x[2]-top0[2],0.01*x[3:]],x,loss='cauchy',f_scale=s,x_scale=[.01,.01,.01,.1,.1],max_nfev=30).x
    return x[:3],ax(x),int((err(x)<0.004).sum())


def hough(q,r,tol=0.003):
    if len(q)<12: return None,0
    q=q[::max(1,len(q)//500),:2]
    a=np.linspace(0,2*np.pi,72,endpoint=False)
    c=(q[:,None]+r*np.c_[np.cos(a),np.sin(a)]).reshape(-1,2)
    u,n=np.unique(np.round(c/0.004).astype(int),axis=0,return_counts=True)
    C=u[np.argsort(-n)[:40]]*0.004
    sc=(abs(np.linalg.norm(q[None]-C[:,None],axis=2)-r)<tol).sum(1)
    c=C[sc.argmax()]
    q=q[abs(np.linalg.norm(q-c,axis=1)-r)<0.008]
    c=least_squares(lambda c:np.linalg.norm(q-c,axis=1)-r,c,loss='soft_l1',f_scale=0.002).x
    return c,len(q)


def band(P,a,b): return P[(P[:,2]>a)&(P[:,2]<b)]


def policy(app: Dimos) -> None:
    j=Job(app)
    j.attempt('y')
    if j.off['y']>0.03 and j.left()>270: j.attempt('y')
    j.attempt('w')
    for i in range(5):
        if j.left()<45: break
        if max(j.off.values())<0.025: app.skills.wait(0.4)
        for k in 'yw': j.update(k)
        k=max('yw',key=lambda k:j.off[k]-(0.008*(j.n[k]-1) if j.off[k]<0.025 else 0))
        j.attempt(k,0.004 if j.off[k]>0.015 else 0.012)
