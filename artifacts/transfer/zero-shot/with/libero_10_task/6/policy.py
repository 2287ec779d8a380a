import numpy as np
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from mugs import rim_circle
from objects import best_match
from objects import find_top
from objects import free_elbow
from objects import pick_retry
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

MUG_H = 0.137


def views(app): return [app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]


def things(objs): return [o for o in objs if o.center[0]>-0.4 and o.size[2]>0.012]


def pudding(objs): return best_match(things(objs),(0.083,0.049,0.04),(58,41,34))


def red_mug(objs):
    c=[o for o in things(objs) if 0.09<o.size[2]<0.2 and o.size[1]>0.05 and o.color[0]-o.color[1]>10]
    return max(c,key=lambda o:o.color[0]-o.color[1],default=None)


def do_pudding(app,pud,goal):
    s=app.skills; z0=pud.top
    for k in range(3):
        yaw=(pud.yaw+np.pi/2)%np.pi-np.pi/2
        if k<2 and pud.size[1]<0.065:
            r=s.pick(pud,grasp=Grasp(position=np.r_[pud.center[:2],pud.top-0.014],quaternion=down(yaw),opening=0.08,width=float(pud.size[1]),clear=True,part='body'))
        else: r=pick_retry(app,pud,tries=1)
        print('pudding',r)
        st=s.get_state()
        if r.holding or (st.holding and st.gripper_opening>0.02):
            z=r.grasp.position[2]-(pud.top-z0 if pud.size[1]<0.065 and pud.top-z0<0.015 else 0)
            s.move_to_pose(np.r_[goal,z+0.055],quaternion=down(),tolerance=0.008)
            print(s.move_to_pose(np.r_[goal,z+0.002],quaternion=down(),tolerance=0.004))
            s.set_gripper_position(min(0.08,s.get_state().gripper_opening+0.014))
        else: s.open_gripper()
        s.move_linear([0,0,0.05],speed=0.4,tolerance=0.02)
        q=s.get_state().position
        s.move_to_pose([q[0]-0.04,q[1],z0+0.17],quaternion=down(),tolerance=0.025)
        c=[o for o in things(s.find_objects()) if 0.065<o.size[0]<0.1 and o.size[1]<0.068 and o.size[2]<0.07 and o.color[0]<100]
        if not c:
            if r.holding: return
        else:
            pud=pudding(c); print('pudding at',pud.center,pud.top)
            e=pud.center[:2]-goal
            if abs(e[0])<0.025 and -0.025<e[1]<0.012 and pud.top<z0+0.012: return
        if left(app)<300: return


def left(app): return 520-app.Robot.tick()


def down(yaw=0.,lean=0.):
    return (Rot.from_rotvec([0,lean,0])*Rot.from_rotvec([0,0,yaw])*Rot.from_quat([1,0,0,0])).as_quat()


def do_mug(app,mug,frames,plate_xy,floor,table,k,shift):
    s=app.skills
    c,g=rim_grip(frames,mug,k)
    r=s.pick(mug,grasp=g); print('mug',r)
    st=s.get_state()
    if not (r.holding or (st.holding and st.gripper_opening>0.003)):
        s.set_gripper_position(0.045); s.move_linear([0,0,0.07],speed=0.4,tolerance=0.02)
        return plate_xy
    hang=MUG_H-0.0185; off=g.position[:2]-c; q=g.quaternion
    if np.linalg.norm(c-plate_xy)>0.1:
        s.move_linear([0.01,0,table+0.115+hang-st.position[2]],speed=0.35,tolerance=0.015)
        try:
            t=find_top(s.find_places(),(0.086,0.085),0.012)
            if t is not None and np.linalg.norm(t.center[:2]-plate_xy)<0.04 and abs(t.center[2]-floor)<0.005: plate_xy=t.center[:2]
        except Exception as e: print(e)
        s.move_linear(np.r_[plate_xy+off,table+0.10+hang]-s.get_state().position,speed=0.35,tolerance=0.02)
    aim=plate_xy+shift
    s.move_to_pose(np.r_[aim+off,floor+hang+0.035],quaternion=q,tolerance=0.006)
    for i in range(3):
        s.wait(0.1); st=s.get_state()
        v=fit_mug(app.Camera.capture('agentview'),st.position[:2]-off,st.position[2]-hang); print('fit',v)
        if v is None: break
        off=st.position[:2]-v[:2]; tilt=np.linalg.norm(v[2:])
        if i==2 or tilt<0.12 or left(app)<70: break
        R=Rot.from_rotvec(np.array([v[3],-v[2],0])/tilt*min(np.arctan(tilt),0.25))
        q=(R*Rot.from_quat(st.quaternion)).as_quat()
        off=R.apply(np.r_[off,hang])[:2]
        s.move_to_pose(np.r_[aim+off,floor+hang+0.035],quaternion=q,tolerance=0.005)
    if s.get_state().gripper_opening>0.0015:
        s.move_to_pose(np.r_[aim+off,floor+hang+0.025],quaternion=q,tolerance=0.004)
        print(s.move_linear(np.r_[aim+off,floor+hang-0.004]-s.get_state().position,speed=0.1,tolerance=0.004))
    s.set_gripper_position(0.035); s.wait(0.2)
    s.move_linear([0,0,0.085],speed=0.25,tolerance=0.015)
    return plate_xy


