import numpy as np
from containers import find_container
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from objects import best_match
from objects import free_elbow
from objects import pick_retry
from scipy.spatial.transform import Rotation

BASE = np.array([-0.51, 0.0])


def identify(objs):
    basket=find_container(objs)
    rest=[o for o in objs if o is not basket]
    cheese=best_match(rest,(0.083,0.042,0.031),(63,69,85),size_scale=(0.015,0.01,0.01))
    rest=[o for o in rest if o is not cheese]
    cans=[o for o in rest if 0.07<o.size[2]<0.115 and 0.04<o.size[0]<0.1]
    soup=max(cans,key=lambda o:o.color[2]-o.color[0]) if cans else best_match(rest,(0.068,0.068,0.092),(47,46,48))
    return basket,soup,cheese,[o for o in rest if o is not soup]


def cloud(app):
    P=np.concatenate([app.Camera.capture(c).points().reshape(-1,3) for c in ('agentview','robot0_eye_in_hand')])
    P=P[np.isfinite(P).all(1)]
    return P[(P[:,2]>0.44)&(P[:,2]<0.605)&(abs(P[:,0])<0.38)&(abs(P[:,1])<0.5)]


def rim_middle(P,xy,top):
    k=P[(abs(P[:,2]-top+0.008)<0.012)&(np.abs(P[:,:2]-xy).max(1)<0.115)]
    out=np.array(xy,float)
    if len(k)<60: return out
    lo,hi=np.percentile(k[:,:2],[0.5,99.5],axis=0)
    for i in (0,1):
        if 0.15<hi[i]-lo[i]<0.19: out[i]=(lo[i]+hi[i])/2
        elif i==1 and 0.07<hi[i]-lo[i]<=0.15 and abs(xy[1])>0.15:
            y=lo[1]+0.078 if xy[1]>0 else hi[1]-0.078
            if abs(y-xy[1])<0.035: out[1]=y
    return out


def stray(app,M,kind):
    seen=app.skills.find_objects(); C=[]
    for o in seen:
        if o.top>0.62 or o.size[0]>0.125 or o.size[0]<0.035: continue
        if np.abs(o.center[:2]-M['xy']).max()<0.085: continue
        if any(gap(o.center,k.center)<0.03 and abs(o.top-k.top)<0.02 for k in M['others']): continue
        d=np.sort(o.size); br=o.color[2]-o.color[0]
        if kind=='cheese':
            e=np.abs(d-[0.031,0.042,0.083]).max()
            if e<0.025 and br>0 and d[0]<0.05: C.append((e,o))
        else:
            e=np.abs(d-[0.068,0.068,0.088]).max()
            if e<0.028 and o.size[2]>0.055: C.append((e-0.001*br,o))
    return min(C,key=lambda t:t[0])[1] if C else None


def gap(a,b): return float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))


def left(app): return 520-app.Robot.tick()


def rise(app,z=0.69):
    s=app.skills; p=s.get_state().position
    if p[2]<z-0.025: s.move_to_pose([max(p[0],-0.2),p[1],z],tolerance=0.02)


def attempt(app,M,obj,kind,n):
    s=app.skills; M['g']=None
    normal=obj.elevation<0.03 and (obj.size[2]>0.086 and obj.size[0]<0.08 if kind=='soup' else obj.size[2]<0.04)
    if n==0 and kind=='soup': normal=True
    if normal and n%3!=2:
        g,cl=plan(M['P'] if n==0 else cloud(app),obj,kind,M['others']); print(kind,g,cl)
        if cl<(0.004 if n==0 else 0.015) and not M.get('cleared') and clear_away(app,M,obj):
            M['cleared']=True; obj=stray(app,M,kind) or obj
            g,cl=plan(M['P'],obj,kind,M['others'])
        M['g']=g
        if n%3==0:
            try:
                r=s.pick(obj,grasp=g); print(r); ok=r.holding
                if not ok: ok=s.get_state().holding and held(app)
            except Exception as e:
                print(e); ok=hand_pick(app,g)
        else: ok=hand_pick(app,g)
    else: ok=pick_retry(app,obj,tries=1).holding
    if ok and deliver(app,M,obj,kind): return True
    reset(app)
    return False


def held(app):
    st=app.skills.get_state()
    return 0.012<st.gripper_opening<0.0745 or (st.holding and st.gripper_opening>0.012)


def reset(app):
    s=app.skills; s.open_gripper(); rise(app); j=s.get_state().joint_positions
    if j[3]<-2.95 or j[3]>-0.45 or abs(j[4])>1.8: s.recover_posture()


