"""Where voxels lie in a patient: the matrix `Facts.voxel_to_patient`, and the spacing that follows from it."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.description import Facts
from modeseek.core.errors import InputError
from modeseek.core.units import pixel_size_facts, with_z_step

_LEAST_COSINE = 0.999  # between two axes that run the same way: 2.6 degrees


def spacing_facts(height: float, width: float, z_step: float | None, unit: str) -> Facts:
    """Headers have float32 or short decimals, so further digits are noise."""
    size = pixel_size_facts(f"{height:.6g}", f"{width:.6g}", unit)
    return with_z_step(size, z_step and f"{z_step:.6g}", unit)


def placed_facts(voxel_to_patient: Array, unit: str, *, is_stack: bool) -> Facts:
    """The step is taken square to the slices, so that volumes are right where a tilted gantry shears the stack."""
    across, down, onward = voxel_to_patient[:3, :3].T
    normal = np.cross(across, down)
    z_step = float(onward @ normal / np.linalg.norm(normal)) if is_stack else None
    facts = spacing_facts(float(np.linalg.norm(down)), float(np.linalg.norm(across)), z_step, unit)
    return facts.model_copy(update={"voxel_to_patient": voxel_to_patient.tolist()})


def require_same_directions(image: Facts, other: Facts) -> None:
    """Converters often flip an axis, which no size shows. The error goes on from the name of the other file."""
    if image.voxel_to_patient is None or other.voxel_to_patient is None:
        return
    n_axes = 3 if image.z_step and other.z_step else 2
    ours, theirs = (np.array(facts.voxel_to_patient)[:3, :n_axes] for facts in (image, other))
    cosines = (ours * theirs).sum(axis=0) / np.linalg.norm(ours, axis=0) / np.linalg.norm(theirs, axis=0)
    if turned := [axis for axis, cosine in zip("xyz", cosines, strict=False) if cosine < _LEAST_COSINE]:
        raise InputError(
            f"is flipped or turned against the image, along {' and '.join(turned)}. "
            "Resample it to the image's grid, as with 3D Slicer."
        )
