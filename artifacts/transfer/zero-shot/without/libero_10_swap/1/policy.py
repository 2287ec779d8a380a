import numpy as np
import scipy.ndimage as ndi
from dimos_runtime import Dimos
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as R

SAFE = 0.625


def run(app):
    S=app.skills
    def pos(): return np.array(app.Robot.sense()['eef_position'],float)
    def gap(): return float(np.ravel(app.Robot.sense()['gripper_opening'])[0])
    def look(): return cloud([app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])
    def rise():
        p=pos()
        if p[2]<SAFE-.012: S.move_to_pose([p[0],p[1],SAFE+.012],tolerance=.015)
    def view(xy,z=.64):
        rise(); S.move_to_pose([xy[0]-.045,xy[1],z],yaw=0.,tolerance=.015,opening=.08)
        return look()
    st=dict(basket=None,placed=0); fails=[]
    P0=look(); basket=find_basket(P0)
    if basket is None:
        basket=find_basket(view((0,.22),.72))
        if basket is None: basket=np.array([0.,.26])
    st['basket']=basket
    todo=sorted(find_boxes(P0,basket)[:2],key=lambda b:(not b['full'],np.linalg.norm(b['c']-pos()[:2])))
    todo=[b['c'] for b in todo]
    print('basket',basket,'todo',todo)
    scans=[(0.,-.24),(.08,-.05),(-.14,-.12),(-.1,.08),(.1,.1)]
    def attempt():
        basket=st['basket']
        if todo: xy=todo.pop(0)
        else:
            seen=find_boxes(look(),basket)
            if seen and len(fails)<6 and (seen[0]['full'] or not scans): xy=seen[0]['c']
            elif scans:
                seen=find_boxes(view(scans.pop(0),.70),basket)
                if not seen: return True
                xy=seen[0]['c']
            else: return False
        P=view(xy); B=find_boxes(P,basket)
        B=[b for b in B if np.linalg.norm(b['c']-xy)<.07] or B
        if not B:
            fails.append(None); return True
        b=B[0]
        if not b['full']:
            P=np.vstack([P,view(b['c']+[-.015,0],.66)])
            B=[k for k in find_boxes(P,basket) if np.linalg.norm(k['c']-b['c'])<.06]
            if B: b=B[0]
            if b['s'][0]<.05:
                fails.append(None); return True
        if not any(fails):  # nothing was knocked: the first view adds hidden sides
            P=np.vstack([P,P0[P0[:,2]>.462]])
        g=plan(P,b,[f[1] for f in fails if f and np.linalg.norm(f[0]-b['c'])<.05])
        print(app.Robot.tick(),b,g)
        q=g['rot'].as_quat(); ax=g['rot'].apply([0,0,-1.]); G=g['pos']
        up=lambda z: G+ax*(z-G[2])/ax[2]
        S.move_to_pose(up(.612),quaternion=q,tolerance=.005,opening=g['op'])
        S.move_linear(up(G[2]+.03)-pos(),speed=.25,tolerance=.008)
        if np.linalg.norm((pos()-up(pos()[2]))[:2])>.006: S.move_to_pose(up(G[2]+.025),quaternion=q,tolerance=.004)
        r=S.move_to_pose(G,quaternion=q,tolerance=.003)
        if pos()[2]>b['top']+.001:
            for _ in range(8):
                e=G-pos(); app.Robot.step(np.r_[np.clip(e/.05*2,-.6,.6),0,0,0,0])
                if pos()[2]<G[2]+.003: break
        S.close_gripper(); w=gap()
        print(app.Robot.tick(),'closed',w,pos()-G)
        ok=w>.012
        if not ok: S.set_gripper_position(.064)
        S.move_linear(up(SAFE+.008)-pos(),speed=.3,tolerance=.012)
        rise()
        if not ok or gap()<.012:
            fails.append((b['c'],g['key'])); todo.insert(0,b['c']); return True
        # the held box's middle, relative to the fingers
        u=np.array([np.cos(g['yaw']),np.sin(g['yaw'])]); off=u*((b['c']-G[:2])@u)
        nb=find_basket(look())
        if nb is not None and .008<np.linalg.norm(nb-basket)<.05: basket=st['basket']=nb
        aim=basket+[0,.014 if st['placed']==0 else -.014]-off
        S.move_to_pose([aim[0],aim[1],SAFE+.008],quaternion=q,tolerance=.012)
        if gap()<.012:
            fails.append((b['c'],g['key'])); return True
        S.move_to_pose([aim[0],aim[1],.562+.025*abs(g['key'][0])],quaternion=q,tolerance=.006)
        S.set_gripper_position(min(.08,gap()+.026))
        S.wait(.2)
        st['placed']+=1
        print(app.Robot.tick(),'released',pos())
        rise()
        if st['placed']>=2: S.wait(.5)
        return True
    for _ in range(14):
        if app.Robot.tick()>505: break
        try:
            if not attempt(): break
        except Exception as e:
            print('error',repr(e)); fails.append(None)


def find_basket(P):
    best=None
    for c in clusters(P[P[:,2]>.56],.008):
        lo,hi=np.percentile(c[:,:2],[.5,99.5],axis=0); s=hi-lo; m=(lo+hi)/2
        if s[0]<.12 or s[0]>.24 or s[1]>.24: continue
        sc=min(s[0],.16)+min(s[1],.16)-(.2 if (np.linalg.norm(c[:,:2]-m,axis=1)<.03).sum()>20 else 0)+.2*m[1]
        if s[1]<.166: m[1]=lo[1]+.083 if m[1]>0 else hi[1]-.083
        if best is None or sc>best[0]: best=(sc,m)
    return None if best is None else best[1]


