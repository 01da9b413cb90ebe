import json

import numpy as np
import pytest
import shapely

from hepascope.errors import InputError
from hepascope.tissue.classes import CLASSES, PATTERNS
from hepascope.tissue.classifier import ClassifierCard, linear_classifier
from hepascope.tissue.maps import map_from_features
from hepascope.tissue.teaching import annotated_tiles, fit_head, name_patterns, write_names_template

FOUND = linear_classifier(ClassifierCard(source="patterns", outputs=PATTERNS[:3]), np.eye(3), np.zeros(3))
STRIPES = np.repeat([[0, 0, 2, 2, 7, 7]], 6, axis=0)


@pytest.fixture
def named(tmp_path):
    def name(text):
        (tmp_path / "names.csv").write_text(text, encoding="utf-8")
        return name_patterns(FOUND, tmp_path / "names.csv")

    return name


@pytest.mark.parametrize(
    "text",
    [
        "pattern,class\npattern 1,tumour\npattern 2,fibrosis\npattern 3,tumour\n",
        "Pattern;Tissue class;notes\n３;Ｔｕｍｏｒ;\n1;HCC;big cells\n2;Stroma;\n;;checked\n",
        "My names\n\nname\tPATTERN\n TUMOUR \tPattern_01\n纤维化\t2.0\ntumor\tP3\ntumour\t3\n",
    ],
)
def test_a_table_as_people_type_it_names_the_patterns(named, text):
    classifier = named(text)
    assert classifier.classes == CLASSES
    assert classifier.classify(np.eye(3)).argmax(axis=1).tolist() == [0, 2, 0]
    assert classifier.finds("tumour")
    assert not classifier.finds("necrosis")


def test_the_template_works_once_filled_in_and_only_for_its_own_patterns(named, tmp_path):
    write_names_template(tmp_path / "template.csv", FOUND)
    template = (tmp_path / "template.csv").read_text()
    with pytest.raises(InputError, match="no class to pattern 1, pattern 2, pattern 3"):
        named(template)
    assert named(template.replace(",,", ",fat,")).card.outputs == ("steatosis",) * 3
    with pytest.raises(InputError, match="other patterns"):
        named(template.replace(",,", ",fat,").replace(FOUND.id, "0123456789ab"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,tumour\n2,blood\n3,fat", "'blood' is not a tissue class.*tumour, empty, fibrosis.*steatosis"),
        ("1,tumour\n2,tumour?\n3,fat", "'tumour\\?' is not a tissue class"),
        ("1,tumour\n2,-tumour\n3,fat", "'-tumour' is not a tissue class"),
        ("1,tumour\n2,\n3,fat", "no class to pattern 2\\."),
        ("1,tumour\n1,fat\n2,fat\n3,fat", "pattern 1 both tumour and steatosis"),
        ("0,tumour\n1,fat\n2,fat", "'0' is not a pattern.*1 to 3"),
        ("1-2,tumour\n3,fat", "'1-2' is not a pattern"),
        ("1,glass\n2,empty\n3,Artifact", "every pattern empty"),
    ],
)
def test_a_wrong_table_is_explained(named, rows, message):
    with pytest.raises(InputError, match=message):
        named(f"pattern,class\n{rows}\n")


def test_a_table_without_its_header_is_refused(named):
    with pytest.raises(InputError, match="needs the columns"):
        named("1,tumour\n2,fat\n3,fat\n")


@pytest.fixture
def annotated(tmp_path, write_tiles):
    def annotate(slide, columns, **tiles):
        """`columns` gives each name its first and last column of tiles, in the top half of the slide."""
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(shapely.box(first * 448, 0, (last + 1) * 448, 3 * 448)),
                "properties": {"classification": {"name": name}},
            }
            for name, (first, last) in columns.items()
        ]
        (tmp_path / "a.geojson").write_text(json.dumps(features))
        origin = 448 * np.array(tiles.get("first_cell", (0, 0)))
        return annotated_tiles(write_tiles(slide, STRIPES, **tiles), tmp_path / "a.geojson", origin)

    return annotate


def test_a_head_learns_outlined_classes_and_is_scored_on_other_patients(annotated, write_tiles):
    both = {"Tumor": (0, 0), "tumour": (1, 1), "Stroma": (2, 3), "Region*": (0, 9)}
    slides = [annotated("a", both), annotated("b", both, first_cell=(7, 30)), annotated("c", both | {"fat": (4, 5)})]
    head, scores = fit_head(slides, patients=["A", "B", "C"])
    assert np.array_equal(map_from_features(head, write_tiles("new", STRIPES)).labels, STRIPES)
    assert scores.astype(object).fillna("missing").to_numpy().tolist() == [
        ["tumour", 18, 3, 18, 1],
        ["fibrosis", 18, 3, 18, 1],
        ["steatosis", 6, 1, 0, "missing"],
    ]


def test_slides_that_contradict_each_other_score_nothing(annotated):
    slides = [annotated("a", {"tumour": (0, 1), "fat": (4, 5)}), annotated("b", {"fat": (0, 1), "tumour": (4, 5)})]
    assert fit_head(slides, ["A", "B"])[1]["accuracy"].tolist() == [0, 0]


def test_one_patient_gives_a_head_but_no_accuracy(annotated, write_tiles):
    head, scores = fit_head([annotated(name, {"normal": (0, 1), "fat": (4, 5)}) for name in "ab"], ["A", "A"])
    assert map_from_features(head, write_tiles("new", [[0, 7]])).labels.tolist() == [[5, 7]]
    assert scores["accuracy"].isna().all()


def test_unusable_annotations_are_explained(annotated):
    with pytest.raises(InputError, match="Only tumour"):
        fit_head([annotated("a", {"tumour": (0, 1)})], ["A"])
    with pytest.raises(InputError, match="belongs to this slide"):
        annotated("a", {"tumour": (50, 60)})
    with pytest.raises(InputError, match=r"a\.geojson, 'UT' is not a tissue class"):
        annotated("a", {"UT": (0, 1)})
    with pytest.raises(InputError, match="No slide has annotations"):
        fit_head([], [])
