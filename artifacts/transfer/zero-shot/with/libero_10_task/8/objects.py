import numpy as np
import dataclasses
from scipy.spatial.transform import Rotation



def arm_base(app):
    """World x, y of the Panda's base (which must face +x), from the joint angles, to about 1 cm. No tick."""
    st=app.skills.get_state(); T=np.eye(4); h=np.pi/2
    for q,(a,d,al) in zip(st.joint_positions,[(0,.333,0),(0,0,-h),(0,.316,h),(.0825,0,h),(-.0825,.384,-h),(0,0,h),(.088,.204,h)]):
        c,s,ca,sa=np.cos(q),np.sin(q),np.cos(al),np.sin(al)
        T=T@np.array([[c,-s,0,a],[s*ca,c*ca,-sa,-d*sa],[s*sa,c*sa,ca,d*ca],[0,0,0,1]])
    return st.position[:2]-T[:2,3]


def far_grasp(app, obj, reach=0.74, tilt=0.28):
    """A Grasp of `obj` for `pick(obj, grasp=...)` with the fingertips leaning `tilt` radians away from the base, for when
    the best grasp is over `reach` metres from it: there an upright hand makes the elbow lock straight, and the load
    cannot be carried back. Returns None (let pick choose) if it is nearer, already tilted, or no clear grasp can lean."""
    base=arm_base(app); gs=app.skills.propose_grasps(obj)
    if not gs or np.linalg.norm(gs[0].position[:2]-base)<reach: return None
    for g in gs:
        R=Rotation.from_quat(g.quaternion); M=R.as_matrix()
        if M[2,2]>-np.cos(0.8*tilt): return None
        out=g.position[:2]-base; out=out/np.linalg.norm(out)
        along=float(M[:2,0]@out)
        if g.clear and abs(along)>0.75:   # lean about the closing axis, so that the pads stay flat on it
            q=(R*Rotation.from_rotvec([0,np.sign(along)*tilt,0])).as_quat()
            return dataclasses.replace(g,quaternion=q,position=g.position+[0,0,0.003 if g.part=='rim' else 0])
    return None


def free_elbow(app, limit=-0.45):
    """If the elbow is locked nearly straight (joint_positions[3] over `limit`; moves towards the base then stall),
    rise and recover_posture, about 50 ticks. Returns whether it had to."""
    s=app.skills
    if s.get_state().joint_positions[3]<limit: return False
    s.move_linear([0,0,0.08],speed=0.4,tolerance=0.02); s.recover_posture()
    return True


def near_grasp(app, obj, reach=0.35, tilt=0.4):
    """A Grasp of `obj` for `pick(obj, grasp=...)` with the fingertips leaning `tilt` radians TOWARDS the base, for when the
    best grasp is under `reach` metres from it: there the elbow folds to its limit, and plain pick misses and winds up the
    wrist. Returns None (let pick choose) if it is further, or no clear upright grasp closes across the line to the base.
    The leaning hand's clearance is not checked. No tick."""
    base=arm_base(app); gs=app.skills.propose_grasps(obj)
    if not gs or np.linalg.norm(gs[0].position[:2]-base)>reach: return None
    for g in gs:
        R=Rotation.from_quat(g.quaternion); M=R.as_matrix()
        out=g.position[:2]-base; along=float(M[:2,0]@out/np.linalg.norm(out))
        if g.clear and M[2,2]<-0.98 and abs(along)>0.75:   # lean about the closing axis, so that the pads stay flat on it
            q=(R*Rotation.from_rotvec([0,-np.sign(along)*tilt,0])).as_quat()
            p=g.position.copy(); p[2]=max(p[2],obj.top-0.02) if obj.size[2]>0.06 else p[2]   # the leaning palm must clear its top
            return dataclasses.replace(g,quaternion=q,position=p)
    return None


def pick_retry(app, obj, tries=3):
    """`pick` a SceneObject, with a leaning hand if it is far from the base (far_grasp) or close to it (near_grasp), freeing
    a locked elbow before and after; after a miss, open, rise, and pick the object of like height now nearest to where it was.
    Returns the last PickResult: check `.holding`. Each try costs 40-80 ticks."""
    s=app.skills
    for i in range(tries):
        free_elbow(app)
        near_base=np.linalg.norm(obj.center[:2]-arm_base(app))<0.45
        r=s.pick(obj,grasp=near_grasp(app,obj) if near_base else far_grasp(app,obj))
        if r.holding and free_elbow(app):
            s.move_to_pose(s.get_state().position,quaternion=r.grasp.quaternion,tolerance=0.01)
        if r.holding or i==tries-1: break
        s.open_gripper(); s.move_linear([0,0,0.15],speed=0.5,tolerance=0.02)
        if s.get_state().joint_positions[3]<-2.95 or abs(s.get_state().joint_positions[4])>2: s.recover_posture()   # folded or wound up
        near=[o for o in s.find_objects() if np.linalg.norm(o.center-obj.center)<0.07 and abs(o.size[2]-obj.size[2])<0.03]
        if near: obj=min(near,key=lambda o:np.linalg.norm(o.center-obj.center))
    return r


def find_top(places, size, tol=0.025):
    """The 'top' Place (from find_places) whose (length, width) best fits `size`: a stove's burner, say. Use it rather than
    the SceneObject's centre, which shifts when a neighbour merges with it. None if none is within `tol` metres."""
    err=lambda p: float(np.abs(p.size[:2]-np.asarray(size)[:2]).max())
    return min((p for p in places if p.kind=='top' and err(p)<tol),key=err,default=None)
