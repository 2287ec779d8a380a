import numpy as np
from dimos_runtime import Grasp



def palm_clearance(points, grasp, up=0.2, palm=(0.064,0.208), behind=0.025):
    """Level distance in metres from the palm of an UPRIGHT `grasp`, coming down from `up` above it, to the nearest of
    `points` (scene_points); 0 is a collision. Use near things that find_objects leaves out (a wine rack's boards), for
    which Grasp.clear is wrongly True. It ignores fingers and wrist, and whatever the cameras do not see."""
    d=points-grasp.position; d=d[(d[:,2]>behind)&(d[:,2]<up)]
    if not len(d): return 1.0
    a=2*np.arctan2(grasp.quaternion[1],grasp.quaternion[0]); c,s=np.cos(a),np.sin(a)
    e=np.abs(d[:,:2]@np.array([[c,-s],[s,c]]))-np.array(palm)/2
    return float(np.linalg.norm(np.maximum(e,0),axis=1).min())


def rim_grasp(center, radius, top, side, depth=0.018, inset=0.007, opening=0.04):
    """An upright Grasp, for `pick(point, grasp=...)`, of the rim of a round bowl (world x, y `center`, outer `radius`, rim
    at world z `top`) on the `side` that you choose (world x, y direction from its middle). Use when the hand must stay
    on one side of the load, or the bowl is merged with a neighbour. Clearance is NOT checked: use check_pose."""
    d=np.asarray(side,float)[:2]; d=d/np.linalg.norm(d)
    yaw=(np.arctan2(-d[0],d[1])+np.pi/2)%np.pi-np.pi/2
    xy=np.asarray(center)[:2]+d*(radius-inset)
    return Grasp(position=np.array([*xy,top-depth]),quaternion=np.array([np.cos(yaw/2),np.sin(yaw/2),0,0]),opening=opening,width=0.008,clear=True,part='rim')
