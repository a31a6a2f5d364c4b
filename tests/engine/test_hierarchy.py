import numpy as np
import pytest

from modeseek.engine.structures.disjoint import roots_of
from modeseek.engine.structures.hierarchy import RULES, Hierarchy
from reference import megret


def tree_of(parent, birth, end):
    parent, birth = np.array(parent), np.array(birth, float)
    return Hierarchy(parent, birth, np.where(parent == np.arange(parent.size), end, birth[parent]))


def random_tree(seed):
    rng = np.random.default_rng(seed)
    parent = list(range(25))
    birth = [1.0] * 25
    alive = list(range(25))
    while len(alive) > 1 + seed % 3:
        for _ in range(min(rng.integers(2, 5), len(alive))):
            parent[alive.pop(rng.integers(len(alive)))] = len(parent)
        alive.append(len(parent))
        parent.append(len(parent))
        birth.append(birth[-1] + rng.exponential() ** 2)
    return tree_of(parent, birth, birth[-1] + rng.exponential(9))


#  end          |
#  10      _____7_____
#   9   ___6___       |
#      |       |      |
#   2  |     __5__    |
#   1  0    1  2  3   4
@pytest.mark.parametrize(
    ("end", "rule", "nodes"),
    [
        (16, "top_level", [7] * 5),  # 6 is more than the mean of 1 and 9
        (16, "multilevel", [0, 5, 5, 5, 4]),  # node 6 goes, and 6 is less than the mean of 8, 7 and 9
        (18.5, "multilevel", [7] * 5),
        (18.5, "longest_lifetime", [0, 5, 5, 5, 4]),  # leaf 4 lives for 9
        (19, "longest_lifetime", [7] * 5),
        (11, "top_level", [0, 5, 5, 5, 4]),
    ],
)
def test_the_rules_differ_on_a_drawn_tree(end, rule, nodes):
    assert tree_of([6, 5, 5, 5, 7, 6, 7, 7], [1, 1, 1, 1, 1, 2, 9, 10], end).simplified(rule).tolist() == nodes


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("kind", ["linear", "log"])
def test_simplifications_agree_with_the_reference(seed, kind):
    tree = random_tree(seed)
    lifetime = tree.death - tree.birth if kind == "linear" else np.log(tree.death / tree.birth)
    for rule in RULES:
        assert set(tree.simplified(rule, kind)) == megret.SIMPLIFICATIONS[rule](tree.parent, lifetime)


@pytest.mark.parametrize("seed", range(8))
def test_cuts_agree_with_walking_up_the_tree(seed):
    tree = random_tree(seed)
    heights = [0, *tree.birth[24:], *(tree.birth[24:] + 1e-9), 1e9]
    cuts = [[megret.holder(leaf, tree.parent, tree.birth, height) for leaf in range(25)] for height in heights]
    assert [tree.at_height(height).tolist() for height in heights] == cuts
    for count in range(1, 28):
        expected = max((cut for cut in cuts if len(set(cut)) <= count), key=lambda cut: len(set(cut)), default=cuts[-1])
        assert tree.with_regions(count).tolist() == expected


def ancestors(node, parent):
    """List a node and all above it, the root last."""
    path = [node]
    while parent[path[-1]] != path[-1]:
        path.append(parent[path[-1]])
    return path


@pytest.mark.parametrize("seed", range(6))
def test_common_ancestors_and_roots_agree_with_walking_up_the_tree(seed):
    tree = random_tree(seed)
    paths = [ancestors(node, tree.parent) for node in range(tree.parent.size)]
    first, second = np.indices((len(paths), len(paths))).reshape(2, -1)
    expected = [min(set(paths[a]) & set(paths[b]), default=-1) for a, b in zip(first, second, strict=True)]
    assert tree.common_ancestors(first, second).tolist() == expected
    assert roots_of(tree.parent).tolist() == [path[-1] for path in paths]
