"""Reads a task's spaces, or says what is wrong with them and how to mend it."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from her.envs.layers import goal_frames, layer_of
from her.errors import InputError
from her.formats import limits
from her.goals.point import GOAL_KEYS
from her.policies.actions import ActionSpec
from her.policies.entries import Entry
from her.policies.observations import READINGS, ObservationSpec
from her.robots.camera import Camera

_SMALLEST_IMAGE_SIDE = 8
_NUMERIC = spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete | spaces.Discrete

Leaf = tuple[tuple[str, ...], gym.Space]  # a path, and the space at its end


def observation_spec_for(space: gym.Space, name: str, frames: int = 0, images: bool = False) -> ObservationSpec:
    """`frames` is how many observations a wrapper stacks, where compute_reward takes the goals of one.

    `images` says that the algorithm takes a goal task's images.
    """
    if isinstance(space, spaces.Dict) and set(GOAL_KEYS) <= space.keys():
        return _goal_spec(space, name, frames, images)
    if _is_image(space):
        return ObservationSpec("image", {"observation": tuple(space.shape or ())})
    form = "dict" if isinstance(space, spaces.Dict) else "tuple" if isinstance(space, spaces.Tuple) else "array"
    parts = {"observation": space} if form == "array" else _children(space)
    shapes: dict[str, tuple[int, ...]] = {}
    one_hot = {}
    sources = {}
    for key, part in parts.items():
        if _is_nested(part) or isinstance(part, spaces.MultiDiscrete):
            sources[key] = _entries(list(_leaves(part, () if form == "array" else (key,), name)), name)
            shapes[key] = (sum(entry.width for entry in sources[key]),)
        else:
            shapes[key] = _vector_shape(part, f"{name}'s {key}")
            if isinstance(part, spaces.Discrete):
                one_hot[key] = (int(part.start), int(part.n))
    return ObservationSpec(form, shapes, one_hot, sources)  # type: ignore[arg-type]


def task_observation_spec(env: gym.Env, name: str, images: bool, trained_on: ObservationSpec | None) -> ObservationSpec:
    """If a stored policy reads only a part of the observation, the task goes on giving it just that."""
    if layer_of(env, Camera):
        return _camera_spec(env.observation_space, name)
    if trained_on and not trained_on.images:
        images = False
    spec = observation_spec_for(env.observation_space, name, goal_frames(env), images)
    if trained_on and trained_on.reads_part_of(spec):
        return trained_on
    for entry in itertools.chain(*spec.sources.values()):
        if entry.categories and entry.width > limits.CATEGORIES:
            raise InputError(
                f"{name}'s {entry.name} has more than the limit of {limits.CATEGORIES:,} categories. "
                "Declare it as a Box."
            )
    return spec


def _camera_spec(space: Any, name: str) -> ObservationSpec:
    """The readings repeat some of the observation's columns, so they are kept apart from it."""
    rest = spaces.Dict({key: part for key, part in space.items() if key in GOAL_KEYS or not _is_vector(part)})
    spec = _goal_spec(rest, name, frames=0, with_images=True)
    if READINGS not in space.keys() or not spec.images or spec.sources:  # noqa: SIM118 (`in` asks for a sample)
        raise InputError(f"A wrapper changes the layout of {name}'s observation, and --camera needs it. Drop one.")
    return dataclasses.replace(spec, shapes=spec.shapes | {READINGS: space[READINGS].shape or ()})


def unused_entries(space: gym.Space, spec: ObservationSpec, name: str) -> list[str]:
    """The parts of a goal task's observation that the policy does not get."""
    if spec.form != "goal":
        return []
    used = {entry.path for entries in spec.sources.values() for entry in entries}
    used |= {(key,) for key in spec.shapes} | set(spec.images.values())
    return ["/".join(path) for path, _ in _leaves(space, (), name) if path not in used]


def action_spec_for(space: gym.Space, name: str) -> ActionSpec:
    if isinstance(space, spaces.Discrete):
        return ActionSpec(np.array(space.start, np.int64), np.array(space.start + space.n - 1, np.int64))
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype or int, np.floating):
        raise InputError(
            f"{name} has several discrete or nested actions ({space}). "
            "Expose one Box of floats, or one Discrete, through a gymnasium.ActionWrapper."
        )
    if not (np.abs([space.low, space.high]) < 1e30).all():
        raise InputError(
            f"{name} has unbounded actions ({space}), and the policy scales its output to the bounds. "
            "Give the action space finite limits."
        )
    return ActionSpec(space.low, space.high)


