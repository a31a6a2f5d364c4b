"""The one order of work. `segment`, an image's task and the tasks of a tiled image all run this list."""

from modeseek.config import Config, SetConfig
from modeseek.config.levels import Base
from modeseek.core.predictors import ClassPredictor
from modeseek.engine.levels import levels_stage, numbered_level
from modeseek.engine.measure.stages import measuring_stages
from modeseek.engine.merge_tree.even_stages import even_stages
from modeseek.engine.merge_tree.stages import MERGE_TREE, PATCHES
from modeseek.engine.objects.measuring import detail_stages, quality_stage
from modeseek.engine.objects.stages import set_stages
from modeseek.engine.predict.classes import class_stages
from modeseek.engine.predict.instances import instances_stages
from modeseek.engine.predict.patch_classes import patch_class_stages
from modeseek.engine.presegment.stages import filter_stage, pre_stage
from modeseek.engine.scale_tree.stages import clustering_stage
from modeseek.engine.staging.slots import CONFIDENCE, CONVERGENCE, FILTERED, LABELS, numbered_base
from modeseek.engine.staging.stage import Stage
from modeseek.engine.usable import usable_predictor
from modeseek.engine.values.stages import reading_stage


def stages_for(config: Config) -> list[Stage]:
    """List the stages that the levels need. Each comes after those that give what it needs.

    The settings are those of one part of a result, as `Config.settings_of` gives them.
    """
    bases = config.bases
    predictor = usable_predictor(config.model) if config.model else None
    is_by_patches = isinstance(predictor, ClassPredictor) and predictor.pixels is None
    needs_patches = Base.PATCHES in bases or is_by_patches

    # Choose the value scale.
    if not bases:  # all levels are named sets
        return [reading_stage(())]
    outputs = [FILTERED, CONVERGENCE, LABELS] if config.has_filtered else [LABELS]
    if Base.CLASSES in bases:
        outputs.append(CONFIDENCE)
    stages = [reading_stage(tuple(outputs))]

    # Make each base, and then the tables from it to its levels.
    if Base.PRE in bases or needs_patches:
        stages += [filter_stage(config)]
    if Base.PRE in bases:
        stages += [pre_stage(config), levels_stage(Base.PRE)]
    if needs_patches:
        stages += [PATCHES, MERGE_TREE]
    if Base.PATCHES in bases:
        stages += [levels_stage(Base.PATCHES)]
    if Base.EVEN in bases:
        stages += even_stages(config)
    if Base.MODES in bases:
        stages += [clustering_stage(Base.MODES, config), levels_stage(Base.MODES)]
    if Base.FIXED in bases:
        stages += [clustering_stage(Base.FIXED, config), levels_stage(Base.FIXED)]
    if isinstance(predictor, ClassPredictor):
        stages += patch_class_stages(predictor) if is_by_patches else class_stages(predictor)
        stages += [numbered_level(Base.CLASSES)]
    elif isinstance(config, SetConfig) and numbered_base(config):
        stages += [*set_stages(config, predictor), numbered_level(Base.INSTANCES)]
    elif predictor:
        stages += [*instances_stages(predictor, config), levels_stage(Base.INSTANCES)]

    # Judge the field, paint the levels, and measure their regions.
    if is_judged(config):
        stages += [quality_stage(Base.CLASSES if Base.CLASSES in bases else Base.INSTANCES)]
    if has_details(config):
        assert isinstance(config, SetConfig)
        stages += detail_stages(has_parent=bool(config.own.parent), is_volume=config.input.volumes)
    return stages + measuring_stages(config)


def all_stages(config: Config) -> list[Stage]:
    """The stages of all parts, for their costs."""
    return [stage for part in config.parts for stage in stages_for(config.settings_of(part))]


def is_judged(config: Config) -> bool:
    """Tell whether a part finds objects or classes in some channels, so that their quality matters."""
    return bool(config.model or (isinstance(config, SetConfig) and (config.own.channels or config.own.method)))


def has_details(config: Config) -> bool:
    return isinstance(config, SetConfig) and Base.INSTANCES in config.bases and config.output.regions
