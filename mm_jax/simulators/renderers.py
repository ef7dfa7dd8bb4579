"""Which of MuJoCo's OpenGL back ends starts on this machine."""

import os
import subprocess
import sys

REMEDIES = {
    "egl": "On Debian or Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri",
    "osmesa": "On Debian or Ubuntu: apt install libosmesa6",
    "glfw": "It needs a display. Without one, use egl or osmesa.",
}
# A context that draws nothing is no use, so the program checks for a red ball.
_PROGRAM = """
import os, mujoco
ball = '<mujoco><worldbody><light pos="0 0 3"/><geom size="1" rgba="1 0 0 1"/></worldbody></mujoco>'
model = mujoco.MjModel.from_xml_string(ball)
data, renderer = mujoco.MjData(model), mujoco.Renderer(model, 16, 16)
mujoco.mj_forward(model, data)
renderer.update_scene(data)
red, green, _ = renderer.render()[8, 8]
assert red > green, "it started, but drew nothing"
os._exit(0)
"""


def renderer_fault(name: str, *, seconds: float = 60) -> str | None:
    """Why a renderer does not work, if it does not.

    It is tried in a subprocess, since a process can choose only once, and a bad driver can crash.
    """
    environment = {key: value for key, value in os.environ.items() if key != "PYOPENGL_PLATFORM"}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            env=environment | {"MUJOCO_GL": name},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {seconds:g} seconds"
    if done.returncode == 0:
        return None
    # What follows the first traceback comes from destructors at exit.
    lines = done.stderr.partition("Exception ignored")[0].strip().splitlines()
    return (
        lines[-1] if lines and done.returncode > 0 else f"it crashed with status {done.returncode}"
    )
