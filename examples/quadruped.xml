<!-- A 10 kg quadruped of primitives, with a position servo at each of its 12 joints. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" damping="0.1" armature="0.02"/>
    <!-- Only the feet collide, and only with the floor. A fall ends the episode. -->
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.25 0.28 0.33 1"/>
    <position kp="35" kv="0.8" forcerange="-24 24" inheritrange="1"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.8 0.8"/>
      <geom type="sphere" size="0.045" mass="0.6"/>
    </default>
    <default class="thigh">
      <joint range="-0.6 2.4"/>
      <geom fromto="0 0 0 0 0 -0.2" size="0.024" mass="0.6" rgba="0.93 0.55 0.16 1"/>
    </default>
    <default class="calf">
      <joint range="-2.6 -0.5"/>
      <geom fromto="0 0 0 0 0 -0.19" size="0.014" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.024" mass="0.05" contype="1" friction="0.8"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.85 0.95" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.86 0.88 0.9" rgb2="0.76 0.79 0.83" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>

  <worldbody>
    <light directional="true" pos="0 0 3" dir="0.2 0.3 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 0.05" conaffinity="1" friction="0.8" material="tiles" rgba="1 1 1 1"/>
    <body name="base" pos="0 0 0.43">
      <freejoint/>
      <geom type="box" size="0.19 0.06 0.045" mass="4.2" rgba="0.93 0.55 0.16 1"/>
      <geom type="box" size="0.03 0.045 0.03" pos="0.22 0 0.015" mass="0.2"/>
      <body name="FL_hip" pos="0.17 0.07 0">
        <joint name="FL_hip" class="hip"/>
        <geom class="hip"/>
        <body name="FL_thigh" pos="0 0.06 0">
          <joint name="FL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.2">
            <joint name="FL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.17 -0.07 0">
        <joint name="FR_hip" class="hip"/>
        <geom class="hip"/>
        <body name="FR_thigh" pos="0 -0.06 0">
          <joint name="FR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.2">
            <joint name="FR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FR" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.17 0.07 0">
        <joint name="RL_hip" class="hip"/>
        <geom class="hip"/>
        <body name="RL_thigh" pos="0 0.06 0">
          <joint name="RL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.2">
            <joint name="RL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.17 -0.07 0">
        <joint name="RR_hip" class="hip"/>
        <geom class="hip"/>
        <body name="RR_thigh" pos="0 -0.06 0">
          <joint name="RR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.2">
            <joint name="RR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RR" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="FL_hip"/> <position joint="FL_thigh"/> <position joint="FL_calf"/>
    <position joint="FR_hip"/> <position joint="FR_thigh"/> <position joint="FR_calf"/>
    <position joint="RL_hip"/> <position joint="RL_thigh"/> <position joint="RL_calf"/>
    <position joint="RR_hip"/> <position joint="RR_thigh"/> <position joint="RR_calf"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.303 1 0 0 0 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6"
         ctrl="0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6"/>
  </keyframe>
</mujoco>
