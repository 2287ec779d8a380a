import numpy as np
import scipy.ndimage as ndimage
from containers import find_container
from dimos_runtime import Dimos
from objects import pick_retry
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

BASE = np.array([-0.51, 0.0])
RIM = 0.579
RAD = 0.0315
TOP = 0.517


def run(app,st):
    s=app.skills; fr=look(app); objs=s.find_objects()
    if 'b' not in st:
        bo=find_container(objs); st['b']=basket_xy(fr[0],bo.center); st['P']=cloud(fr)
        st['todo']=all_cans(fr,objs,st['b']); st['n']=0; st['side']=(1,1); st['fail']=0; st['v']=0
    views=[(-0.2,-0.13,0.25),(-0.03,-0.24,0),(-0.2,0.1,0.25),(0.05,0.0,0)]
    for it in range(14):
        if left(app)<25: return
        b=st['b']; print('basket',b,'todo',[c for c,_ in st['todo']])
        if not st['todo']:
            if st['n']>=2 and st['v']%3==0:
                s.wait(0.4); go(app,[b[0]-0.05,b[1],0.72],quat(0,0),0.015,0.08)
                fr=look(app); st['todo']=all_cans(fr,s.find_objects(),b)
                Q=cloud(fr[1:]); Q=Q[(abs(Q[:,:2]-b)<0.09).all(1)&(Q[:,2]>0.587)&(Q[:,2]<0.68)]
                if not st['todo'] and len(Q)>40:   # a can rides high: take it again
                    top=np.percentile(Q[:,2],97); c=(np.percentile(Q[:,:2],2,axis=0)+np.percentile(Q[:,:2],98,axis=0))/2
                    q=quat(0.785,0); go(app,[c[0],c[1],top+0.03],q,0.004); go(app,[c[0],c[1],max(top-0.026,0.562)],q,0.005)
                    s.close_gripper(); rise(app,0.68)
                    st['side']=tuple(-1 if v>0 else 1 for v in c-b)
                    if held(app): drop(app,b,st['side'],0.0,True)
                    else: s.open_gripper()
                    continue
            if not st['todo']:
                x,y,t=views[st['v']%4]; st['v']+=1
                rise(app,0.66); go(app,[x,y,0.72],quat(0,t),0.02,0.08); s.wait(0.1)
                fr=look(app); st['P']=cloud(fr); st['b']=basket_xy(fr[0],b); st['todo']=all_cans(fr,s.find_objects(),st['b'])
            continue
        st['todo'].sort(key=lambda t:dist(t[0],BASE))
        c,o=st['todo'].pop(0)
        if o is None:
            tilt=grab(app,c,st['P'],st['fail']); ok=tilt is not None
        else:
            tilt=None; ok=pick_retry(app,o,tries=1).holding
            if not ok: s.open_gripper(); rise(app,0.65); unwind(app)
        if ok:
            if st['n'] and dist(here(app),b)>0.22: b=st['b']=basket_xy(look(app)[0],b)
            ok=drop(app,b,st['side'],tilt,st['n']>0)
        fr=look(app)
        if ok:
            st['n']+=1; st['fail']=0
            st['side']=free_side(fr[1],b,(-st['side'][0],-st['side'][1]))
        else: st['fail']+=1
        seen=all_cans(fr,s.find_objects() if not ok else [],b)
        st['todo']=seen+[t for t in st['todo'] if all(dist(t[0],d)>0.05 for d,_ in seen)]
        if not ok and st['fail']>=2: st['todo']=[t for t in st['todo'] if t[1] is None or st['fail']<4]


def left(app): return 520-app.Robot.tick()


def held(app): return 0.045<app.skills.get_state().gripper_opening<0.0765


def rise(app,z,tol=0.015):
    p=here(app)
    if p[2]<z-tol: go(app,[p[0],p[1],z],None,tol)


def look(app): return [app.Camera.capture('agentview'),app.Camera.capture('robot0_eye_in_hand')]


def basket_xy(frame,guess):
    P=cloud([frame]); guess=np.asarray(guess,float)[:2]
    R=P[(P[:,2]>0.555)&(P[:,2]<0.584)&(abs(P[:,:2]-guess)<0.105).all(1)]
    if len(R)<150: return guess
    lo=np.percentile(R[:,:2],0.5,axis=0); hi=np.percentile(R[:,:2],99.5,axis=0); c=(lo+hi)/2
    if hi[0]-lo[0]<0.14: c[0]=guess[0]
    if hi[1]-lo[1]<0.168 and abs(guess[1])>0.12: c[1]=lo[1]+0.085 if guess[1]>0 else hi[1]-0.085
    return c if dist(c,guess)<0.05 else guess


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    return P[(P[:,2]>0.435)&(abs(P[:,0])<0.45)&(abs(P[:,1])<0.55)]


