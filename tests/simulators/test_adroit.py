from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest

from mm_jax.simulators import adroit

pytestmark = pytest.mark.skipif(
    adroit.find_spec("gymnasium_robotics") is None, reason="needs the adroit extra"
)
CONTROLS = adroit.wrist_controls(np.random.default_rng(0), 32)
INERTIA = np.array([[0.06, 0.02, -0.01], [0.02, 0.05, 0.015], [-0.01, 0.015, 0.07]])


def test_controls_follow_the_signs_of_the_thesis():
    cycle = np.repeat([[1, 1], [-1, -1], [1, -1], [-1, 1]], 2, axis=0)
    np.testing.assert_array_equal(np.sign(CONTROLS), np.tile(cycle, (4, 1)))
    assert np.abs(CONTROLS).max() <= 1


@pytest.mark.parametrize("controls", [CONTROLS, np.ones((64, 2))], ids=["thesis", "to the limits"])
def test_rollouts_equal_those_of_a_model_compiled_with_that_inertia(controls):
    scene = adroit.scene()
    inertial = scene.find(".//body[@name='palm']/inertial")
    del inertial.attrib["quat"], inertial.attrib["diaginertia"]
    inertial.set("fullinertia", "0.06 0.05 0.07 0.02 -0.01 0.015")
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(scene, "unicode"))
    data, expected = mujoco.MjData(model), []
    for first, second in controls:
        data.actuator("A_WRJ1").ctrl = np.interp(first, [-1, 1], [-0.524, 0.175])
        data.actuator("A_WRJ0").ctrl = np.interp(second, [-1, 1], [-0.79, 0.61])
        mujoco.mj_step(model, data, 5)
        expected.append([data.joint(name).qpos[0] for name in ("WRJ1", "WRJ0")])
    found = adroit.Hand(2).trajectories([2 * INERTIA, INERTIA], controls)
    np.testing.assert_allclose(found[1].T, expected, atol=1e-5)
    assert np.abs(found[0] - found[1]).max() > 0.01


def test_threads_change_nothing_and_impossible_matrices_fail():
    inertias = [INERTIA, -INERTIA, np.nan * INERTIA, 3 * INERTIA, INERTIA]
    one, three = (adroit.Hand(threads).trajectories(inertias, CONTROLS) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_array_equal(one[0], one[4])
    assert np.isnan(one).all(axis=(1, 2)).tolist() == [False, True, True, False, False]


def test_a_rollout_that_diverges_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file
    hand = adroit.Hand(1)
    hand.model.opt.gravity[2] = -1e14
    assert np.isnan(hand.trajectories([INERTIA], CONTROLS)).all()
