<mujoco model="arm">
  <option timestep="0.01" gravity="0 0 0"/>
  <visual><global offwidth="480" offheight="480"/></visual>
  <default>
    <joint type="hinge" axis="0 0 1" damping="0.4" armature="0.02"/>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <light pos="0 0 2"/>
    <camera name="above" pos="0 0 1.4"/>
    <geom type="plane" size="0.7 0.7 0.1" pos="0 0 -0.05" rgba="0.9 0.9 0.9 1"/>
    <body name="upper">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 0.25 0 0" size="0.02" rgba="0.2 0.4 0.7 1"/>
      <body name="lower" pos="0.25 0 0">
        <joint name="elbow" range="-170 170"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02" rgba="0.2 0.6 0.7 1"/>
        <site name="hand" pos="0.2 0 0" size="0.025"/>
      </body>
    </body>
    <body name="target" mocap="true">
      <geom type="sphere" size="0.025" rgba="0.9 0.2 0.2 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder" ctrlrange="-2 2"/>
    <motor joint="elbow" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
