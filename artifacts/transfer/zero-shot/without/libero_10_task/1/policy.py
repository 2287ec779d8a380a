import numpy as np
from dimos_runtime import Dimos
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')
SOUP_APP = [
    0.069, 0.069, 0.092, 0.011, 0.029, 0.017, 0.003, 0.0, 0.0, 0.003, 0.217, 0.14, 0.0, 0.0, 0.0,
    0.253, 0.326, 0.0, 0.0,
]
BUTTER_APP = [
    0.076, 0.04, 0.03, 0.258, 0.468, 0.005, 0.0, 0.0, 0.0, 0.0, 0.049, 0.008, 0.002, 0.001,
    0.003, 0.039, 0.132, 0.036, 0.0,
]


def look(app): return {c:app.Camera.capture(c) for c in CAMS}


def find_basket(things):
    c=[o for o in things if o.size[0]>.12 and o.size[1]>.09 and .53<o.top<.62]
    if not c: return None
    o=max(c,key=lambda o:o.hollow+o.size[1])
    return {'c':np.array(o.center[:2]),'top':float(o.top)}


def identify(sk,frames,kind,avoid=()):
    P,C=cloud(frames); out=[]
    for o in sk.find_like(SOUP_APP if kind=='soup' else BUTTER_APP,frames):
        if o.hollow>.04 or o.size[0]>.125 or o.size[0]<.025: continue
        if any(dxy(o.center,a)<.03 for a in avoid): continue
        if kind=='soup':
            if not .49<o.top<.535: continue
            b,r,g=hues(P,C,o,o.top-.015); s=o.confidence+2*(b-r-g)
        else:
            if o.top>.485: continue
            b,r,g=hues(P,C,o,1.); s=o.confidence+2*(r-b)+(o.color[0]-o.color[2])/60
        out.append((s,o))
    out.sort(key=lambda t:-t[0])
    print(kind,[(round(s,2),o.center.round(3)) for s,o in out])
    return out


def left(app): return 520-app.Robot.tick()


def rise(app,z):
    p=app.skills.get_state().position
    if p[2]<z-.02: app.skills.move_to_pose([p[0],p[1],z],tolerance=.015)


def dxy(a,b): return float(np.linalg.norm(np.asarray(a)[:2]-np.asarray(b)[:2]))


def rim_centre(frames,c,top):
    P,_=cloud(frames)
    P=P[(abs(P[:,2]-(top-.009))<.011)&(abs(P[:,0]-c[0])<.115)&(abs(P[:,1]-c[1])<.115)]
    c=np.array(c[:2],float)
    if len(P)>100:
        for k in (0,1):
            a,b=np.percentile(P[:,k],[.3,99.7])
            if .148<b-a<.19: c[k]=(a+b)/2
    return c


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def grab(app,t,kind,first,things,tried):
    sk=app.skills
    P=obstacles(first,things,t); p,R,y=plan(P,t,kind,tried)
    def above(z):
        a=R.as_matrix()[:,2]; return p+a*(z-p[2])/a[2]
    rise(app,.635)
    sk.move_to_pose(above(.625),quaternion=R.as_quat(),tolerance=.01,opening=.08)
    try:    # a second look, from near
        fr=look(app)
        for o in sk.find_objects(fr):
            whole=abs(o.size[0]-(.069 if kind=='soup' else .076))<.005 and abs(o.size[1]-(.069 if kind=='soup' else .04))<.005
            was=abs(t.size[0]-(.069 if kind=='soup' else .076))<.004 and abs(t.size[1]-(.069 if kind=='soup' else .04))<.004
            d=dxy(o.center,t.center)
            if whole and d<.035 and abs(o.top-t.top)<.012 and (not was or d>.007):
                t=o; P=np.concatenate([obstacles(first,things,t),obstacles(fr,[],t)]); p,R,y=plan(P,t,kind,tried)
                sk.move_to_pose(above(.625),quaternion=R.as_quat(),tolerance=.01); break
    except Exception as e: print('relook',repr(e))
    tried.append(y); q=R.as_quat()
    pre=above(t.top+.025)
    sk.move_linear(pre-sk.get_state().position,speed=.25,tolerance=.008)
    r=sk.move_to_pose(pre,quaternion=q,tolerance=.0025 if kind=='soup' else .004)
    r=sk.move_linear(p-sk.get_state().position,speed=.15,tolerance=.003)
    print('down',r.position,r.stopped,r.why)
    if r.position[2]-p[2]>(.014 if kind=='soup' else .007) and left(app)>100:
        r=sk.move_to_pose(p,quaternion=q,tolerance=.004); print('again',r.position,r.why)
    g=sk.close_gripper(); print('closed',g)
    lo=.045 if kind=='soup' else .012
    ok=g.opening>lo
    if not ok: sk.open_gripper()
    hang=max(.012,sk.get_state().position[2]-.437)
    sk.move_linear(above(p[2]+.04)-sk.get_state().position,speed=.18,tolerance=.015)
    sk.move_linear(above(.62+hang)-sk.get_state().position,speed=.3,tolerance=.015)
    return ok and sk.get_state().gripper_opening>lo,y,hang


