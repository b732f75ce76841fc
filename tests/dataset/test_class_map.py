"""One rule says which names are the same, and a name is never taken for a number."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from support.images import encode, textured
from support.records import write_records
from support.suggestions import names_of
from tonearm._schema.class_map import ClassMap

NAMES = st.lists(
    st.sampled_from(["cat", "dog", "sea lion", "0", "1", "2", "10", "007", "7", "3a", "A", "a"]),
    min_size=1,
    max_size=5,
    unique=True,
)


@pytest.mark.parametrize("other", ["Sea_Lion", " sea  lion", "SEA LION"])
def test_case_spaces_and_underscores_make_no_other_class(other):
    assert ClassMap(["cat", "sea lion"]).find(other) == 1


def test_accents_match_in_either_form_and_single_letters_keep_their_case():
    classes = ClassMap(["caf\u00e9", "a"])
    assert [classes.find(name) for name in ("cafe\u0301", "cafe", "a", "A")] == [0, None, 1, None]


def test_spellings_that_one_list_tells_apart_stay_apart():
    both, one = ClassMap(["Turkey", "turkey"]), ClassMap(["turkey"])
    assert (both.matches(one), one.matches(both)) == ({0: 1}, {1: 0})
    assert ClassMap.join([ClassMap(["ant"]), both, one]).listed() == ["ant", "Turkey", "turkey"]


def test_a_class_with_no_name_matches_no_name():
    gaps = ClassMap({1: "cat"}, 3)
    assert gaps.captions() == ["0", "cat", "2"]
    assert ClassMap(gaps.captions()) == gaps != ClassMap(["0", "cat", "2"])
    assert (gaps.find("2"), ClassMap(["2", "cat"]).matches(gaps)) == (None, {1: 1})


def test_a_name_that_occurs_twice_matches_only_in_its_own_place():
    twice = ClassMap(["crane", "ant", "crane"])
    assert twice.matches(twice) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(tonearm.UsageError, match="Two classes are called 'crane'"):
        twice.matches(ClassMap(["ant", "crane"]))


@pytest.mark.parametrize(
    ("texts", "given", "numbers"),
    [
        (["10", "2", "2.0"], None, [10, 2, 2]),
        (["10", "2", "b"], None, [0, 1, 2]),
        (["007", "7"], None, [0, 1]),
        (["1", "0", ""], ["cat", "dog"], [1, 0, -1]),
        (["1", "2"], ["1", "2", "bad"], [0, 1]),
    ],
)
def test_texts_are_numbered(texts, given, numbers):
    _, found = ClassMap.of_labels(texts, given and ClassMap(given))
    assert [found[text] for text in texts] == numbers


@pytest.mark.parametrize(
    ("texts", "given"), [(["0", "1"], ["1", "2", "bad"]), (["cat", "0"], ["cat"])]
)
def test_labels_are_all_names_or_all_numbers(texts, given):
    with pytest.raises(tonearm.UsageError):
        ClassMap.of_labels(texts, ClassMap(given))


@given(st.lists(NAMES, min_size=1, max_size=4))
def test_a_join_has_every_name_once_and_keeps_the_first_numbers(lists):
    maps = list(map(ClassMap, lists))
    joined = ClassMap.join(maps)
    assert joined.listed()[: len(lists[0])] == lists[0]
    assert sorted(joined.listed()) == sorted({name for names in lists for name in names})
    assert ClassMap.from_dict(joined.to_dict()) == joined
    for one, names in zip(maps, lists, strict=True):
        assert [joined.names[number] for number in joined.matches(one).values()] == names


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["after", "before", "relabel", "subset"]), NAMES), max_size=4
    ),
    NAMES,
)
def test_through_any_concat_relabelling_or_subset_every_image_keeps_its_name(
    tmp_path_factory, steps, truth
):
    def named(names):
        rows = ({"image": encode(textured(4, 4)), "label": n} for n in range(len(names)))
        path = write_records(tmp_path_factory.mktemp("set") / "a", rows)
        return tonearm.Dataset(path, classes=names)

    data = named(truth)
    for step, names in steps:
        if step == "after":
            data, truth = tonearm.concat([data, named(names)]), truth + names
        elif step == "before":
            data, truth = tonearm.concat([named(names), data]), names + truth
        elif step == "relabel":
            truth = [names[0], *truth[1:]]
            data = data.with_labels(truth)
        else:
            data, truth = data.subset(np.arange(len(data))[::-2]), truth[::-2]
        assert names_of(data) == [data.classes[label] for _, label in data] == truth
