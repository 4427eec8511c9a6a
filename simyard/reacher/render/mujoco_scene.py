"""dm_control's `reacher`/`hard`, rendered by MuJoCo. Import this only in a process from `GlBackend.start_child`."""

from functools import cache
from typing import Any
from xml.etree import ElementTree

import numpy as np
from dm_control.suite import reacher
from numpy.typing import NDArray
from OpenGL import GL

from simyard.reacher.config import RenderConfig
from simyard.reacher.frames import Frames

_MATERIALS_FILE = "./common/materials.xml"
_ARM_GEOMS = ["arm", "hand", "finger"]
_HIDDEN_GROUP = 5


def _load_physics(config: RenderConfig) -> Any:
    """Load the scene. It is never reset, as in the original: a reset would shrink the target from 0.05 to 0.015."""
    xml, assets = reacher.get_model_and_assets()
    materials = ElementTree.fromstring(assets[_MATERIALS_FILE])
    [texture] = materials.iter("texture")
    for attribute, color in (("rgb1", config.floor_color), ("rgb2", config.checker_color)):
        texture.set(attribute, " ".join(map(str, color)))
    physics = reacher.Physics.from_xml_string(xml, assets | {_MATERIALS_FILE: ElementTree.tostring(materials)})
    model, size_px = physics.named.model, config.size_px
    model.mat_rgba["self", :3], model.mat_rgba["target", :3] = config.arm_color, config.target_color
    if config.target is None:
        model.geom_group["target"] = _HIDDEN_GROUP
    else:
        model.geom_pos["target", :2] = config.target
    buffer = physics.model.vis.global_
    buffer.offwidth, buffer.offheight = max(buffer.offwidth, size_px), max(buffer.offheight, size_px)
    if config.floor == "checker":
        contexts = physics.contexts
        with contexts.gl.make_current() as gl:
            gl.call(_texture_planes_by_position, contexts.mujoco.ptr)
    return physics


def _texture_planes_by_position(context: Any) -> None:
    """Map textures onto planes as MuJoCo did before 3.12, which is what gives the paper's floor its checker.

    No model setting reproduces that, so each plane's display list is wrapped in one that sets the old mapping.
    """
    first = GL.glGenLists(context.rangePlane)
    for plane in range(context.rangePlane):
        GL.glNewList(first + plane, GL.GL_COMPILE)
        GL.glPushAttrib(GL.GL_TEXTURE_BIT | GL.GL_TRANSFORM_BIT)
        GL.glActiveTexture(GL.GL_TEXTURE0)
        GL.glMatrixMode(GL.GL_TEXTURE)
        GL.glLoadIdentity()
        for axis, switch, mapping in (
            (GL.GL_S, GL.GL_TEXTURE_GEN_S, (0.5, 0, 0, -0.5)),
            (GL.GL_T, GL.GL_TEXTURE_GEN_T, (0, -0.5, 0, -0.5)),
        ):
            GL.glEnable(switch)
            GL.glTexGeni(axis, GL.GL_TEXTURE_GEN_MODE, GL.GL_OBJECT_LINEAR)
            GL.glTexGenfv(axis, GL.GL_OBJECT_PLANE, mapping)
        GL.glCallList(context.basePlane + plane)
        GL.glPopAttrib()
        GL.glEndList()
    context.basePlane = first


def _render_frame(physics: Any, size_px: int) -> NDArray[np.uint8]:
    physics.forward()
    return np.ascontiguousarray(physics.render(size_px, size_px, camera_id=0).transpose(2, 0, 1))


@cache
def _prepare_scene(config: RenderConfig) -> tuple[Any, NDArray[np.uint8]]:
    """Return the physics, and its frame without the arm."""
    physics = _load_physics(config)
    physics.named.model.geom_group[_ARM_GEOMS] = _HIDDEN_GROUP
    empty = _render_frame(physics, config.size_px)
    physics.named.model.geom_group[_ARM_GEOMS] = 0
    return physics, empty


def draw_poses(poses: NDArray[np.floating[Any]], config: RenderConfig) -> Frames:
    """Render one frame for each pose [rad], shape (n, 2)."""
    physics, empty = _prepare_scene(config)
    images = np.empty((len(poses), *empty.shape), np.uint8)
    for image, pose in zip(images, poses, strict=True):
        physics.data.qpos[:] = pose
        image[:] = _render_frame(physics, config.size_px)
    return Frames.from_images(images, empty)
