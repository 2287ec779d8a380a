import dataclasses
import numpy as np
import scipy.ndimage as ndimage
from containers import find_container
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from dimos_runtime import SceneObject
from objects import pick_retry
from scipy.spatial.transform import Rotation

CAN = SceneObject(center=np.array([-0.0859, 0.0268, 0.4711]), size=np.array([0.0681, 0.0681, 0.0923]), yaw=0.0, top=0.5172, elevation=0.0, round=True, hollow=0.0087, color=(52, 44, 35), appearance=[
    0.068, 0.068, 0.092, 0.162, 0.157, 0.028, 0.03, 0.078, 0.029, 0.0, 0.023, 0.01, 0.0, 0.0,
    0.001, 0.159, 0.316, 0.006, 0.0,
], body=None, cut_off=False, confidence=1.0)
CHEESE = SceneObject(center=np.array([0.1118, -0.2053, 0.4402]), size=np.array([0.0832, 0.0423, 0.0306]), yaw=0.0, top=0.4555, elevation=0.0, round=False, hollow=0.0005, color=(64, 70, 86), appearance=[
    0.083, 0.042, 0.031, 0.003, 0.005, 0.0, 0.0, 0.0, 0.0, 0.0, 0.163, 0.204, 0.0, 0.0, 0.0,
    0.097, 0.445, 0.082, 0.0,
], body=None, cut_off=False, confidence=1.0)


def find_can(os_,basket):
    c=[o for o in os_ if np.abs(np.sort(o.size)-np.sort(CAN.size)).max()<0.025 and not inside(o,basket)]
    return max(c,key=lambda o:o.color[0]-o.color[2],default=None)


def find_cheese(os_,frames,basket):
    c=[o for o in os_ if cheese_like(o) and not inside(o,basket)]
    o=min(c,key=lambda o:np.abs(o.size-CHEESE.size).sum(),default=None)
    if o is not None and np.abs(o.size-CHEESE.size).max()<0.008: return o
    b=blue_box(frames,basket)
    return b if b is not None else o


def d2(a,b): return float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))


def plan_cheese(ch,others):
    """(Grasp, clearance, nearest obstacle)"""
    y0=(ch.yaw+np.pi/2)%np.pi-np.pi/2; ax=np.array([np.cos(y0),np.sin(y0)]); z=max(ch.top-0.022,ch.center[2]-0.003)
    others=[o for o in others if d2(o.center,ch.center)<0.3]; best=None
    for sh in (0,0.008,-0.008,0.016,-0.016,0.021):
        for dy in (0,-.1,.1,-.2,.2,-.3,.3):
            xy=ch.center[:2]+sh*ax
            gaps=[hand_gap(xy,y0+dy,max(z,0.445),o) for o in others]
            g=min(gaps,default=1.0)
            sc=min(g,0.022)-0.2*abs(sh)-0.015*abs(dy)
            if best is None or sc>best[0]: best=(sc,xy,y0+dy,g)
    _,xy,yaw,g=best
    # blame whatever is nearest to the straight grasp, shifted a little outwards
    blk=min(others,key=lambda o:hand_gap(ch.center[:2]+0.012*ax,y0,max(z,0.445),o),default=None)
    q=(Rotation.from_euler('z',yaw)*Rotation.from_quat([1,0,0,0])).as_quat()
    return Grasp(position=np.r_[xy,z],quaternion=q,opening=0.08,width=0.042,clear=True),g,blk


def free_spot(o,others,ch,basket,prefer):
    best=None
    for x in np.arange(-0.14,0.18,0.02):
        for y in np.arange(-0.34,0.08,0.02):
            p=np.array([x,y])
            if d2(p,ch.center)<0.19 or d2(p,[-0.51,0])>0.68: continue
            gap=min([np.linalg.norm(outline(k)-p,axis=1).min()-0.04 for k in others]+[0.025])
            hg=min([hand_gap(p,0,o.top-0.026,k) for k in others if k.top>o.top-0.03]+[0.025])
            sc=gap+0.5*hg-0.05*d2(p,prefer)
            if best is None or sc>best[0]: best=(sc,p)
    return best[1]