def all_cans(frames,objs,b):
    """[(xy, SceneObject if it is toppled else None)] outside the basket."""
    L=sorted([t for f in frames for t in lid_cans(f)],key=lambda t:-t[1]); res=[]
    for c,_ in L:
        if outside(c,b) and all(dist(c,d)>0.045 for d,_ in res): res.append((c,None))
    for o in objs:
        if can_like(o) and outside(o.center,b) and all(dist(o.center,d)>0.05 for d,_ in res):
            if o.top>0.511: res.append((o.center[:2].copy(),None))
            elif o.size[0]<0.095 and o.size[1]>0.058: res.append((o.center[:2].copy(),o))
    return res


def go(app,p,q=None,tol=0.01,opening=None):
    r=app.skills.move_to_pose([float(v) for v in p],quaternion=q,tolerance=tol,opening=opening)
    print(app.Robot.tick(),'go',np.round(p,3),r.reached,round(r.position_error,4),r.why)
    return r


def quat(yaw,tilt): return (Rot.from_euler('z',yaw)*Rot.from_euler('y',tilt)*Rot.from_euler('x',np.pi)).as_quat()


def drop(app,b,side,tilt,deep,yaw=0.785):
    s=app.skills; t=b+np.asarray(side)*[0.021,0.027]
    q=quat(yaw*side[0]*side[1],tilt) if tilt is not None else s.get_state().quaternion
    if tilt is None: t=b+np.asarray(side)*0.012
    rise(app,0.68,0.02)
    r=go(app,[t[0],t[1],0.68],q,0.012)
    if dist(r.position,t)>0.03 and held(app):
        rise(app,0.72); s.recover_posture(); r=go(app,[t[0],t[1],0.68],q,0.012)
    if not held(app):
        s.open_gripper(); return False
    go(app,[t[0],t[1],0.652],q,0.004)
    z=RIM-(0.018 if deep else 0.009)
    go(app,[t[0],t[1],z],q,0.004)
    if here(app)[2]>0.615:   # standing on the rim: move inwards
        t=b+0.4*(t-b); go(app,[t[0],t[1],0.655],q,0.006); go(app,[t[0],t[1],z],q,0.005)
    s.open_gripper(); s.wait(0.1); rise(app,0.65)
    return True


def grab(app,c,P,attempt):
    s=app.skills
    yaw,tilt,z,cl=plan(c,P,attempt); q=quat(yaw,tilt); print('grab',c,yaw,tilt,cl)
    rise(app,0.635)
    go(app,[c[0],c[1],0.635],q,0.008,0.08)
    s.wait(0.1)
    fr=look(app)
    near=[(d,w) for d,w in lid_cans(fr[1]) if dist(d,c)<0.045 and w>=7]
    if near:
        c=near[0][0]
    else:
        near=[(d,w) for d,w in lid_cans(fr[0]) if dist(d,c)<0.045 and w>=7]
        if near: c=near[0][0]
        else:
            Q=cloud(fr)
            if ((np.linalg.norm(Q[:,:2]-c,axis=1)<0.035)&(Q[:,2]>0.5)&(Q[:,2]<0.525)).sum()<10: return None
    if s.get_state().gripper_opening<0.075: s.open_gripper()
    if dist(here(app),c)>0.012: go(app,[c[0],c[1],0.62],q,0.006)
    go(app,[c[0],c[1],0.54],q,0.003)
    go(app,[c[0],c[1],z],q,0.003)
    p=here(app)
    if p[2]>z+0.011:
        near=[d for d,w in lid_cans(look(app)[0]) if dist(d,c)<0.04 and w>=9]
        if near and dist(near[0],c)>0.003: c=near[0]
        else: c=c-np.clip(p[:2]-c,-0.004,0.004)
        go(app,[c[0],c[1],0.54],q,0.003); go(app,[c[0],c[1],z],q,0.003)
    s.close_gripper()
    if held(app):
        p=here(app); go(app,[p[0],p[1],0.68],q,0.018)
        if held(app): return tilt
    s.open_gripper(); rise(app,0.635); unwind(app)
    return None


def unwind(app):
    j=app.skills.get_state().joint_positions
    if j[3]<-3.03 or j[3]>-0.45 or abs(j[4])>2 or abs(j[6])>2.8:
        rise(app,0.68,0.02); app.skills.recover_posture()


def dist(a,b): return float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))


def here(app): return np.array(app.skills.get_state().position,float)


def free_side(frame,b,default):
    P=cloud([frame]); Q=P[(abs(P[:,:2]-b)<[0.042,0.05]).all(1)&(P[:,2]>0.505)&(P[:,2]<0.548)]
    if len(Q)<150: return default
    m=Q[:,:2].mean(0)-b
    return tuple(-np.sign(m[i]) if abs(m[i])>0.01 else default[i] for i in (0,1))