def drop(app,kind,y,hang,B):
    sk=app.skills; lo=.045 if kind=='soup' else .012
    off=np.array([-.014 if kind=='soup' else .014,0.])
    yy=0. if abs(y)<np.pi/4 else np.sign(y)*np.pi/2
    if yy!=0: off=off*.3
    q=rot(yy).as_quat(); z=max(.62,B['top']+.04)+hang
    sk.move_to_pose([*(B['c']+off),z],quaternion=q,tolerance=.012)
    if sk.get_state().gripper_opening<lo: return False
    try: B['c']=rim_centre(look(app),B['c'],B['top'])
    except Exception as e: print('rim',repr(e))
    print('basket',B)
    xy=B['c']+off
    if dxy(sk.get_state().position,xy)>.008: sk.move_to_pose([*xy,z-.015],quaternion=q,tolerance=.007)
    goal=np.array([*xy,B['top']-.021])
    r=sk.move_linear(goal-sk.get_state().position,speed=.22,tolerance=.006); print('in',r.position,r.why)
    if kind=='soup': sk.open_gripper()
    else: sk.set_gripper_position(.068)
    sk.wait(.15)
    p=sk.get_state().position
    sk.move_to_pose([p[0],p[1],.645],tolerance=.015)
    return True


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames.values()])
    C=np.concatenate([f.rgb.reshape(-1,3) for f in frames.values()]).astype(float)
    ok=np.isfinite(P).all(1); P,C=P[ok],C[ok]
    m=(P[:,2]>.438)&(P[:,2]<.60)&(P[:,0]>-.36)&(P[:,0]<.35)&(abs(P[:,1])<.5)
    return P[m],C[m]


def hues(P,C,o,zmax):
    c=C[inside(P,o,.004)&(P[:,2]<zmax)]
    if len(c)<5: return 0.,0.,0.
    r,g,b=c.T
    return float(np.mean((b>1.3*r)&(b>1.1*g)&(b>r+8))),float(np.mean((r>1.9*g)&(r>30))),float(np.mean((g>1.4*r)&(g>1.3*b)))


def obstacles(frames,things,t):
    P,_=cloud(frames); P=P[~inside(P,t,.008)&(P[:,2]>.443)]
    parts=[P]
    for o in things:   # fill in the unseen backs of things
        if dxy(o.center,t.center)<.03 or o.size[0]>.11 or o.top>.61 or o.round: continue
        u,v,z=np.meshgrid(np.linspace(-.45,.45,6)*o.size[0],np.linspace(-.45,.45,6)*o.size[1],np.linspace(.445,max(.446,o.top-.03),10))
        c,s=np.cos(o.yaw),np.sin(o.yaw)
        parts.append(np.stack([o.center[0]+c*u-s*v,o.center[1]+s*u+c*v,z],-1).reshape(-1,3))
    P=np.concatenate(parts); P=P[np.linalg.norm(P[:,:2]-t.center[:2],axis=1)<.19]
    if len(P): P=P[np.unique(np.round(P/.005).astype(int),axis=0,return_index=True)[1]]
    return P