def cheese_like(o): return np.abs(np.sort(o.size)-np.sort(CHEESE.size)).max()<0.022 and o.color[2]>o.color[0]+3


def inside(o,b,m=0.0): return bool(np.abs(o.center[:2]-b.center[:2]).max()<0.08+m)


def blue_box(frames,basket):
    best=None
    for f in frames:
        P=np.nan_to_num(f.points()); c=f.rgb.astype(int)
        m=(np.abs(P[...,2]-CHEESE.top)<0.004)&(c[...,2]>c[...,0]+6)&(c[...,2]>55)&(np.abs(P[...,:2]-basket.center[:2]).max(-1)>0.09)&(np.abs(P[...,:2]).max(-1)<0.45)
        L,n=ndimage.label(m)
        for i in range(1,n+1):
            q=P[L==i][:,:2]
            if len(q)<40: continue
            fits=[]
            for a in np.arange(-np.pi/2,np.pi/2,np.pi/60):
                R=np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]]); u=q@R; e=np.ptp(u,axis=0)
                if e[0]>=e[1]: fits.append((e[0]*e[1],a,e,R@((u.max(0)+u.min(0))/2)))
            ar,a,e,mid=min(fits,key=lambda t:t[0])
            if 0.045<e[0]<0.1 and 0.02<e[1]<0.055 and (best is None or ar>best[0]): best=(ar,a,mid)
    if best is None: return None
    return dataclasses.replace(CHEESE,center=np.r_[best[2],CHEESE.center[2]],yaw=float(best[1]))


def hand_gap(xy,yaw,z,o):
    c,s=np.cos(yaw),np.sin(yaw)
    u=(outline(o)-xy)@np.array([[c,-s],[s,c]])
    box=lambda hx,hy: np.linalg.norm(np.maximum(np.abs(u)-[hx,hy],0),axis=1).min()
    g=box(0.012,0.062)
    if o.top>z+0.022: g=min(g,box(0.032,0.104))
    if o.top>z+0.085: g=min(g,np.linalg.norm(u,axis=1).min()-0.05,np.linalg.norm(u-[0.042,-0.042],axis=1).min()-0.035)
    return float(g)


def outline(o):
    t=np.linspace(-.5,.5,21); h=np.full(21,.5)
    u=np.concatenate([np.c_[t,h],np.c_[t,-h],np.c_[h,t],np.c_[-h,t],[[0,0]]])*o.size[:2]
    c,s=np.cos(o.yaw),np.sin(o.yaw)
    return u@np.array([[c,s],[-s,c]])+o.center[:2]


