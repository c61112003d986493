<mujoco model="tripod">
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint damping="0.3" armature="0.01"/>
    <geom contype="1" conaffinity="0" friction="0.9"/>
    <position kp="12" kv="0.2" ctrlrange="-0.8 0.8" forcerange="-6 6"/>
    <default class="hip"><joint axis="0 0 1" range="-50 50"/></default>
    <default class="knee"><joint axis="0 1 0" range="-50 50"/></default>
    <default class="thigh"><geom type="capsule" fromto="0 0 0 0.12 0 0" size="0.02"/></default>
    <default class="shin"><geom type="capsule" fromto="0 0 0 0.08 0 -0.16" size="0.018"/></default>
    <site pos="0.08 0 -0.16" size="0.03"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="torso" pos="0 0 0.2">
      <freejoint/>
      <geom type="sphere" size="0.07"/>
      <site name="imu" pos="0 0 0"/>
      <body pos="0.07 0 0">
        <joint name="hip0" class="hip"/><geom class="thigh"/>
        <body pos="0.12 0 0">
          <joint name="knee0" class="knee"/><geom class="shin"/><site name="foot0"/>
        </body>
      </body>
      <body pos="-0.035 0.06 0" euler="0 0 120">
        <joint name="hip1" class="hip"/><geom class="thigh"/>
        <body pos="0.12 0 0">
          <joint name="knee1" class="knee"/><geom class="shin"/><site name="foot1"/>
        </body>
      </body>
      <body pos="-0.035 -0.06 0" euler="0 0 240">
        <joint name="hip2" class="hip"/><geom class="thigh"/>
        <body pos="0.12 0 0">
          <joint name="knee2" class="knee"/><geom class="shin"/><site name="foot2"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="hip0"/><position joint="knee0"/>
    <position joint="hip1"/><position joint="knee1"/>
    <position joint="hip2"/><position joint="knee2"/>
  </actuator>
  <sensor>
    <gyro site="imu"/><velocimeter site="imu"/>
    <touch site="foot0"/><touch site="foot1"/><touch site="foot2"/>
  </sensor>
</mujoco>
