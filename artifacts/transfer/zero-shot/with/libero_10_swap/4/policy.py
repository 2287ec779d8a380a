import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Ro

HEIGHT = {'white': 0.113, 'yellow': 0.105, 'red': 0.137}
FLOOR = 0.444
BASE = np.array([-0.51, 0.0])
PROF = {'white': ([0, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1, 0.113], [0.045, 0.045, 0.044, 0.043, 0.041, 0.038, 0.034, 0.03]), 'yellow': ([0, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.105], [0.049, 0.047, 0.0455, 0.044, 0.043, 0.0425, 0.041, 0.04, 0.038, 0.034, 0.027])}


def run(app):
    s=app.skills
    P,C=look(app); first=find_mugs(P,C); plates=find_plates(P)
    if len(plates)<2:
        f=[o.center[:2] for o in s.find_objects() if o.size[2]<0.05 and o.size[0]>0.1]
        plates=sorted(f if len(f)>=2 else plates+f,key=lambda c:c[1])
    goal={'white':plates[0],'yellow':plates[-1]}
    known={k:choose(first,k) for k in HEIGHT}; print(known,goal)
    avoid={k:[] for k in goal}; tries={k:0 for k in goal}; stale=set(); shift={k:np.zeros(2) for k in goal}; searched=0
    for it in range(12):
        if left(app)<45: break
        try:
            if it:
                P,C=look(app); now=find_mugs(P,C)
                for k in HEIGHT:
                    m=choose(now,k)
                    if m is None: continue
                    old=known[k]
                    if old is None or k in stale or m['score']>0.6 or (m['score']>0.45 and np.linalg.norm(m['c']-old['c'])>0.01):
                        if k not in stale and old is not None and np.linalg.norm(m['c']-old['c'])<0.01 and old['handle'] is not None: m['handle']=old['handle']
                        known[k]=m; stale.discard(k)
            usable=[k for k in goal if known[k] is not None and k not in stale]
            err={k:np.linalg.norm(known[k]['c']-goal[k]) for k in usable}; print(app.Robot.tick(),err)
            todo=sorted([k for k in usable if err[k]>0.04],key=lambda k:tries[k]//2)
            if todo: k=todo[0]
            else:
                if len(usable)<2 and searched<2:
                    k=[k for k in goal if k not in usable][0]; rise(app,0.68)
                    xy=goal[k] if searched==0 and tries[k] else np.array([-0.15,0.])
                    s.move_to_pose(np.r_[xy,0.74],yaw=0.,tolerance=0.02); searched+=1; continue
                if not usable: break
                s.wait(0.3)     # still running, so one of them is not yet right
                k=max(usable,key=lambda k:err[k]-0.004*tries[k])
                if err[k]<0.012 and known[k]['handle'] is not None: shift[k]=-0.012*known[k]['handle']
            tries[k]+=1; stale.add(k)
            others=[m for j,m in known.items() if j!=k and m is not None]
            if not transfer(app,known[k],goal[k]+shift[k],P,others,avoid[k]):
                if choose(find_mugs(*look(app)),k) is None: s.move_to_pose(np.r_[known[k]['c'],0.72],yaw=0.,tolerance=0.02)
        except Exception as e:
            print('error',repr(e))
            if left(app)<10: break
            s.open_gripper(); rise(app,0.68)


def look(app): return cloud([app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])


def find_mugs(P,C):
    m=(P[:,2]>0.528)&(P[:,2]<0.595); Q=P[m]; out=[]
    for c,sc in hough(Q,0.045,0.007,4,0.085,0.3):
        q=Q[abs(np.linalg.norm(Q[:,:2]-c,axis=1)-0.045)<0.009]
        if len(q)<15: continue
        top=float(np.quantile(q[:,2],0.98)); c,r=circle(q[q[:,2]>top-0.008],c,0.046)
        k=C[(np.linalg.norm(P[:,:2]-c,axis=1)<0.054)&(P[:,2]>0.47)&(P[:,2]<top+0.003)]
        if len(k)<20 or top<0.535 or any(np.linalg.norm(c-u["c"])<0.083 for u in out): continue
        yel=np.mean((k[:,1]>1.4*k[:,2]+5)&(k[:,1]>0.72*k[:,0])); red=np.mean(k[:,0]>1.6*k[:,1]+8)
        kind='red' if top>0.567 or (red>0.08 and red>yel) else 'yellow' if yel>0.04 or (top<0.5455 and r>0.047) else 'white'
        out.append(dict(c=c,r=r,top=top,kind=kind,score=sc,yel=yel,red=red,handle=None))
    for o in out:
        v=P[:,:2]-o['c']; d=np.linalg.norm(v,axis=1); m=(d>0.055)&(d<0.078)&(P[:,2]>0.475)&(P[:,2]<o['top']+0.003)
        for u in out:
            if u is not o: m&=np.linalg.norm(P[:,:2]-u['c'],axis=1)>0.056
        if m.sum()>=6:
            w=thin(P[m],0.003)[:,:2]-o['c']; w/=np.linalg.norm(w,axis=1)[:,None]; w=w[::max(1,len(w)//300)]
            near=(w@w.T)>0.95; h=w[near[near.sum(1).argmax()]].mean(0); o['handle']=h/np.linalg.norm(h)
    return out


def find_plates(P):
    Q=P[(P[:,2]>0.449)&(P[:,2]<0.460)]; out=[]
    for c,sc in hough(Q,0.064,0.007,5,0.11,0.2):
        d=np.linalg.norm(P[:,:2]-c,axis=1)
        if ((d<0.045)&(abs(P[:,2]-FLOOR)<0.004)).sum()<40 or ((d<0.05)&(P[:,2]>0.48)&(P[:,2]<0.59)).sum()>40: continue
        q=Q[abs(np.linalg.norm(Q[:,:2]-c,axis=1)-0.064)<0.009]
        out.append(circle(q[q[:,2]>np.quantile(q[:,2],0.5)],c,0.066)[0])
    return sorted(out[:2],key=lambda c:c[1])


def left(app): return 520-app.Robot.tick()


def choose(mugs_seen,kind):
    k=[m for m in mugs_seen if m['kind']==kind]
    return max(k,key=lambda m:m['score']) if k else None


def rise(app,z,tol=0.015,speed=0.4):
    dz=z-app.skills.get_state().position[2]
    if dz>tol: app.skills.move_linear([0,0,dz],speed=speed,tolerance=tol)


def transfer(app,o,goal,P,others,avoid):
    s=app.skills; kind=o['kind']; H=HEIGHT[kind]
    _,p,R,u,yaw,lean,clr=plan_grasp(o,P,goal,avoid); q=R.as_quat()
    print(app.Robot.tick(),kind,o['c'],'->',goal,'grasp',p,yaw,lean,clr)
    here=s.get_state().position
    tall=any(m['kind']=='red' and seg_dist(m['c'],here[:2],p[:2])<0.12 for m in others)
    z=0.615 if tall else o['top']+0.04
    rise(app,z)
    s.move_to_pose(np.r_[p[:2],z],quaternion=q,tolerance=0.008,opening=0.06)
    r=s.move_to_pose(p,quaternion=q,tolerance=0.003)
    if r.position[2]>p[2]+0.011 or np.linalg.norm((r.position-p)[:2])>0.02:
        print('blocked',r); avoid.append(u); rise(app,0.66)
        if s.get_state().joint_positions[3]<-3.0: s.recover_posture()
        return False
    g=s.close_gripper(); st=s.get_state(); print('closed',g)
    if g.opening<0.002:
        avoid.append(u); s.set_gripper_position(0.05); rise(app,0.67); return False
    R0=Ro.from_quat(st.quaternion); rim=np.r_[o['c'],o['top']]
    rim[:2]+=u*((st.position-p)[:2]@u)
    rel=[R0.inv().apply(rim-st.position),R0.inv().apply([0,0,1.])]
    def measure():
        t=s.get_state(); T=Ro.from_quat(t.quaternion)
        try: f=fit_held(look(app)[0],kind,t.position+T.apply(rel[0]),T.apply(rel[1]),t.position,t.position,T)
        except Exception as e: print('fit',e); f=None
        if f is not None: rel[:]=[T.inv().apply(f[0]-t.position),T.inv().apply(f[1])]
        print('held',f,t.gripper_opening)
        return t,T,f is not None
    def aim(T,gap):
        a=T.apply(rel[1]); foot=T.apply(rel[0])-H*a
        return np.r_[goal,FLOOR+gap+0.028*np.hypot(a[0],a[1])]-foot
    def lost():
        if s.get_state().gripper_opening>0.0015: return False
        print('lost'); avoid.append(u); s.set_gripper_position(0.05); rise(app,0.68); return True
    short=np.linalg.norm(goal-o['c'])<0.06
    tops=[m['top'] for m in others if seg_dist(m['c'],o['c'],goal)<0.16]
    under=0.478 if short else max(tops+[0.46])+0.04
    zc=st.position[2]+under-(o['top']-H)
    rise(app,zc,0.01,0.25)
    if lost(): return False
    if not short:
        s.move_linear(np.r_[aim(R0,0)[:2],zc]-s.get_state().position,speed=0.25,tolerance=0.012)
        if lost(): return False
        if zc-aim(R0,0.045)[2]>0.02: s.move_to_pose(aim(R0,0.045),quaternion=R0.as_quat(),tolerance=0.01)
    t,T,seen=measure()
    a=T.apply(rel[1]); tilt=np.arccos(np.clip(a[2],-1,1))
    if seen and tilt>0.1:
        w=np.cross(a,[0,0,1.]); T=Ro.from_rotvec(w/np.linalg.norm(w)*min(tilt,0.4))*T
        s.move_to_pose(aim(T,0.035),quaternion=T.as_quat(),tolerance=0.006)
        t,T,seen=measure()
    if np.linalg.norm((aim(T,0)-t.position)[:2])>0.008:
        s.move_to_pose(aim(T,0.02),quaternion=T.as_quat(),tolerance=0.005)
    s.move_linear(aim(T,-0.002)-s.get_state().position,speed=0.12,tolerance=0.004)
    s.set_gripper_position(0.055)
    rise(app,0.61,0.012,0.25)
    # stand above it, where the wrist camera sees the whole rim
    s.move_to_pose(np.r_[goal+u*0.03,0.675],quaternion=down(yaw).as_quat(),tolerance=0.02)
    return True


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); C=np.vstack([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    m=np.isfinite(P).all(1); P=P[m]; C=C[m]
    m=(P[:,0]>-0.36)&(P[:,0]<0.35)&(abs(P[:,1])<0.55)&(P[:,2]>0.432)
    return P[m],C[m]


def hough(p,r,tol,n,sep,least):
    p=thin(p[:,:2],0.002)
    if len(p)<15: return []
    a=np.linspace(0,2*np.pi,36,endpoint=False); ring=r*np.c_[np.cos(a),np.sin(a)]
    c=thin((thin(p,0.006)[:,None]+ring).reshape(-1,2),0.004)
    d=cKDTree(p).query((c[:,None]+ring).reshape(-1,2),distance_upper_bound=tol)[0].reshape(len(c),-1)
    sc=(1-(np.minimum(d,tol)/tol)**2).mean(1); out=[]
    for _ in range(n):
        i=sc.argmax()
        if sc[i]<least: break
        out.append((c[i],float(sc[i]))); sc[np.linalg.norm(c-c[i],axis=1)<sep]=-1
    return out


def circle(p,c,r):
    x=least_squares(lambda x:np.r_[np.linalg.norm(p[:,:2]-x[:2],axis=1)-x[2],2*(x[2]-r)],np.r_[c,r],loss='cauchy',f_scale=0.002).x
    return x[:2],float(x[2])


def thin(p,g):
    return p[np.unique(np.round(p/g).astype(int),axis=0,return_index=True)[1]] if len(p) else p


def plan_grasp(o,P,goal,avoid=()):
    c=o['c']; d=np.linalg.norm(P[:,:2]-c,axis=1)
    O=thin(P[(d>0.056)&(P[:,2]>0.48)&(P[:,2]<0.595)],0.005)
    far=O[np.linalg.norm(O[:,:2]-c,axis=1)>0.095]; O=np.vstack([O,far+np.r_[c-goal,0]])
    best=None
    for a in np.radians(np.arange(0,360,15)):
        u=np.array([np.cos(a),np.sin(a)]); yaw=a%np.pi-np.pi/2
        p=np.r_[c+u*(o['r']-0.002),o['top']-0.021]; R=down(yaw)
        out=p[:2]-BASE; reach=np.linalg.norm(out); along=R.as_matrix()[:2,0]@out/reach
        lean=float(np.clip((0.355-reach)/0.2,0,0.28)) if abs(along)>0.6 else 0.
        if reach>0.72 and abs(along)>0.6: lean=-0.25
        R=R*Ro.from_rotvec([0,-np.sign(along)*lean,0])
        if abs(lean)>0.15: p[2]+=0.002
        cost=0.35*abs(yaw)+60*max(0,0.315-reach-0.2*lean*abs(along))
        if o['handle'] is not None:
            h=u@o['handle']; cost+=0.6*(1+h)+(5 if h>0.7 else 0)
        clr=1.
        if len(O):
            L=R.inv().apply(O-p)
            for hx,hy,z in ((0.034,0.106,-0.024),(0.013,0.05,0.015),(0.085,0.07,-0.075)):
                l=L[L[:,2]<z]
                if len(l): clr=min(clr,np.hypot(np.maximum(abs(l[:,0])-hx,0),np.maximum(abs(l[:,1])-hy,0)).min())
        cost+=4*max(0,1-clr/0.012)+sum(1.0 for w in avoid if w@u>0.95)
        if best is None or cost<best[0]: best=(cost,p,R,u,yaw,lean,clr)
    return best


def down(yaw): return Ro.from_euler('z',yaw)*Ro.from_quat([1,0,0,0])


def seg_dist(c,a,b):
    t=np.clip((c-a)@(b-a)/max((b-a)@(b-a),1e-9),0,1); return np.linalg.norm(a+t*(b-a)-c)


def fit_held(P,kind,rim,axis,pivot,tool_p,tool_R):
    """Pose (rim centre, axis) of the held mug, starting from a prediction; None if it is not seen."""
    H=HEIGHT[kind]; hs,rs=PROF[kind]
    Q=P[(np.linalg.norm(P-(rim-axis*H/2),axis=1)<0.11)&(P[:,2]>0.464)]
    if len(Q)<40: return None
    L=tool_R.inv().apply(Q-tool_p)
    Q=thin(Q[~(((abs(L[:,0])<0.016)&(abs(L[:,1])<0.036)&(L[:,2]<0.016))|(L[:,2]<-0.026))],0.004)
    if len(Q)<40: return None
    def pose(x):
        R=Ro.from_rotvec([x[0],x[1],0]); return pivot+R.apply(rim-pivot)+x[2:],R.apply(axis)
    def dist(x):
        c,a=pose(x); v=Q-c; h=-v@a; r=np.linalg.norm(v+h[:,None]*a,axis=1)
        return r-np.interp(h,hs,rs),np.maximum(-h,0)+np.maximum(h-H,0),h
    x=np.zeros(5)
    for f in (0.012,0.006,0.003):
        def res(x):
            e,o,_=dist(x); e=np.r_[e,o]
            return np.r_[e/np.sqrt(f*f+e*e),x[:2]/0.25,x[2:]/0.003]
        x=least_squares(res,x,x_scale=[1,1,.05,.05,.05],max_nfev=30).x
    e,o,h=dist(x); ok=np.hypot(e,o)<0.005
    if ok.sum()<80 or ok.mean()<0.5 or np.ptp(np.quantile(h[ok],[.05,.95]))<0.04 or np.linalg.norm(x[2:])>0.025 or np.hypot(*x[:2])>0.9: return None
    return pose(x)


def policy(app: Dimos) -> None:
    try: run(app)
    except Exception as e: print('stopped',repr(e))
