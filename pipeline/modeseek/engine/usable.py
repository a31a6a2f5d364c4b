"""Whether the engine can apply a model. Kernels do not check bounds, so no network of another size may reach them."""

from modeseek.config.model import Model, ModelReference
from modeseek.core.errors import SettingsError
from modeseek.core.predictors import ClassPredictor, InstancePredictor, Network, PixelNetworks
from modeseek.engine.methods import methods_of_models
from modeseek.engine.predict import objects, patch_features, perceptrons
from modeseek.engine.predict.convolutions import SHIFT_NETWORK, SIZE_NETWORK


def usable_predictor(model: Model | ModelReference) -> InstancePredictor | ClassPredictor:
    if isinstance(model, ModelReference):
        raise SettingsError(
            f"These settings are from a store that has lost its copy of the model {model.name}. "
            "Set model to that model's file."
        )
    methods = methods_of_models()
    if changed := [name for name, version in model.methods.items() if methods.get(name) != version]:
        raise SettingsError(
            f"{model.name} was learned with another version of these methods: {', '.join(changed)}. "
            "Use the release that made it, or make it again with `modeseek learn`."
        )
    predictor = model.predictor
    takes_the_channels = predictor.projection.shape[1] == model.n_channels + 1
    if isinstance(predictor, ClassPredictor) and predictor.pixels:
        usual = predictor.pixels.usual
        takes_the_channels &= {*usual.whitening.shape, usual.centres.shape[1]} == {model.n_channels}
    perceptrons_fit = all((net.n_inputs, net.n_outputs) == size for net, size in _sizes(predictor))
    if not (takes_the_channels and perceptrons_fit and _convolutions_fit(predictor)):
        raise SettingsError(
            f"{model.name}: the networks of this model do not fit the features of this modeseek. "
            "Use the release that made it, or make it again with `modeseek learn`."
        )
    return predictor


def _sizes(predictor: InstancePredictor | ClassPredictor) -> list[tuple[Network, tuple[int, int]]]:
    """Pair each perceptron with the numbers of inputs and outputs that it must have."""
    n_planes = len(predictor.projection)
    if isinstance(predictor, ClassPredictor):
        size = (len(patch_features.feature_names(n_planes)), len(predictor.classes))
        n_channels = predictor.projection.shape[1] - 1
        of_pixels = [(predictor.pixels.network, (n_channels, len(predictor.classes)))] if predictor.pixels else []
        return [(network, size) for network in predictor.networks] + of_pixels
    sizes = [
        (predictor.merging, (objects.N_PAIR_FEATURES, 1)),
        (predictor.choice, (objects.N_NODE_FEATURES, len(objects.MATCH_IOUS))),
    ]
    if not isinstance(predictor.pixels, PixelNetworks):
        first_round, second_round = predictor.pixels
        n_of_image = perceptrons.n_features(n_planes)
        n_of_draft = perceptrons.n_features(perceptrons.N_DRAFT_PLANES)
        sizes.append((first_round, (n_of_image, perceptrons.N_OUTPUTS)))
        sizes.append((second_round, (n_of_image + n_of_draft, perceptrons.N_OUTPUTS)))
    return sizes


def _convolutions_fit(predictor: InstancePredictor | ClassPredictor) -> bool:
    if isinstance(predictor, ClassPredictor) or not isinstance(predictor.pixels, PixelNetworks):
        return True
    for network, architecture in ((predictor.pixels.shifts, SHIFT_NETWORK), (predictor.pixels.sizes, SIZE_NETWORK)):
        wanted = {name: layer.shape for name, layer in architecture.layers.items()}
        if network and {name: matrix.shape for name, matrix in network.layers.items()} != wanted:
            return False
    return len(predictor.projection) in (1, 3)
