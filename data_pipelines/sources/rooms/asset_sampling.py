"""Samples labelled furniture from the procedural generators or from the user's assets."""

from collections.abc import Callable, Sequence

from numpy.random import Generator

from data_pipelines.sources.rooms import beds, chairs, sofas, tables, televisions
from data_pipelines.sources.rooms.assets import Asset, fit_asset
from data_pipelines.sources.rooms.objects import ObjectModel
from data_pipelines.sources.rooms.priors import Role, Size, sample_size

ASSET_PROBABILITY = 0.6

FURNITURE_GENERATORS: dict[Role, Callable[[Generator, Size], ObjectModel]] = {
    Role.BED: beds.generate_bed,
    Role.CHAIR: chairs.generate_chair,
    Role.OFFICE_CHAIR: chairs.generate_office_chair,
    Role.ARMCHAIR: sofas.generate_armchair,
    Role.DESK: tables.generate_desk,
    Role.SOFA: sofas.generate_sofa,
    Role.DINING_TABLE: tables.generate_table,
    Role.COFFEE_TABLE: tables.generate_table,
    Role.SIDE_TABLE: tables.generate_table,
    Role.TELEVISION: televisions.generate_television,
    Role.MONITOR: televisions.generate_television,
}


def sample_furniture(rng: Generator, role: Role, assets: Sequence[Asset] = ()) -> ObjectModel:
    """Samples a furniture model.

    Args:
        rng: The random generator.
        role: The object's function, which determines its class and size distribution.
        assets: Assets to use instead of a procedural model, with probability `ASSET_PROBABILITY`,
            if one has the role's class and proportions.

    Returns:
        A labelled model, in metres.
    """
    candidates = [asset for asset in assets if asset.label == role.label]
    if candidates and rng.random() < ASSET_PROBABILITY:
        for index in rng.permutation(len(candidates)):
            if model := fit_asset(rng, candidates[index], role):
                return model
    return FURNITURE_GENERATORS[role](rng, sample_size(rng, role))
