"""The one order of work. `segment`, an image's task and the tasks of a tiled image all run this list."""

from modeseek.config import Config
from modeseek.config.levels import Base
from modeseek.core.predictors import InstancePredictor
from modeseek.engine.levels import CLASS_LEVEL, levels_stage
from modeseek.engine.measure.stages import measuring_stages
from modeseek.engine.merge_tree.stages import MERGE_TREE, PATCHES
from modeseek.engine.predict.classes import classes_stages
from modeseek.engine.predict.instances import instances_stages
from modeseek.engine.presegment.stages import PRE, filter_stage
from modeseek.engine.scale_tree.stages import clustering_stage
from modeseek.engine.staging.slots import CONVERGENCE, FILTERED, LABELS
from modeseek.engine.staging.stage import Stage
from modeseek.engine.usable import usable_predictor
from modeseek.engine.values.stages import reading_stage


def stages_for(config: Config) -> list[Stage]:
    """List the stages that the levels need. Each comes after those that give what it needs."""
    bases = config.bases
    needs_patches = Base.PATCHES in config.needed_bases

    # Choose the value scale.
    stages = [reading_stage((FILTERED, CONVERGENCE, LABELS) if config.has_filtered else (LABELS,))]

    # Make each base, and then the tables from it to its levels.
    if Base.PRE in bases or needs_patches:
        stages += [filter_stage(config)]
    if Base.PRE in bases:
        stages += [PRE, levels_stage(Base.PRE)]
    if needs_patches:
        stages += [PATCHES, MERGE_TREE]
    if Base.PATCHES in bases:
        stages += [levels_stage(Base.PATCHES)]
    if Base.MODES in bases:
        stages += [clustering_stage(Base.MODES, config), levels_stage(Base.MODES)]
    if Base.FIXED in bases:
        stages += [clustering_stage(Base.FIXED, config), levels_stage(Base.FIXED)]
    if config.model:
        predictor = usable_predictor(config.model)
        if isinstance(predictor, InstancePredictor):
            stages += [*instances_stages(predictor, config), levels_stage(Base.INSTANCES)]
        else:
            stages += [*classes_stages(predictor), CLASS_LEVEL]

    # Paint the levels, and measure their regions.
    return stages + measuring_stages(bases)