def outside(c,b): return bool((abs(np.asarray(c)[:2]-b)>0.085).any())


def can_like(o): return 0.488<o.top<0.53 and 0.05<o.size[0]<0.115 and o.size[1]>0.04 and o.hollow<0.03 and dist(o.center,BASE)>0.18


def lid_cans(frame):
    """[(xy, support)] of upright cans: a level lid inside a rim of the right radius."""
    I=np.nan_to_num(frame.points(),nan=9.0); z=I[...,2]
    P=cloud([frame]); out=[]
    m=(abs(z-0.508)<0.0025)&(abs(I[...,0])<0.4)&(abs(I[...,1])<0.5)&(np.linalg.norm(I[...,:2]-BASE,axis=-1)>0.18)
    lab,n=ndimage.label(ndimage.binary_opening(m,np.ones((2,2))))
    for k in range(1,n+1):
        L=I[lab==k][:,:2]
        if len(L)<8: continue
        c0=L.mean(0); Q=P[np.linalg.norm(P[:,:2]-c0,axis=1)<0.07]
        if (np.linalg.norm(Q[Q[:,2]>0.525][:,:2]-c0,axis=1)<0.02)[Q[Q[:,2]>0.525][:,2]<0.59].sum()>3: continue
        W=Q[((Q[:,2]>0.5125)&(Q[:,2]<0.52))|((Q[:,2]>0.45)&(Q[:,2]<0.502))][:,:2]
        if len(W)<8: continue
        W=W[::max(1,len(W)//400)]; Ls=L[::max(1,len(L)//100)]
        g=np.arange(-0.028,0.0281,0.002); G=c0+np.stack(np.meshgrid(g,g),-1).reshape(-1,2)
        dw=np.linalg.norm(W[None]-G[:,None],axis=2); dl=np.linalg.norm(Ls[None]-G[:,None],axis=2)
        sc=np.exp(-((dw-RAD)/0.003)**2).sum(1)*((dl<0.035).mean(1)>0.93)
        if sc.max()<7: continue
        j=sc.argmax(); W=W[abs(dw[j]-RAD)<0.005]
        c=least_squares(lambda c:np.r_[np.linalg.norm(W-c,axis=1)-RAD,0.3*(c-G[j])],G[j],loss='soft_l1',f_scale=0.001).x
        ang=np.arctan2(*(W-c).T); cover=len(np.unique(np.floor(ang/(np.pi/8))))
        if cover>=4: out.append((c,cover))
    out.sort(key=lambda t:-t[1]); res=[]
    for c,w in out:
        if all(dist(c,d)>0.045 for d,_ in res): res.append((c,w))
    return res


def plan(c,P,attempt=0):
    r=dist(c,BASE); az=np.arctan2(c[1]-BASE[1],c[0]-BASE[0])
    tilt=0.42 if r<0.262 else 0.35 if r<0.32 else 0.22 if r<0.37 else -0.25 if r>0.73 else 0.0
    z=TOP-(0.026 if tilt==0 else 0.019 if tilt>0.4 else 0.021)
    d=np.linalg.norm(P[:,:2]-c,axis=1); Q=P[(d>0.043)&(d<0.2)&(P[:,2]>0.47)&(P[:,2]<0.59)]
    pref=az*0.8 if tilt else 0.0
    if attempt: pref+=0.25*(-1)**attempt
    best=None
    for yaw in (az+np.arange(-0.7,0.71,0.1) if tilt else np.arange(-1.5,1.51,0.1)):
        cl=1.0
        if len(Q):
            M=Rot.from_quat(quat(yaw,tilt)).as_matrix()
            for dz in (0,0.025,0.05):
                T=(Q-np.r_[c,z+dz])@M
                for h,mid in (((0.012,0.064,0.022),(0,0,-0.011)),((0.032,0.104,0.035),(0,0,-0.064)),((0.06,0.05,0.04),(0,0,-0.125))):
                    cl=min(cl,np.linalg.norm(np.maximum(abs(T-mid)-h,0),axis=1).min())
        sc=min(cl,0.025)-0.008*abs(yaw-pref)
        if best is None or sc>best[0]: best=(sc,float(yaw),cl)
    return best[1],tilt,z,best[2]


def policy(app: Dimos) -> None:
    st={}
    for _ in range(3):
        try:
            run(app,st); return
        except Exception as e:
            print('error',repr(e))
            if left(app)<25: return
            try:
                if held(app) and app.skills.get_state().holding and 'b' in st:
                    rise(app,0.68); app.skills.place([float(v) for v in st['b']])
            except Exception as e2: print('error',repr(e2))