def policy(app: Dimos) -> None:
    s=app.skills
    left=lambda: 520-app.Robot.tick()
    def look():
        fr=[app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]
        return s.find_objects(),fr
    def rise(z=0.66):
        p=s.get_state().position
        if p[2]<z-0.025: s.move_to_pose([p[0],p[1],z],tolerance=0.02)
    def let_go():
        s.open_gripper(); rise()
        j=s.get_state().joint_positions
        if j[3]<-2.95 or j[3]>-0.45 or abs(j[4])>2: s.recover_posture()
    os0,fr0=look()
    S=dict(basket=find_container(os0),moved=0,miss=0)
    can0=find_can(os0,S['basket'])
    if can0 is None or can0.color[0]-can0.color[2]<5:
        can0=min(os0,key=lambda o:np.sum(((o.size-CAN.size)/0.03)**2)+np.sum(((np.array(o.color)-CAN.color)/8.)**2))
    ch0=find_cheese(os0,fr0,S['basket'])
    soups=[o for o in os0 if o is not can0 and np.abs(o.size-CAN.size).max()<0.025]
    def survey():
        os_,fr=look()
        b=[o for o in os_ if o.hollow>0.04 and np.abs(o.size-S['basket'].size).max()<0.02]
        if b and d2(b[0].center,S['basket'].center)>0.015: S['basket']=b[0]
        return os_,fr
    def stray_can(os_):
        return find_can([o for o in os_ if all(d2(o.center,k.center)>0.035 for k in soups) and o.color[0]>o.color[2]-2],S['basket'])
    def deliver():
        b=S['basket']; r=s.place(b); print('place',r,app.Robot.tick())
        st=s.get_state()
        if st.holding:   # place did not let go: finish by hand
            rise(0.69); s.move_to_pose([*b.center[:2],0.69],yaw=0.0,tolerance=0.012)
            s.move_to_pose([*b.center[:2],b.top-0.012],yaw=0.0,tolerance=0.008); s.open_gripper()
        rise(0.64)
    def do_can(o):
        r=pick_retry(app,o,tries=1); print('can',r,app.Robot.tick())
        if r.holding or s.get_state().holding: deliver(); return True
        let_go(); return False
    def do_cheese(ch,os_):
        for _ in range(3):
            others=[o for o in os_ if d2(o.center,ch.center)>0.03 and o.size[2]>0.012]
            g,gap,blk=plan_cheese(ch,others); print('cheese gap',gap,g)
            need=0.012 if S['miss']==0 else 0.022
            if gap>=need or S['moved']>=3 or left()<205 or blk is None or blk.size[1]>0.12 or blk.size[2]<0.06: break
            S['moved']+=1
            spot=free_spot(blk,[o for o in others if o is not blk]+[ch],ch,S['basket'],can0.center[:2]+[0.02,-0.02])
            r=pick_retry(app,blk,tries=1); print('blocker',r,spot)
            if r.holding or s.get_state().holding:
                print(s.place(spot))
                if s.get_state().holding: s.open_gripper()
                rise(0.63)
            else: let_go()
            os_,fr=survey(); c=find_cheese(os_,fr,S['basket'])
            if c is not None: ch=c
        if gap<0.004 or S['miss']>=2 or ch.size[2]>0.045:
            gs=[k for k in s.propose_grasps(ch) if k.clear]
            if gs: g=gs[0]
        # come over it upright and high, so that the descent is straight
        rise(0.63)
        if g.clear and abs(g.quaternion[2])+abs(g.quaternion[3])<0.02 and gap<0.03:
            s.move_to_pose([*g.position[:2],0.63],quaternion=g.quaternion,tolerance=0.008,opening=0.08)
        r=s.pick(ch,grasp=g); print('cheese',r,app.Robot.tick())
        st=s.get_state()
        if r.holding or (st.holding and st.gripper_opening>0.03 and r.position_error<0.02):
            if gap<0.03: s.move_linear([0,0,max(0.0,0.60-st.position[2])],speed=0.4,tolerance=0.02)
            if s.get_state().gripper_opening>0.008: deliver(); return True
        S['miss']+=1; let_go(); return False
    can_done=False; ch_done=False; can_tries=0; idle=0
    for it in range(12):
        if left()<25: break
        try:
            os_,fr=(os0,fr0) if it==0 else survey()
            can=can0 if it==0 else stray_can(os_)
            if can is None and not can_done and can_tries<2: can=can0
            ch=find_cheese(os_,fr,S['basket'])
            if ch is None and not ch_done and S['miss']==0: ch=ch0
            if can is not None and (can_tries<2 or ch is None):
                can_tries+=1; can_done=do_can(can) or can_done
            elif ch is not None:
                ch_done=do_cheese(ch,os_) or ch_done
            else:
                idle+=1; b=S['basket']
                if idle==1:
                    s.wait(0.5); rise(); s.move_to_pose([-0.04,-0.03,0.74],yaw=0.0,tolerance=0.02)
                elif idle==2:
                    s.move_to_pose([b.center[0]-0.05,b.center[1],0.72],yaw=0.0,tolerance=0.015)
                    c=[o for o in s.find_objects() if cheese_like(o) and inside(o,b,0.03)]
                    if c:
                        if s.pick(c[0]).holding: deliver()
                        else: let_go()
                elif idle<5:   # jog the basket, so that whatever is caught on its rim settles
                    sg=1 if idle==3 else -1
                    s.push([b.center[0],b.center[1],b.top-0.02],[0,-0.10*sg,0]); rise()
                else: break
        except Exception as e:
            print('error',repr(e))
            try:
                if s.get_state().holding: deliver()
                else: let_go()
            except Exception as e2: print(repr(e2))