def plan(P,obj,kind,others):
    K=obstacles(P,obj,others); c=obj.center; v=c[:2]-BASE; r=np.linalg.norm(v); az=np.arctan2(v[1],v[0]); C=[]
    if kind=='soup':
        pitch=-0.3 if r<0.305 else -0.2 if r<0.37 else 0.25 if r>0.74 else 0.0
        depth=0.025 if pitch==0 else 0.021 if abs(pitch)<0.22 else 0.019
        for d in (0,.25,-.25,.5,-.5,.8,-.8)+((1.2,-1.2,1.5) if pitch==0 else ()):
            C.append((np.array([c[0],c[1],obj.top-depth]),quat((az*0.6 if pitch else 0)+d,pitch),0.004*abs(d),0.08,0.066))
    else:
        y0=(obj.yaw+np.pi/2)%np.pi-np.pi/2; u=np.array([np.cos(y0),np.sin(y0),0])
        p0=(-0.25 if r<0.37 else 0.25 if r>0.74 else 0.0) if abs(y0-az)<0.9 else 0.0
        for d in (0,.15,-.15,.3,-.3,.45,-.45):
            for sh in (0,.008,-.008,.016,-.016):
                for pitch in ((p0,) if p0 else (0,0.2)):
                    p=np.array([c[0],c[1],obj.top-0.018])+sh*u
                    C.append((p,quat(y0+d,pitch),0.012*abs(d)+0.03*d*d+0.3*abs(sh)+0.025*abs(pitch-p0),0.08,0.042))
    S=[clearance(K,x[0],x[1]) for x in C]
    i=int(np.argmax([min(cl,0.018)-x[2] for cl,x in zip(S,C)])); x=C[i]
    return Grasp(position=x[0],quaternion=x[1],opening=x[3],width=x[4],clear=True,part='body'),S[i]


def clear_away(app,M,obj):
    s=app.skills
    near=[o for o in M['others'] if gap(o.center,obj.center)<0.16 and o.top>obj.top]
    if not near or left(app)<250: return False
    b=min(near,key=lambda o:gap(o.center,obj.center))
    now=[o for o in s.find_objects() if gap(o.center,b.center)<0.04 and abs(o.top-b.top)<0.02]
    if not now: return False
    keep=[(o.center,0.0) for o in M['others'] if o is not b]+[(M['xy'],0.07),(obj.center,0.06)]+[(o.center,0.05) for o in M['todo']]
    spots=[np.array([x,y]) for x in np.arange(-0.1,0.16,0.025) for y in np.arange(-0.25,0.2,0.025)]
    xy=max(spots,key=lambda p:min(0.13,min(gap(p,c)-e for c,e in keep))-0.05*gap(p,b.center))
    if pick_retry(app,now[0],tries=1).holding:
        print('moved away',s.place(xy))
        import dataclasses
        M['others']=[o for o in M['others'] if o is not b]+[dataclasses.replace(b,center=np.array([*xy,b.center[2]]))]
    reset(app); M['P']=cloud(app)
    return True


def hand_pick(app,g):
    s=app.skills; a=Rotation.from_quat(g.quaternion).as_matrix()[:,2]
    rise(app,0.65)
    s.move_to_pose(g.position+a*(0.64-g.position[2])/a[2],quaternion=g.quaternion,tolerance=0.01,opening=0.08)
    s.move_to_pose(g.position-a*0.045,quaternion=g.quaternion,tolerance=0.004)
    s.move_to_pose(g.position+([0,0,0.004] if g.position[2]<0.445 else [0,0,0]),quaternion=g.quaternion,tolerance=0.004)
    s.close_gripper(); s.move_linear([0,0,0.04],speed=0.3,tolerance=0.01)
    return held(app)


def deliver(app,M,obj,kind):
    s=app.skills; st=s.get_state(); q=st.quaternion
    if kind=='cheese' and M.get('g') is not None:   # back out the way that it came in
        a=Rotation.from_quat(q).as_matrix()[:,2]
        s.move_linear(-a*0.11,speed=0.4,tolerance=0.025)
    z=0.665 if kind=='cheese' else 0.70
    rise(app,z); free_elbow(app)
    if not held(app): return False
    off=np.zeros(2)
    if M.get('g') is not None: off=np.clip(M['g'].position[:2]-obj.center[:2],-0.016,0.016)
    else:
        yaw=(s.get_state().yaw+np.pi/2)%np.pi-np.pi/2
        if Rotation.from_quat(q).as_matrix()[2,2]>-0.9 and abs(s.get_state().yaw)<np.pi/2: q=quat(yaw)
    for _ in range(2):
        r=s.move_to_pose([*(M['xy']+off),z],quaternion=q,tolerance=0.015)
        if r.position_error<0.03: break
        s.recover_posture(); q=s.get_state().quaternion
    if not held(app): return False
    M['xy']=rim_middle(np.concatenate([M['rim'],cloud(app)]),M['xy'],M['top']); xy=M['xy']+off
    s.move_to_pose([*xy,M['top']+(0.04 if kind=='cheese' else 0.085)],quaternion=q,tolerance=0.007)
    r=s.move_linear(np.array([*xy,M['top']-(0.02 if kind=='cheese' else 0.016)])-s.get_state().position,speed=0.25,tolerance=0.006)
    print('lowered',kind,r.position,r.why)
    if kind=='cheese': s.set_gripper_position(0.068)
    else: s.open_gripper()
    s.wait(0.2); p=s.get_state().position
    s.move_to_pose([p[0],p[1],0.67],tolerance=0.02)
    M['rim']=M['rim'][:0]
    return True


