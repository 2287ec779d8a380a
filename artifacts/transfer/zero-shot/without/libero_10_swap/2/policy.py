import numpy as np
import scipy.ndimage as ndi
from dimos_runtime import Dimos

CAMS = ('agentview', 'robot0_eye_in_hand')
TZ = 0.9


def find_burner(P):
    q=P[(P[:,2]>.9275)&(P[:,2]<.933)]; r=.006
    ij,sh=cells(q,r); G=np.zeros(sh); G[ij[:,0],ij[:,1]]=1
    k=np.hypot(*np.mgrid[-10:11,-10:11])<=10
    S=ndi.convolve(G,k*1.,mode='constant'); i=np.unravel_index(S.argmax(),sh)
    c=(np.array(i)+.5)*r-[.5,.6]
    q=q[np.linalg.norm(q[:,:2]-c,axis=1)<.072]
    return (q[:,:2].min(0)+q[:,:2].max(0))/2


def find_fin(P,b):
    best=None
    for q in clusters(P[(P[:,2]>.936)&(P[:,2]<.975)]):
        if len(q)<12 or not .952<q[:,2].max()<.966: continue
        c,a,s=rect(q)
        if not(.04<s[0]<.115 and s[1]<.045): continue
        cost=3*abs(np.linalg.norm(c-b)-.153)+.3*np.linalg.norm(c-b-[-.153,0])
        if cost<.2 and (best is None or cost<best[0]): best=(cost,c,a)
    if best is None: return None
    _,c,a=best
    d=P[(np.linalg.norm(P[:,:2]-c,axis=1)<.053)&(P[:,2]>.912)&(P[:,2]<.94)]
    if len(d)>40:
        c2=(d[:,:2].min(0)+d[:,:2].max(0))/2
        if np.linalg.norm(c2-c)<.01: c=c2
    return c,a


def find_pot(P,near=None):
    """Upright pot: (lid knob xy, top z, handle direction)."""
    best=None
    for q in clusters(P[(P[:,2]>1.0)&(P[:,2]<1.092)]):
        if len(q)<60: continue
        top=q[:,2].max()
        if top<1.04 or top>1.089 or np.ptp(q[:,:2],axis=0).max()>.18: continue
        k=q[q[:,2]>top-.008]
        if np.ptp(k[:,:2],axis=0).max()>.03: continue
        c=(k[:,:2].min(0)+k[:,:2].max(0))/2
        d=q[:,:2]-c; r=np.linalg.norm(d,axis=1); h=d[(r>.064)&(r<.095)]
        ha=float(np.arctan2(*np.median(h,axis=0)[::-1])) if len(h)>3 else None
        cost=-len(q) if near is None else np.linalg.norm(c-near)
        if best is None or cost<best[0]: best=(cost,c,float(top),ha)
    return None if best is None else best[1:]


def wrap(a): return float((a+np.pi/2)%np.pi-np.pi/2)


