"""Whether the engine can apply a model. Kernels do not check bounds, so no network of another size may reach them."""

from modeseek.config.model import Model, ModelReference
from modeseek.core.errors import SettingsError
from modeseek.core.predictors import ClassPredictor, InstancePredictor, Network
from modeseek.engine.predict import maps, objects, patch_features, pixel_features


def usable_predictor(model: Model | ModelReference) -> InstancePredictor | ClassPredictor:
    if isinstance(model, ModelReference):
        raise SettingsError(
            f"These settings are from a store that has lost its copy of the model {model.name}. "
            "Set model to that model's file."
        )
    predictor = model.predictor
    takes_the_channels = predictor.projection.shape[1] == model.n_channels + 1
    if not takes_the_channels or any((net.n_inputs, net.n_outputs) != size for net, size in _sizes(predictor)):
        raise SettingsError(
            f"{model.name}: the networks of this model do not fit the features of this modeseek. "
            "Use the release that made it, or make it again with `modeseek learn`."
        )
    return predictor


def _sizes(predictor: InstancePredictor | ClassPredictor) -> list[tuple[Network, tuple[int, int]]]:
    """Pair each network with the numbers of inputs and outputs that it must have."""
    n_planes = len(predictor.projection)
    if isinstance(predictor, ClassPredictor):
        size = (len(patch_features.feature_names(n_planes)), len(predictor.classes))
        return [(network, size) for network in predictor.networks]
    first_round, second_round = predictor.pixels
    n_features = pixel_features.n_features(n_planes)
    return [
        (first_round, (n_features, maps.N_OUTPUTS)),
        (second_round, (n_features + pixel_features.n_features(maps.N_DRAFT_PLANES), maps.N_OUTPUTS)),
        (predictor.merging, (objects.N_PAIR_FEATURES, 1)),
        (predictor.choice, (objects.N_NODE_FEATURES, len(objects.MATCH_IOUS))),
    ]
