<!-- The table, the arm and the cameras. A task's props replace the marker near the end. -->
<mujoco model="tabletop">
  <compiler angle="radian" autolimits="true"/>
  <!-- Elliptic cones with a high impratio keep a gripped object from creeping out of the fingers. -->
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10" tolerance="1e-6">
    <flag autoreset="disable"/>
  </option>
  <size memory="4M"/>
  <default>
    <geom type="box" friction="0.8" solref="0.01 1" solimp="0.95 0.99 0.001"/>
    <!-- The arm touches everything but itself. -->
    <default class="arm">
      <geom contype="1" conaffinity="0" density="150" rgba="0.93 0.94 0.96 1"/>
      <joint armature="0.08"/>
      <default class="motor">
        <geom type="sphere" rgba="0.3 0.32 0.36 1"/>
      </default>
      <default class="finger">
        <geom size="0.01 0.005 0.035" friction="1.2" condim="4" rgba="0.2 0.21 0.24 1"/>
        <joint type="slide" range="0 0.04" armature="0.3" solreflimit="0.01 1"/>
      </default>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" pos="0 0 -0.7" size="6 6 1" rgba="0.62 0.64 0.67 1"/>
    <geom name="table" pos="0.35 0 -0.04" size="0.5 0.55 0.04" rgba="0.84 0.77 0.66 1"/>
    <camera name="front" pos="1.05 0 0.65" xyaxes="0 1 0 -0.629 0 0.777" fovy="54"/>

    <body name="base" childclass="arm" gravcomp="1">
      <geom type="cylinder" pos="0 0 0.09" size="0.06 0.09" contype="0"/>
      <body name="turret" pos="0 0 0.24" gravcomp="1">
        <joint name="base_yaw" axis="0 0 1" range="-2.6 2.6"/>
        <geom class="motor" size="0.07"/>
        <body name="upper_arm" gravcomp="1">
          <joint name="shoulder" axis="0 1 0" range="-1.2 1.6"/>
          <geom type="capsule" fromto="0 0 0 0 0 0.42" size="0.038"/>
          <body name="forearm" pos="0 0 0.42" gravcomp="1">
            <joint name="elbow" axis="0 1 0" range="-1.3 1.25"/>
            <geom class="motor" size="0.05"/>
            <geom type="capsule" fromto="0 0 0 0.42 0 0" size="0.03"/>
            <body name="wrist" pos="0.42 0 0" gravcomp="1">
              <joint name="wrist_pitch" axis="0 1 0" range="-2.8 1.6"/>
              <joint name="wrist_roll" axis="1 0 0" range="-1.3 1.3"/>
              <geom class="motor" size="0.038"/>
              <body name="hand" quat="0 1 0 0" gravcomp="1">
                <joint name="wrist_yaw" axis="0 0 1" range="-3.1 3.1"/>
                <geom type="capsule" fromto="0 0 0 0 0 0.08" size="0.024"/>
                <geom name="palm" pos="0 0 0.1" size="0.02 0.053 0.016"/>
                <site name="tool" pos="0 0 0.175"/>
                <camera name="wrist" pos="0.058 0 0.095" xyaxes="0 1 0 0.966 0 0.259" fovy="75"/>
                <body name="left_finger" pos="0 0.005 0.15" gravcomp="1">
                  <joint name="left_finger" class="finger" axis="0 1 0"/>
                  <geom name="left_finger" class="finger"/>
                </body>
                <body name="right_finger" pos="0 -0.005 0.15" gravcomp="1">
                  <joint name="right_finger" class="finger" axis="0 -1 0"/>
                  <geom name="right_finger" class="finger"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <!-- PROPS -->
  </worldbody>

  <equality>
    <joint joint1="left_finger" joint2="right_finger" solref="0.01 1"/>
  </equality>

  <!-- One ratio of kv to kp makes every joint lag alike, so that the tool moves straight. -->
  <actuator>
    <position joint="base_yaw" kp="400" kv="24" inheritrange="1"/>
    <position joint="shoulder" kp="400" kv="24" inheritrange="1"/>
    <position joint="elbow" kp="400" kv="24" inheritrange="1"/>
    <position joint="wrist_pitch" kp="150" kv="9" inheritrange="1"/>
    <position joint="wrist_roll" kp="150" kv="9" inheritrange="1"/>
    <position joint="wrist_yaw" kp="100" kv="6" inheritrange="1"/>
    <position joint="left_finger" kp="800" kv="26" inheritrange="1"/>
    <position joint="right_finger" kp="800" kv="26" inheritrange="1"/>
  </actuator>
</mujoco>