def redness(P,C,b):
    m=(np.linalg.norm(P[:,:2]-b,axis=1)<.075)&(P[:,2]<.945)
    c=C[m]; return int(((c[:,0]>c[:,1]+50)&(c[:,0]>c[:,2]+50)).sum())


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); C=np.concatenate([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    m=np.isfinite(P).all(1); P=P[m]; C=C[m]
    m=(P[:,0]>-.45)&(P[:,0]<.4)&(abs(P[:,1])<.55)&(P[:,2]>TZ+.004)&(P[:,2]<1.3)
    return P[m],C[m]


def cells(P,r):
    return np.floor((P[:,:2]+[.5,.6])/r).astype(int),(int(1/r)+1,int(1.2/r)+1)


def clusters(P,r=.006):
    if not len(P): return []
    ij,sh=cells(P,r); G=np.zeros(sh,bool); G[ij[:,0],ij[:,1]]=1
    L,n=ndi.label(ndi.binary_dilation(G),np.ones((3,3))); l=L[ij[:,0],ij[:,1]]
    return [P[l==k] for k in range(1,n+1)]


def rect(q):
    best=None
    for a in np.radians(np.arange(-90,90,1.)):
        R=np.array([[np.cos(a),np.sin(a)],[-np.sin(a),np.cos(a)]]); t=q[:,:2]@R.T
        lo,hi=np.percentile(t,[.5,99.5],axis=0); s=hi-lo
        if best is None or s[1]<best[2][1]: best=(R.T@((lo+hi)/2),float(a),s)
    return best


def policy(app: Dimos) -> None:
    S=app.skills
    def look(cams=CAMS): return cloud([app.Camera.capture(c) for c in cams])
    def left(): return 520-app.Robot.tick()
    def pos(): return np.array(S.get_state().position)
    def gap(): return float(S.get_state().gripper_opening)
    def go(xy,z,yaw=None,tol=.003,op=None):
        kw={} if yaw is None else dict(yaw=float(yaw),pitch=0.)
        r=S.move_to_pose([float(xy[0]),float(xy[1]),float(z)],tolerance=tol,opening=op,**kw)
        print('go',xy,z,r.reached,r.position_error,r.ticks,r.why); return r
    def line(p,speed=.2,tol=.003): return S.move_linear(np.array(p,float)-pos(),speed=speed,tolerance=tol)
    def rise(z):
        p=pos()
        if p[2]<z-.015: go(p,z,tol=.015)
    P,C=look()
    b=find_burner(P); fin=find_fin(P,b); pot=find_pot(P)
    if fin is None:
        fin=(b+[-.153,0],0.)
        try:
            for o in S.find_objects():
                if abs(o.top-.959)<.005 and .06<o.size[0]<.11 and np.linalg.norm(o.center[:2]-b)<.2:
                    fin=(np.array(o.center[:2]),wrap(o.yaw) if o.size[1]<.04 else 0.)
        except Exception as e: print(e)
    kc,a0=fin
    if abs(a0)<.1: a0=0.
    print(b,fin,pot)
    def stove_on():
        P,C=look(); f=find_fin(P,b); red=redness(P,C,b)
        print('stove',red,f)
        if red>25: return True
        if f is None: return None
        return abs(wrap(f[1]-a0))>.7
    def turn_knob(sign,first=False):
        a=a0
        if not first:
            rise(1.13); go(kc,1.12,a0,.02,.08)
            f=find_fin(look()[0],b)
            if f is not None:
                a=a0+wrap(f[1]-a0)
                if sign>0 and a<a0-.9: a+=np.pi
        go(kc,1.0,a,.008,.06)
        go(kc,.941,a,.004)
        g=S.close_gripper(); y0=S.get_state().yaw
        goal=a0+sign*1.15
        ang=goal-a if sign*(goal-a)>.3 else sign*.3
        r=S.turn(float(ang))
        def turned(): return float((S.get_state().yaw-y0+np.pi)%(2*np.pi)-np.pi)
        print('turn',g,r,turned(),gap())
        if .15<sign*turned()<.8 and abs(ang)>.9:
            S.turn(float(ang-turned()))
        t=turned(); ok=sign*(t+a-a0)>.75 and .015<gap()<.036
        S.set_gripper_position(.06)
        rise(1.12)
        return ok,sign*t
    def seek_pot(near):
        return find_pot(look()[0],near)
    def carry(off,zg,base):
        """Lift, carry and set down. False if the pot is not held."""
        p=pos()
        line([p[0],p[1],p[2]+.03],.1,.008)
        if gap()<.003: return False
        zc=zg+(TZ-base)+.105
        line([p[0],p[1],zc],.2,.012)
        if gap()<.003: return False
        A=look(CAMS[:1])[0]
        low=A[(np.linalg.norm(A[:,:2]-(p[:2]-off),axis=1)<.042)&(A[:,2]>base+.045)&(A[:,2]<base+.065)]
        if len(low)>45 and base<TZ+.01: return False
        t=b+off
        line([t[0],t[1],zc],.22,.01)
        if gap()<.003: return False
        zt=zg+(.931-base)
        line([t[0],t[1],zt+.02],.18,.006)
        line([t[0],t[1],zt-.004],.07,.003)
        S.wait(.15)
        S.set_gripper_position(.05)
        S.wait(.15)
        rise(1.16)
        return True
    def move_pot(mode,pot):
        c,top,ha=pot
        if ha is None: ha=-np.pi/2
        def yaw_of(ha,c):
            if mode=='knob': return wrap(ha+np.pi/2)
            y=wrap(ha+(np.pi/8 if mode=='body' else 0))
            if abs(y)>1.3 and y*c[1]<0 and abs(c[1])>.1: y-=np.sign(y)*np.pi
            return y
        yaw=yaw_of(ha,c); op=.08 if mode=='body' else .045
        rise(top+.04)
        go(c,top+.066,yaw,.008,op)
        n=find_pot(look(CAMS[1:])[0],c)
        print('refined',n)
        if n is not None and np.linalg.norm(n[0]-c)<.02 and abs(n[1]-top)<.008:
            c,top=n[0],n[1]
            if n[2] is not None and abs(wrap(n[2]-ha))<.25 and np.cos(n[2]-ha)>0:
                yaw+=wrap(n[2]-ha); ha=n[2]
        off=np.zeros(2); z=top-.0075
        if mode=='handle': off=.060*np.array([np.cos(ha),np.sin(ha)]); z=top-.031
        if mode=='body': z=top-.03
        t=c+off
        go(t,top+.022,yaw,.003)
        line([t[0],t[1],z],.1,.002)
        g=S.close_gripper(); print(mode,g,pos())
        ok=g.opening>.003 and carry(off,pos()[2],top-.1525)
        if not ok:
            S.set_gripper_position(.08 if mode=='body' else .05); rise(top+.095)
        return ok
    def generic():
        obs=[o for o in S.find_objects() if .06<o.size[2]<.18 and .07<o.size[0]<.22 and min(o.color)>60]
        if not obs: return False
        o=max(obs,key=lambda o:o.size[2])
        if S.pick(o).holding: S.place([float(b[0]),float(b[1])])
        else: S.open_gripper(); rise(1.13)
        return True
    try:
        ok,t=turn_knob(1,True)
        on=stove_on()
        if not on and not(ok and on is None):
            ok,t2=turn_knob(1 if t>.3 else -1)
            if not ok and not stove_on() and t<=.3: turn_knob(1)
    except Exception as e: print('knob',repr(e))
    modes=['knob','handle','body','handle','knob','handle']; k=0; redo=0
    for it in range(8):
        if left()<25: break
        try:
            n=seek_pot(None if pot is None else pot[0])
            if n is None and it==0: n=pot
            if n is None:
                rise(1.15); go([-.2,0.],1.2,0.,.02,.08); n=seek_pot(None)
            if n is None:
                if not generic(): break
                continue
            if n[2] is None and pot is not None: n=(n[0],n[1],pot[2])
            pot=n
            if np.linalg.norm(pot[0]-b)<.045 and redo<2:
                redo+=1
                P,C=look()
                if redness(P,C,b)<10:
                    turn_knob(1 if redo==1 else -1); rise(1.15); continue
            if not move_pot(modes[k%6],pot): k+=1
        except Exception as e:
            print('pot',repr(e)); k+=1
