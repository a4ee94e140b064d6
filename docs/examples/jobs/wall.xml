<!-- The small arm, and a wall that is 6 cm high. -->
<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <body name="wall" pos="0.24 0 0">
      <geom type="box" size="0.13 0.005 0.03" pos="0 0 0.03" rgba="0.6 0.42 0.25 1"/>
    </body>
  </worldbody>
</mujoco>
