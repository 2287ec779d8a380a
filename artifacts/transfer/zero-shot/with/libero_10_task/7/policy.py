import numpy as np
from containers import find_container
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from objects import arm_base
from objects import best_match
from objects import far_grasp
from objects import near_grasp
from scipy.spatial.transform import Rotation as Ro

CHE = ((0.083, 0.042, 0.031), (62, 68, 83))
KET = ((0.057, 0.04, 0.159), (70, 47, 35))


def basket_xy(app,b):
    xy=b.center[:2].copy()
    P=app.Camera.capture('agentview').points().reshape(-1,3)
    P=P[np.isfinite(P).all(1)]
    P=P[(np.abs(P[:,:2]-xy).max(1)<0.11)&(P[:,2]>b.top-0.025)&(P[:,2]<b.top+0.005)]
    if len(P)>100 and b.cut_off and xy[1]>0.1:
        y=np.percentile(P[:,1],1)+0.081
        if abs(y-xy[1])<0.04: xy[1]=y
    return xy


def outside(objs,kind,bxy):
    out=[]
    for o in objs:
        if np.abs(o.center[:2]-bxy).max()<0.09 or o.elevation>0.11: continue
        a,b,c=np.sort(o.size); r,g,bl=[int(v) for v in o.color]
        if kind=='cheese' and 0.012<a<0.05 and b<0.062 and 0.055<c<0.11 and bl>r+6: out.append(o)
        if kind=='ketchup' and 0.125<c<0.19 and 0.03<b<0.085 and r>bl+12: out.append(o)
    return best_match(out,*(CHE if kind=='cheese' else KET))


def choose(app,o,kind,attempt):
    s=app.skills; base=arm_base(app); d=np.linalg.norm(o.center[:2]-base)
    standing=kind=='ketchup' and o.size[2]>0.12
    if d>0.72: return far_grasp(app,o)
    if standing or d<0.31:
        g=near_grasp(app,o,reach=0.35 if attempt%2==0 else 0.42)
        if g is not None: return g
    gs=s.propose_grasps(o)
    if standing and d<0.345:
        p=(gs[0].position if gs else o.center).copy(); p[2]=o.top-0.02
        q=(Ro.from_rotvec([0,0.4,0])*Ro.from_quat([1,0,0,0])).as_quat()
        return Grasp(position=p,quaternion=q,opening=0.08,width=0.036,clear=True)
    if attempt%2: return None
    for g in gs:
        if g.clear and Ro.from_quat(g.quaternion).as_matrix()[2,2]<-0.98: return g
    return None


def left(app): return app.Robot.spec().horizon-app.Robot.tick()


def held(app): return app.skills.get_state().gripper_opening>0.012


def go_home(app,home):
    s=app.skills; st=s.get_state()
    if st.position[2]<0.66: s.move_linear([0,0,0.68-st.position[2]],speed=0.4,tolerance=0.015)
    j=s.get_state().joint_positions
    if j[3]<-2.97 or j[3]>-0.45 or abs(j[4])>1.8: s.recover_posture()
    else: s.move_to_pose(home,yaw=0.0,tolerance=0.015,opening=0.08)