def rim_grip(frames,mug,k):
    c,r=rim_circle(frames,mug)
    if not 0.036<r<0.05: c=np.array(mug.body if mug.body is not None else mug.center[:2])
    p=cloud(frames); d=p[:,:2]-c; n=np.linalg.norm(d,axis=1)
    m=(n>0.052)&(n<0.085)&(p[:,2]>mug.top-0.03)&(p[:,2]<mug.top)
    side=1.
    if m.sum()>5 and np.median(d[m,1]/n[m])>0.6: side=-1.
    yaw=[0.,0.25,-0.25][k%3]
    lean=float(np.clip((-0.08-c[0])*2.0,0,0.28))
    xy=c+side*0.039*np.array([-np.sin(yaw),np.cos(yaw)])
    return c,Grasp(position=np.r_[xy,mug.top-0.0185],quaternion=down(yaw,lean),opening=0.04,width=0.006,clear=True,part='rim')


def fit_mug(frame,xy,z0):
    """Base x, y at height z0 and slopes of the mug's axis, from its outer wall. None if the fit is poor."""
    p=cloud([frame]); h=p[:,2]-z0
    p=p[(h>0.025)&(h<0.092)&(np.linalg.norm(p[:,:2]-xy,axis=1)<0.085)]
    if len(p)<100: return None
    def res(v):
        a=np.array([v[2],v[3],1.]); a/=np.linalg.norm(a)
        d=p-[v[0],v[1],z0]; t=d@a
        return np.linalg.norm(d-t[:,None]*a,axis=1)-(0.0348+0.054*t)
    m=np.median(p[:,:2],axis=0)-[0.028,0]
    v=least_squares(res,[m[0],m[1],0,0],loss='soft_l1',f_scale=0.002,x_scale=[1,1,15,15],max_nfev=50).x
    v=least_squares(res,v,loss='cauchy',f_scale=0.001,x_scale=[1,1,15,15],max_nfev=50).x
    if np.mean(abs(res(v))<0.003)<0.65 or np.linalg.norm(v[2:])>0.75 or np.linalg.norm(v[:2]-xy)>0.07: return None
    return v


def cloud(frames):
    p=np.vstack([f.points().reshape(-1,3) for f in frames]); return p[np.isfinite(p).all(1)]


def policy(app: Dimos) -> None:
    s=app.skills; frames=views(app); objs=things(s.find_objects())
    plate=best_match(objs,(0.137,0.137,0.032),(167,152,147)); pud=pudding(objs)
    mug=red_mug(objs) or max(objs,key=lambda o:o.top)
    pxy=np.array(plate.center[:2]); floor=plate.top-0.0128; table=floor-0.007
    goal=pxy+[0,0.112]
    if abs(pxy[1])<0.035: goal[1]=min(max(goal[1],0.1),0.132)
    try: do_pudding(app,pud,goal)
    except Exception as e: print('pudding failed',repr(e))
    shifts=[(0,0.003),(0,0.014),(0,-0.012),(0,0)]; n=0
    for k in range(5):
        if left(app)<45: break
        try:
            st=s.get_state()
            if st.position[2]<mug.top+0.04: s.move_linear([0,0,mug.top+0.06-st.position[2]],speed=0.4,tolerance=0.015)
            if k:
                free_elbow(app)
                if st.joint_positions[3]<-2.98 or abs(st.joint_positions[4])>2: s.recover_posture()
            now=red_mug(s.find_objects())
            if now is None and k:
                s.move_to_pose([-0.05,0,table+0.27],quaternion=down(),tolerance=0.025); now=red_mug(s.find_objects())
            if now is not None and abs(now.top-table-MUG_H)<0.025 and (k or np.linalg.norm(now.center-mug.center)>0.015):
                mug=now; frames=views(app)
                if np.linalg.norm(rim_circle(frames,mug)[0]-pxy)<0.015: n=min(n+1,3)
            pxy=do_mug(app,mug,frames,pxy,floor,table,k if n==0 else 0,np.array(shifts[n]))
        except Exception as e: print('mug failed',repr(e))