def obstacles(P,obj,others):
    K=P[np.linalg.norm(P[:,:2]-obj.center[:2],axis=1)<0.2]
    K=K[(np.linalg.norm(K[:,:2]-obj.center[:2],axis=1)>obj.size[0]/2+0.012)|(K[:,2]>obj.top+0.02)]
    if len(K): K=K[np.unique(np.round(K/0.004).astype(int),axis=0,return_index=True)[1]]
    return K


def quat(yaw,pitch=0.0):
    return (Rotation.from_euler('z',yaw)*Rotation.from_euler('y',-pitch)*Rotation.from_euler('x',np.pi)).as_quat()


def clearance(K,p,q):
    if not len(K): return 0.1
    L=(K-p)@Rotation.from_quat(q).as_matrix(); best=0.1
    for hx,hy,z in ((0.012,0.062,0.01),(0.032,0.104,-0.031),(0.05,0.06,-0.085)):
        d=np.stack([abs(L[:,0])-hx,abs(L[:,1])-hy,L[:,2]-z],1)
        best=min(best,float((np.linalg.norm(np.maximum(d,0),axis=1)+np.minimum(d.max(1),0)).min()))
    return best


def policy(app: Dimos) -> None:
    s=app.skills
    basket,soup,cheese,others=identify(s.find_objects()); P=cloud(app)
    M=dict(P=P,rim=P,top=basket.top,xy=rim_middle(P,basket.center[:2],basket.top),others=others,todo=[soup,cheese])
    n=dict(soup=0,cheese=0); last=dict(soup=soup,cheese=cheese)
    def go(obj,kind):
        n[kind]+=1; last[kind]=obj
        try: return attempt(app,M,obj,kind,n[kind]-1)
        except Exception as e:
            print('error',repr(e))
            if left(app)<=0: raise
            try:
                if held(app) and s.get_state().holding: s.place(basket); return True
                reset(app)
            except Exception as e: print(repr(e))
            return False
    for kind in ('soup','cheese'):
        obj=last[kind]
        if kind=='cheese':
            o=stray(app,M,kind)
            if o is not None and gap(o.center,obj.center)>0.015: obj=o
        for _ in range(3):
            if obj is None or left(app)<30 or go(obj,kind): break
            o=stray(app,M,kind)
            if o is None and left(app)>60:
                s.move_to_pose([-0.06,0,0.72],yaw=0,tolerance=0.02); o=stray(app,M,kind)
            obj=o or obj
        M['todo']=[cheese]
    # Still running: something is not in. Look again.
    for i in range(4):
        if left(app)<60: break
        s.move_to_pose([-0.06,0.06*(i%2),0.73],yaw=0,tolerance=0.02,opening=0.08)
        seen=s.find_objects(); b=find_container(seen)
        if b is not None and b.size[1]>0.12 and b.size[0]<0.2 and gap(b.center,M['xy'])>0.015: M['xy']=b.center[:2].copy()
        todo=[(o,k) for k in ('soup','cheese') for o in [stray(app,M,k)] if o is not None]
        if todo: go(*todo[0]); continue
        if i==0:   # it may lie on the rim: sweep it in by pressing in the middle
            s.move_to_pose([*M['xy'],0.67],yaw=0,tolerance=0.015)
            high=[o for o in s.find_objects() if o.size[0]<0.11 and o.size[1]>0.03 and o.elevation>0.08 and o.top<0.63 and gap(o.center,M['xy'])<0.11 and o.color[2]>o.color[0]+8]
            if high: go(high[0],'cheese')
            else:
                s.move_to_pose([*M['xy'],M['top']-0.02],yaw=0,tolerance=0.01,opening=0.0); s.wait(0.3); rise(app)
            continue
        cans=[o for o in M['others'] if 0.07<o.size[2]<0.115]
        if not cans: break
        M['others']=[o for o in M['others'] if o is not cans[0]]; n['soup']=0; M['P']=cloud(app)
        go(cans[0],'soup')