def deliver(app,o,kind,g,bxy,rim,table):
    s=app.skills
    r=s.pick(o,grasp=g); print(kind,'pick',r.holding,r.opening,r.why,app.Robot.tick())
    if not (r.holding or (s.get_state().holding and held(app))):
        s.open_gripper(); return False
    standing=kind=='ketchup' and o.size[2]>0.12
    if kind=='ketchup' and not standing:
        s.place(bxy); return True
    st=s.get_state(); q=st.quaternion
    hang=max(r.grasp.position[2]-table,0.02)
    off=np.zeros(2) if standing else np.clip(o.center[:2]-r.grasp.position[:2],-0.025,0.025)
    z=rim+hang+0.04
    s.move_linear([0,0,max(z-st.position[2],0.01)],speed=0.35,tolerance=0.012)
    if not held(app): s.open_gripper(); return False
    aim=np.r_[bxy-off,z]
    s.move_linear(aim-s.get_state().position,speed=0.3,tolerance=0.012)
    m=s.move_to_pose(aim,quaternion=q,tolerance=0.005)
    if not held(app): s.open_gripper(); return False
    if m.position_error>0.025:
        s.place(bxy); return True
    low=table+hang+0.025 if standing else rim-0.018
    aim[2]=low
    m=s.move_linear(aim-s.get_state().position,speed=0.2,tolerance=0.006)
    print(kind,'lowered',m.position,m.why,app.Robot.tick())
    if standing and m.position[2]>low+0.045 and held(app):   # it stands on something: try beside that
        for d in ([0,-0.025],[0.03,0],[-0.03,0]):
            if left(app)<60: break
            s.move_linear([0,0,0.025],tolerance=0.008)
            s.move_to_pose(np.r_[bxy+d,s.get_state().position[2]],quaternion=q,tolerance=0.006)
            m=s.move_linear([0,0,low-s.get_state().position[2]],tolerance=0.008)
            if m.position[2]<low+0.045: break
    w=s.get_state().gripper_opening
    s.set_gripper_position(min(0.08,w+0.024)); s.wait(0.25)
    if s.get_state().holding: s.open_gripper()
    s.move_linear([0,0,max(0.68-s.get_state().position[2],0.06)],speed=0.35,tolerance=0.015)
    return True


def policy(app: Dimos) -> None:
    s=app.skills
    objs=s.find_objects(); b=find_container(objs); bxy=basket_xy(app,b); rim=b.top
    rest=[o for o in objs if o is not b]
    first={'cheese':outside(rest,'cheese',bxy) or best_match(rest,*CHE),
           'ketchup':outside(rest,'ketchup',bxy) or best_match(rest,*KET)}
    table=float(np.median([o.top-o.size[2] for o in objs]))
    home=np.array([-0.06,0.0,0.69])
    grasps={}
    for k,o in first.items():
        try: grasps[k]=choose(app,o,k,0)
        except Exception as e: print(e); grasps[k]=None
    n={'cheese':0,'ketchup':0}; done={'cheese':False,'ketchup':False}
    for it in range(8):
        if left(app)<30: break
        try:
            now=objs if it==0 else s.find_objects()
            job=None
            for k in sorted(n,key=lambda k:n[k]//2):
                o=first[k] if it==0 else outside(now,k,bxy)
                if o is None and not done[k] and n[k]<2: o=first[k]
                if o is not None: job=(k,o); break
            if job is None:
                # both seem to be in, yet the episode goes on: wait, then re-seat what sticks out
                s.wait(0.5)
                s.move_to_pose(np.r_[bxy-[0.04,0],0.73],yaw=0.0,tolerance=0.015,opening=0.08)
                P=s.point_cloud('robot0_eye_in_hand')
                P=P[(np.abs(P[:,:2]-bxy).max(1)<0.11)&(P[:,2]>rim+0.012)&(P[:,2]<0.69)]
                if len(P)>20:
                    T=P[P[:,2]>P[:,2].max()-0.015,:3].mean(0)
                    s.move_to_pose(T-[0,0,0.015],yaw=0.0,tolerance=0.006); s.close_gripper()
                    if held(app):
                        s.move_linear([0,0,0.03],tolerance=0.008)
                        s.move_to_pose(np.r_[bxy+[0.02*(-1)**it,0],s.get_state().position[2]],tolerance=0.006)
                        s.move_linear([0,0,rim-s.get_state().position[2]],tolerance=0.008)
                    s.open_gripper()
                go_home(app,home); continue
            k,o=job
            if n[k]==0 and np.linalg.norm(o.center-first[k].center)<0.015: o,g=first[k],grasps[k]
            else: g=choose(app,o,k,n[k])
            n[k]+=1
            done[k]=deliver(app,o,k,g,bxy,rim,table)
            go_home(app,home)
        except Exception as e:
            print('error',repr(e))
            try: s.open_gripper(); go_home(app,home)
            except Exception: pass
