"""Cross-validation folds."""

import itertools
from collections import Counter

import numpy as np
import pytest

import streamseg as ss
from streamseg._listings.sequence import SequenceListing
from streamseg._pipe.pipe import listed_pipe


def patients(sizes, sick=()):
    return [
        ss.Sample(f"{patient}/{n}", label=int(patient in sick), extras={"patient": patient})
        for patient, size in enumerate(sizes)
        for n in range(size)
    ]


def validated(pairs):
    return [sorted(sample.key for sample in validation) for _, validation in pairs]


def test_each_sample_is_validated_once_and_no_patient_is_on_both_sides():
    samples = patients([9, 3, 14, 7, 7, 1, 5])
    pairs = ss.sources.samples(samples).folds(3, group="patient")
    assert sorted(itertools.chain(*validated(pairs))) == sorted(sample.key for sample in samples)
    for train, validation in pairs:
        assert len(train) + len(validation) == len(samples)
        assert {s.extras["patient"] for s in train}.isdisjoint(s.extras["patient"] for s in validation)
    assert validated(ss.sources.samples(samples[::-1]).shuffle().folds(3, group="patient")) == validated(pairs)


@pytest.mark.parametrize("seed", range(8))
def test_a_handful_of_patients_is_as_even_as_trying_every_way(seed):
    sizes = np.random.default_rng(seed).integers(1, 40, 8)
    ways = np.array(list(itertools.product(range(3), repeat=8)))
    best = (((ways[:, None] == np.arange(3)[:, None]) @ sizes) ** 2).sum(1).min()
    pairs = ss.sources.samples(patients(sizes.tolist())).folds(3, group="patient", seed=seed)
    assert sum(len(validation) ** 2 for _, validation in pairs) == best


def test_every_fold_gets_one_of_the_few_sick_patients():
    source = ss.sources.samples(patients([4, 5, 6, 20, 18, 3, 9, 12, 7], sick=(0, 1, 5)))
    for _, validation in source.folds(3, group="patient", stratify=True):
        assert len({sample.extras["patient"] for sample in validation if sample.label}) == 1


@pytest.mark.parametrize("count", [33, 1003])
def test_single_samples_differ_by_at_most_one_in_size_and_in_each_class(count):
    labels = np.random.default_rng(0).choice(4, count, p=[0.6, 0.25, 0.1, 0.05]).tolist()
    source = ss.sources.samples([ss.Sample(label=label) for label in labels])
    pairs = source.folds(5, stratify="label")
    counts = np.array([np.bincount([s.label for s in validation], minlength=4) for _, validation in pairs])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(1)) <= 1
    assert validated(source.folds(5, stratify=True, seed=1)) != validated(pairs)


def test_measures_and_sets_of_classes_are_spread():
    source = ss.sources.samples([ss.Sample(extras={"age": n + 0.5, "tags": {n % 2, 2 + n % 5}}) for n in range(40)])
    for _, validation in source.folds(4, stratify="age"):
        assert sorted(sample.extras["age"] // 4 for sample in validation) == list(range(10))
    for _, validation in source.folds(4, stratify="tags"):
        tags = Counter(tag for sample in validation for tag in sample.extras["tags"])
        assert tags == {0: 5, 1: 5, 2: 2, 3: 2, 4: 2, 5: 2, 6: 2}


def test_a_listings_own_groups_hold_through_joins_and_tiles():
    class Volumes(SequenceListing):
        def group(self, index):
            return f"volume {index // 4}"

    slices = [ss.Sample(image=np.zeros((4, 8, 3), np.uint8), extras={"volume": n // 4}) for n in range(40)]
    source = listed_pipe(Volumes(slices), "volumes", is_decoded=True)
    for pipe in (source, ss.concat([source.tiles(height=4, width=4), source])):
        for one, other in (pipe.split((0.5, 0.5)), *pipe.folds(3)):
            assert {s.extras["volume"] for s in one}.isdisjoint(s.extras["volume"] for s in other)


def test_the_folds_never_change():
    pairs = ss.sources.samples([ss.Sample() for _ in range(7)]).folds(3)
    assert validated(pairs) == [["1", "3", "6"], ["0", "2"], ["4", "5"]]


def test_what_cannot_be_folded_is_refused():
    with pytest.raises(ValueError, match="at least 3 groups or samples, but there are 2"):
        ss.sources.samples(patients([5, 5])).folds(3, group="patient")
    with pytest.raises(ValueError, match="has no class before decode"):
        ss.sources.samples([ss.Sample(), ss.Sample()]).folds(2, stratify=True)