def plan(P,t,kind,tried=()):
    best=None
    if kind=='soup':
        cands=[(y,pi,0.,0.,0.,.004*abs(y)+.04*abs(pi)) for y in np.radians(np.arange(-90,91,7.5)) for pi in (0,-.15,.15)]
        z=t.top-.026
    else:
        y0=wrap(t.yaw); z=min(max(t.top-.010,.444),t.top-.008) if t.top<.465 else t.top-.018
        cands=[(y0+dy,pi,ro,off,al,.014*abs(dy)+.016*abs(pi)+.045*abs(ro)+.25*abs(off)+.25*abs(al))
               for dy in (0,-.15,.15,-.3,.3) for pi in (0,-.17,.17,-.34,.34) for ro in (0,-.07,.07,-.14,.14)
               for off in (0,-.006,.006,-.012,.012) for al in (0,-.012,.012) if not(abs(dy)>.2 and abs(off)>.01)]
    cands.sort(key=lambda c:c[-1]); cap=.012 if kind=='soup' else .008
    for y,pi,ro,off,al,cost in cands:
        if best and cap-cost<best[0]: break
        cost+=sum(.006 for q in tried if abs(q-y)<.1)
        p=np.array([t.center[0]-np.sin(y)*off+np.cos(y)*al,t.center[1]+np.cos(y)*off+np.sin(y)*al,z+.03*abs(ro)])
        R=rot(y,pi,ro); c=clearance(P,p,R); s=min(c,cap)-cost
        if best is None or s>best[0]: best=(s,p,R,y,(round(c,4),y,pi,ro,off,al))
    print('plan',kind,best[1],best[4])
    return best[1],best[2],best[3]


def rot(yaw,pitch=0.,roll=0.):
    return Rot.from_euler('z',yaw)*Rot.from_euler('y',pitch)*Rot.from_euler('x',np.pi+roll)


def inside(P,o,pad):
    d=P[:,:2]-o.center[:2]; c,s=np.cos(o.yaw),np.sin(o.yaw)
    return (abs(d@[c,s])<o.size[0]/2+pad)&(abs(d@[-s,c])<o.size[1]/2+pad)


def clearance(P,p,R):
    if not len(P): return 1.
    Q=(P-p)@R.as_matrix(); x,y,z=abs(Q[:,0]),abs(Q[:,1]),Q[:,2]
    f=np.maximum(np.maximum(x-.011,y-.06),z-.01)
    h=np.maximum(np.maximum(x-.031,y-.104),z+.031)
    r=np.hypot(x,y)
    return float(min(f.min(),h.min(),np.maximum(r-.055,z+.088).min(),np.maximum(r-.085,z+.125).min()))


def policy(app: Dimos) -> None:
    sk=app.skills
    frames=look(app); things=sk.find_objects(frames)
    B=find_basket(things) or {'c':np.array([0.,.255]),'top':.579}
    target={}; avoid={'soup':[],'butter':[]}; tried={'soup':[],'butter':[]}
    for k in avoid:
        c=identify(sk,frames,k)
        if c and (c[0][0]>.5 or len(c)>1):
            target[k]=c[0][1]; avoid[k]=[o.center for s,o in c[1:] if s<c[0][0]-.4]
    last={k:t.center for k,t in target.items()}
    todo=['soup','butter']; views=0
    for _ in range(12):
        if left(app)<25: return
        try:
            if not todo or todo[0] not in target:
                # Look afresh for whatever is still outside the basket.
                rise(app,.65)
                spots=[(-.06,0.),(-.12,-.15),(-.02,.17),(.06,-.1)]
                xy=spots[views%4]
                if todo and todo[0] in last and views%2==0: xy=np.array(last[todo[0]][:2])-[.03,0]
                views+=1
                sk.move_to_pose([xy[0],xy[1],.69],yaw=0.,tolerance=.02,opening=.08)
                frames=look(app); things=sk.find_objects(frames); target={}
                nb=find_basket(things)
                if nb and dxy(nb['c'],B['c'])>.015: B['c']=rim_centre(frames,nb['c'],B['top'])
                for k in ('soup','butter'):
                    c=[(s,o) for s,o in identify(sk,frames,k,avoid[k]) if abs(o.center[:2]-B['c']).max()>.08 and (s>.3 or avoid[k])]
                    if c: target[k]=c[0][1]; last[k]=c[0][1].center
                todo=[k for k in ('soup','butter') if k in target]+[k for k in todo if k not in target]
                if not todo or todo[0] not in target: continue
            k=todo[0]; t=target.pop(k)
            if len(tried[k])>=2 and len(tried[k])%2==0 or (k=='soup' and t.top<.509 and tried[k]):
                tried[k].append(9.)
                r=sk.pick(t); print(r); ok=r.holding
                st=sk.get_state(); y=wrap(st.yaw); hang=float(np.clip(r.grasp.position[2]-.437,.012,.07))
                if not ok: sk.open_gripper()
                rise(app,.625+hang)
            else:
                ok,y,hang=grab(app,t,k,frames,things,tried[k])
            if ok and drop(app,k,y,hang,B):
                todo.pop(0); things=[o for o in things if dxy(o.center,t.center)>.02]
                if not todo: sk.wait(.4)
            else: views=0
        except Exception as e:
            print('error',repr(e))
