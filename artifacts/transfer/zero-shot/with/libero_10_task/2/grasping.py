import numpy as np
from dimos_runtime import Grasp



def handle_grasp(app, obj, beyond=0.025, depth=0.012):
    """A Grasp from above across the root of the long level handle of SceneObject `obj` (a pan), `beyond` metres outside
    its round dish, for `pick(obj, grasp=...)`. Use it since pick's own choice, the rim, lets a pan swing down. No tick,
    but the handle must be in view: call before moving. None if `obj.body` is None or no handle is seen there."""
    if obj.body is None: return None
    u=np.array([np.cos(obj.yaw),np.sin(obj.yaw)])
    if u@(obj.center[:2]-obj.body)<0: u=-u
    v=np.array([-u[1],u[0]])
    P=np.vstack([app.Camera.capture(c).points().reshape(-1,3) for c in app.Robot.spec().cameras])
    P=P[np.isfinite(P).all(1)]
    d=obj.size[1]/2+beyond; rel=P[:,:2]-obj.body
    q=P[(abs(rel@u-d)<0.008)&(abs(rel@v)<0.03)&(P[:,2]>obj.top-obj.size[2]+0.012)&(P[:,2]<obj.top+0.003)]
    if len(q)<5: return None
    lo,hi=np.percentile((q[:,:2]-obj.body)@v,[2,98])
    xy=obj.body+d*u+(lo+hi)/2*v
    yaw=(obj.yaw+np.pi/2)%np.pi-np.pi/2
    if abs(yaw)>1.3:   # either way round will do: take the one nearer the wrist's mid-range
        yaw=yaw%np.pi
    return Grasp(position=np.array([*xy,np.percentile(q[:,2],80)-depth]),quaternion=np.array([np.cos(yaw/2),np.sin(yaw/2),0.,0.]),
                 opening=float(min(0.08,hi-lo+0.035)),width=float(hi-lo),clear=True,part='handle')