def _goal_spec(space: spaces.Dict, name: str, frames: int, with_images: bool) -> ObservationSpec:
    every = list(_leaves(space, (), name)) if with_images else []
    pictures = {
        path: leaf for path, leaf in every if _is_image(leaf) and (path[0] not in GOAL_KEYS[1:] or not path[1:])
    }
    images = {path[0] if path[0] in GOAL_KEYS[1:] else f"image {'/'.join(path)}": path for path in pictures}
    leaves = {key: list(_leaves(space[key], (key,), name)) for key in GOAL_KEYS}
    others = (leaf for key in space if key not in GOAL_KEYS for leaf in _leaves(space[key], (str(key),), name))
    leaves["observation"] += [(path, leaf) for path, leaf in others if _is_vector(leaf)]
    if len(leaves["observation"]) > 1:  # text beside the numbers is left out, with a note
        leaves["observation"] = [leaf for leaf in leaves["observation"] if isinstance(leaf[1], _NUMERIC)]
    entries: dict[str, tuple[Entry, ...]] = {}
    for key, found in leaves.items():
        vectors = [leaf for leaf in found if leaf[0] not in pictures]
        if key in images:
            entries[key] = (Entry((key,), space[key].shape or (), "uint8"),)
        elif found and not vectors:
            entries[key] = ()
        else:
            entries[key] = _entries(vectors, name, frames * (key != "observation"))
    achieved, desired = ({one.path[1:]: one.shape for one in entries[key]} for key in GOAL_KEYS[1:])
    if achieved != desired or not achieved or ("achieved_goal" in images) != ("desired_goal" in images):
        shapes = [own.get((), own) for own in (achieved, desired)]
        raise InputError(
            f"{name}'s achieved_goal has shape {shapes[0]} and its desired_goal {shapes[1]}. "
            "Hindsight puts one in the place of the other: give them the same shape and type."
        )
    # Hindsight puts an achieved goal in the desired goal's place, so both get the achieved goal's encoding.
    entries["desired_goal"] = tuple(one._replace(path=("desired_goal", *one.path[1:])) for one in entries[GOAL_KEYS[1]])
    shapes_by_key = {}
    sources = {}
    for key, own in entries.items():
        if len(own) == 1 and own[0].path == (key,) and not (own[0].categories or own[0].frames):
            shapes_by_key[key] = own[0].shape
        else:
            shapes_by_key[key] = (sum(entry.width for entry in own),)
            sources[key] = own
    shapes_by_key |= {key: pictures[path].shape or () for key, path in images.items()}
    return ObservationSpec("goal", shapes_by_key, {}, sources, images)


def _entries(leaves: list[Leaf], name: str, frames: int = 0) -> tuple[Entry, ...]:
    if not leaves:
        raise InputError(f"{name}'s observation has an empty Dict or Tuple. Declare it as a Box of shape (0,).")
    entries = []
    for path, space in leaves:
        what = f"{name}'s {'/'.join(path) or 'observation'}"
        shape = _vector_shape(space, what)[bool(frames) :]
        categories: list[tuple[int, int]] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            categories = list(zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True))
            categories = categories[-(len(categories) // (frames or 1)) :]
        entries.append(Entry(path, shape, str(space.dtype), tuple(categories), frames))
    return tuple(entries)


def _is_nested(space: gym.Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _children(space: gym.Space) -> dict[str, gym.Space]:
    pairs = space.items() if isinstance(space, spaces.Dict) else enumerate(getattr(space, "spaces", ()))
    return {str(key): part for key, part in pairs}


def _leaves(space: gym.Space, path: tuple[str, ...], name: str) -> Iterator[Leaf]:
    if len(path) > limits.NESTING:
        raise InputError(f"{name}'s observation nests deeper than the limit of {limits.NESTING} levels. Flatten it.")
    if not _is_nested(space):
        yield path, space
    for key, part in _children(space).items() if _is_nested(space) else ():
        yield from _leaves(part, (*path, key), name)


def _is_image(space: gym.Space) -> bool:
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) in (2, 3) and sorted(shape)[-2] >= _SMALLEST_IMAGE_SIDE


def _is_vector(space: gym.Space) -> bool:
    shape = space.shape or ()
    return isinstance(space, _NUMERIC) and not (_is_image(space) or (len(shape) > 2 and np.prod(shape) >= 1024))


def _vector_shape(space: gym.Space, what: str) -> tuple[int, ...]:
    if not isinstance(space, _NUMERIC):
        raise InputError(f"{what} is a {type(space).__name__} space. Encode it as a Box of numbers.")
    if not _is_vector(space):
        raise InputError(
            f"{what} looks like an image (shape {space.shape}). Encode it as a feature vector in a wrapper, or "
            "give it as uint8 [height, width, channels]: the hindsight learners take such entries of a goal task, "
            "and dqn takes an observation that is one such image."
        )
    return tuple(space.shape or ())