def find_boxes(P,basket,tops=(.4545,.478)):
    out=[]
    P=P[np.abs(P[:,:2]-basket).max(1)>.08]
    for t in tops:
        F=P[abs(P[:,2]-t)<(.0022 if t<.46 else .004)]; U=P[(P[:,2]>t+.006)&(P[:,2]<t+.05)]
        if len(F) and len(U): F=F[cKDTree(U[:,:2]).query(F[:,:2],distance_upper_bound=.005)[0]>.005]
        for c in clusters(F):
            if len(c)<12: continue
            m,s,a=rect(c)
            if s[1]<.011 or s[0]<(.025 if t<.46 else .06) or s[0]>.1 or s[1]>(.06 if t<.46 else .027): continue
            if t<.46 and np.std(c[:,2])>.001: continue
            full=bool(s[0]>.066 and (s[1]>.033 or t>.46))
            out.append(dict(c=m,s=s,yaw=a,top=float(np.median(c[:,2])),full=full,n=len(c)))
    return sorted(out,key=lambda b:(not b['full'],-b['s'].prod()))


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    return P[(P[:,0]>-.36)&(P[:,0]<.35)&(abs(P[:,1])<.5)&(P[:,2]>.431)&(P[:,2]<.597)]


def plan(P,b,avoid=()):
    u=np.array([np.cos(b['yaw']),np.sin(b['yaw'])]); v=np.array([-u[1],u[0]])
    d=P[:,:2]-b['c']
    own=(abs(d@u)<b['s'][0]/2+.008)&(abs(d@v)<b['s'][1]/2+.008)&(P[:,2]<b['top']+.004)
    O=P[~own&(np.linalg.norm(d,axis=1)<.2)]
    if len(O):
        O=O[np.argsort(-O[:,2])]
        O=O[np.unique(np.round(O[:,:2]/.004).astype(int),axis=0,return_index=True)[1]]
        O=np.vstack([O-[0,0,k] for k in np.arange(0,.15,.012)]); O=O[O[:,2]>.436]
    z=max(.446,b['top']-.016); best=None
    C=[(abs(t)*.012+abs(o)*.22+abs(dy)*.022+(.001 if op<.07 else 0)+abs(sd)*.35+.004*sum(a==(t,o,dy) for a in avoid),t,o,dy,op,sd)
       for t in (0,.12,-.12,.25,-.25,.4,-.4,.55,-.55) for o in (0,.01,-.01,.02,-.02) for dy in (0,.12,-.12,.25,-.25,.38,-.38) for op,sd in ((.08,0),(.064,0),(.08,.009),(.08,-.009))
       if not (abs(dy)>.3 and (op<.07 or abs(o)>.015)) and not (sd and abs(o*dy)>.003)]
    for pen,t,o,dy,op,sd in sorted(C):
        if best is not None and .016-pen<=best['score']: break
        pos=np.r_[b['c']+o*u+sd*v,z+.004*abs(t)]; rot=hand_rot(b['yaw']+dy,t)
        cl=clearance(O,pos,rot,op); sc=min(cl,.016)-pen+min(cl-.004,0)
        if best is None or sc>best['score']: best=dict(score=sc,cl=cl,pos=pos,rot=rot,op=op,key=(t,o,dy),yaw=b['yaw']+dy)
    return best


def clusters(P,res=.005):
    if len(P)==0: return []
    ij=((P[:,:2]-P[:,:2].min(0))/res).astype(int)+2
    G=np.zeros(ij.max(0)+3,bool); G[ij[:,0],ij[:,1]]=1
    L,n=ndi.label(ndi.binary_dilation(G,np.ones((2,2))),np.ones((3,3))); l=L[ij[:,0],ij[:,1]]
    return [P[l==k] for k in range(1,n+1)]


def rect(c):
    best=None
    for a in np.radians(np.arange(-45,45,1.)):
        M=np.array([[np.cos(a),np.sin(a)],[-np.sin(a),np.cos(a)]]); q=c[:,:2]@M.T
        lo,hi=q.min(0),q.max(0); s=hi-lo
        if best is None or s.prod()<best[0]: best=(s.prod(),a,M.T@((lo+hi)/2),s)
    _,a,m,s=best
    if s[1]>s[0]: s=s[::-1]; a=a+np.pi/2 if a<0.15 else a-np.pi/2
    return m,s,a


def hand_rot(yaw,tilt=0.):
    return R.from_euler('z',yaw)*R.from_euler('y',tilt)*R.from_quat([1,0,0,0])


def clearance(O,pos,rot,op):
    if len(O)==0: return 1.
    Q=(O-pos)@rot.as_matrix(); x,y,h=abs(Q[:,0]),abs(Q[:,1]),-Q[:,2]; best=1.
    for bx,by,bh in ((.011,op/2+.014,-.01),(.013,op/2+.026,.012),(.024,.103,.03),(.032,.104,.06),(.046,.1,.095),(.06,.06,.17)):
        a,b,c=x-bx,y-by,bh-h
        d=np.sqrt(np.maximum(a,0)**2+np.maximum(b,0)**2+np.maximum(c,0)**2)+np.minimum(np.maximum(np.maximum(a,b),c),0)
        best=min(best,d.min())
    return best


def policy(app: Dimos) -> None:
    run(app)
