"""`play`: render an episode in a window, or save it as a GIF."""

import contextlib
import inspect
import io
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distill import files
from distill.api.common import PolicyLike
from distill.api.evaluate import open_script
from distill.codegen.render import Style
from distill.errors import ensure, wrap_user_errors
from distill.simulation.task import EnvLike
from distill.simulation.vector_env import check_finite
from distill.storage.paths import check_file, lock_path
from distill.verification.episodes import iterate_episode, open_actor_factory

_GIF_FRAMES_PER_SECOND = 16
_MAX_FRAMES = 1000


def play(
    policy: PolicyLike,
    out: files.AnyPath | None = None,
    *,
    seed: int = 0,
    width: int = 400,
    seconds: float | None = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
) -> float:
    """Render one episode and return its score.

    Args:
        out: A GIF to write. Without one, a window opens.
        width: The GIF's width in pixels.
        seconds: How much of the episode the GIF shows. Default: up to about a minute.
    """
    ensure(seed >= 0, f"seed must be at least 0, got {seed}.")
    ensure(16 <= width <= 4096, f"width must be from 16 to 4,096 pixels, got {width}.")
    ensure(seconds is None or seconds > 0, f"seconds must be above 0, got {seconds}.")
    script, task, _ = open_script(policy, Style(), env, env_args)
    if out is None:
        has_display = _has_display("SDL_VIDEODRIVER")
        ensure(has_display, "There is no screen for a window. Save a GIF with -o walk.gif.")
    else:
        # MuJoCo would abort the process.
        ensure(
            not task.is_mujoco or _has_display("MUJOCO_GL"),
            "MuJoCo has no display to render on. Install OSMesa, and set MUJOCO_GL=osmesa.",
        )
        ensure(Path(out).suffix.lower() == ".gif", f"{out} must end in .gif.")
        check_file(out, force=force)
    mode = "human" if out is None else "rgb_array"
    with task.create_env() as probe_env:
        options = {} if probe_env.render_mode == mode else {"render_mode": mode}
        modes = probe_env.metadata.get("render_modes", ())
    can_render = not options or mode in modes
    ensure(can_render, f"{task.env} cannot render: its metadata's render_modes lack {mode!r}.")
    if options and callable(env):
        parameters = inspect.signature(env).parameters.values()
        ensure(
            any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters),
            f"To render, the factory must take render_mode, or set it to {mode!r} itself.",
        )
    frames: list[Any] = []
    score = 0.0
    with (
        _use_dummy_sdl_drivers() if out else contextlib.nullcontext(),
        task.create_env(**options) as instance,
        open_actor_factory(script, task) as create_actor,
    ):
        frame_rate = instance.metadata.get("render_fps") or 30
        stride = max(1, round(frame_rate / _GIF_FRAMES_PER_SECOND))
        max_frames = min((seconds or math.inf) * frame_rate / stride, _MAX_FRAMES)
        for step, transition in enumerate(iterate_episode(task, instance, create_actor(), seed)):
            check_finite(task, transition.reward, "reward")
            score += transition.reward
            if out is not None and step % stride == 0 and len(frames) < max_frames:
                frames.append(_render_frame(instance, width))
    if out is not None:
        with lock_path(out, force=force):
            files.write_atomically(out, _encode_gif(frames, 1000 * stride / frame_rate))
    return score


def _has_display(driver_variable: str) -> bool:
    """Return whether there is a display, or `driver_variable` selects another backend."""
    variables = ("DISPLAY", "WAYLAND_DISPLAY", driver_variable)
    return sys.platform != "linux" or any(map(os.environ.get, variables))


@contextlib.contextmanager
def _use_dummy_sdl_drivers() -> Iterator[None]:
    """Prevent pygame's warnings about a missing display or audio device."""
    unset_variables = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - set(os.environ)
    os.environ.update(dict.fromkeys(unset_variables, "dummy"))
    try:
        yield
    finally:
        for variable in unset_variables:
            del os.environ[variable]


def _render_frame(env: Any, width: int) -> Any:
    from PIL import Image

    with wrap_user_errors("The environment's render() failed"):
        image = Image.fromarray(np.ascontiguousarray(env.render())).convert("RGB")
    height = max(1, round(image.height * width / image.width))
    return image.resize((width, height), Image.Resampling.BOX)


def _encode_gif(frames: list[Any], duration_ms: float) -> bytes:
    from PIL import Image

    # One small palette for all frames keeps the file small and the colours constant.
    samples = np.vstack([np.asarray(frame) for frame in frames[:: 1 + len(frames) // 8]])
    palette = Image.fromarray(samples).quantize(32, Image.Quantize.MAXCOVERAGE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    content = io.BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, duration=duration_ms, loop=0)
    return content.getvalue()
