from itertools import product

import numpy as np
import pytest

from numeth_cli.errors import SpecError

NODES = "*NODE\n1, 0, 0\n2, 2, 0\n3, 2, 1\n4, 0, 1\n"
ELEMENT = "*ELEMENT, TYPE=DC2D4, ELSET=plate\n1, 1, 2, 3, 4\n"
ROOT = "*NSET, NSET=root\n1, 4\n"
PLATE = NODES + ELEMENT + ROOT
PART = f"*Part, name=P\n{PLATE}*End Part\n"
CORNERS = [(0, 0, 0), (1, 0, 0), (1, 2, 0), (0, 2, 0), (0, 0, 3), (1, 0, 3), (1, 2, 3), (0, 2, 3)]


def format_nodes(points):
    rows = (", ".join(map(str, (i + 1, *point))) for i, point in enumerate(points))
    return "*NODE\n" + "\n".join(rows) + "\n"


def format_set(name, labels):
    return f"*NSET, NSET={name}\n" + ", ".join(map(str, labels)) + "\n"


@pytest.fixture
def integrate_deck(solve, tmp_path):
    """Integrate u = `field` over regions and boundaries of a deck."""

    def integrate_deck(deck, *names, field=1, **keys):
        (tmp_path / "part.inp").write_text(deck, encoding="utf-8")
        result = solve(
            mesh={"file": "part.inp"},
            boundaries={"all": {"dirichlet": field}},
            outputs={f"m{i}": {"integral": name} for i, name in enumerate(names)},
            **keys,
        )
        return pytest.approx(list(result["outputs"].values()))

    return integrate_deck


@pytest.mark.parametrize(
    "deck",
    [
        PLATE,
        "\ufeff" + PLATE.lower().replace("\n", " \r\n "),
        "*NODE, NSET=n,\n1,,\n2, 2.d0,,\n** comment\n\n3, 20.-1, .1D+1\n4,,1,0,0,0,1\n"
        + ELEMENT
        + ROOT,
        NODES + '*Element, type=CPS4R,\n elset="plate"\n1, 1, 2,\n3, 4, 0, 0\n' + ROOT,
        NODES + ELEMENT + "*NSET, NSET=a, GEN\n1, 4, 3\n*NSET, NSET=root,\nA\n*NODE PRINT, NSET=a",
        PLATE.replace("2, 2, 0", "2, 9, 9") + "*NODE\n2, 2, 0\n",
        NODES + "*ELEMENT, TYPE=CPS4, ELSET=plate\n1, 1, 2, 3, 3\n2, 1, 1, 3, 4\n" + ROOT,
        NODES + "*SURFACE, NAME=root\nplate, S4\n" + ELEMENT,
        NODES + ELEMENT + "*NSET, NSET=root\n2\n*SURFACE, NAME=root, TYPE=NODE\n1, 1.\n4\n",
        PART,
    ],
)
def test_equivalent_decks(integrate_deck, deck):
    assert integrate_deck(deck, "plate", "root", field="1 + x") == [4, 1]


def test_instances_are_translated_then_rotated(integrate_deck):
    deck = PART + (
        "*Assembly, name=A\n*Instance, name=one, part=P\n*End Instance\n"
        "*Instance, name=two, part=p\n10, 0, 0\n1, 0, 0, 1, 0, 1, 90\n*End Instance\n"
        "*Nset, nset=root, instance=two\n1, 2\n*Nset, nset=both\none.root, two.1, two.4\n"
        "*End Assembly"
    )
    # The second plate spans 0 < x < 1 and 9 < y < 11.
    names = "one.plate", "two.plate", "two.root", "root", "both"
    assert integrate_deck(deck, *names, field="y") == [1, 20, 9, 20, 9.5]
    with pytest.raises(SpecError, match="no region or boundary is named 'plate'"):
        integrate_deck(deck, "plate")


def test_local_and_cylindrical_coordinates(integrate_deck):
    triangle = "*ELEMENT, TYPE=DC2D3\n1, 1, 2, 3\n"
    nodes = "*NODE, SYSTEM=C\n1, 0, 0\n2, 3, 0\n3, 2, 90\n"
    # The vertices are (5, 1), (5, 4) and (3, 1).
    deck = "*SYSTEM\n5, 1, 0, 5, 2, 0\n0, 1, 0\n" + nodes + triangle
    assert integrate_deck(deck, "domain", field="x + 10*y") == [13 + 60]


@pytest.mark.parametrize(
    ("element", "areas"),
    [
        ("C3D8\n1, 1, 2, 3, 4, 5, 6, 7, 8", [2, 2, 3, 6, 3, 6]),
        ("C3D6\n1, 1, 2, 4, 5, 6, 8", [1, 1, 3, 3 * 5**0.5, 6]),
        ("C3D4\n1, 1, 2, 4, 5", [1, 1.5, 3.5, 3]),
    ],
)
def test_surface_face_identifiers(integrate_deck, element, areas):
    faces = [f"S{i + 1}" for i in range(len(areas))]
    surfaces = "".join(f"*SURFACE, NAME={face}\n1, {face}\n" for face in faces)
    deck = f"{format_nodes(CORNERS)}*ELEMENT, TYPE={element}\n{surfaces}*SURFACE, NAME=free\n1,"
    assert integrate_deck(deck, *faces, "free") == [*areas, sum(areas)]


@pytest.mark.parametrize(
    ("nodes", "volume"),
    [("1, 2, 3, 3, 5, 6, 7, 7", 3), ("1, 2, 3, 4, 5, 5, 5, 5", 2), ("2, 3, 1, 1, 7, 7, 7, 7", 1)],
)
def test_collapsed_hexahedra(integrate_deck, nodes, volume):
    deck = f"{format_nodes(CORNERS)}*ELEMENT, TYPE=C3D8\n1, {nodes}"
    assert integrate_deck(deck, "domain") == [volume]


def build_thin_plate(element_type):
    """Return a 3 x 3 x 1 deck that is one cell thick, and its points."""
    points = [(x, y, z) for z, y, x in product(range(2), range(4), range(4))]
    cells = []
    for x, y in product(range(3), repeat=2):
        a, b, c, d = 1 + x + 4 * y + np.array([0, 1, 5, 4])
        bases = [[a, b, c, d]] if element_type == "C3D8" else [[a, b, c], [a, c, d]]
        cells += [[*base, *np.add(base, 16)] for base in bases]
    rows = "\n".join(", ".join(map(str, [i + 1, *cell])) for i, cell in enumerate(cells))
    return f"{format_nodes(points)}*ELEMENT, TYPE={element_type}\n{rows}\n", np.array(points)


@pytest.mark.parametrize("element_type", ["C3D8", "C3D6"])
def test_node_set_excludes_facets_that_only_touch_it(integrate_deck, element_type):
    deck, points = build_thin_plate(element_type)
    walls = format_set("walls", 1 + np.flatnonzero((points[:, :2] % 3 == 0).any(axis=1)))
    assert integrate_deck(deck + walls, "walls") == [12]


def test_midside_nodes_decide_which_facets_a_set_has(integrate_deck):
    points = [(0, 0), (2, 0), (2, 1), (0, 1), (1, 0), (2, 0.5), (1, 1), (0, 0.5)]
    deck = format_nodes(points) + "*ELEMENT, TYPE=DC2D8\n1, 1, 2, 3, 4, 5, 6, 7, 8\n"
    assert integrate_deck(deck + format_set("long", [1, 2, 3, 4, 5, 7]), "long") == [4]


@pytest.mark.parametrize(
    ("labels", "message"), [(range(1, 33), "ambiguous"), ([1, 2, 17, 18, 11], "no exterior facet")]
)
def test_node_set_that_is_no_surface_is_rejected_only_if_used(integrate_deck, labels, message):
    deck = build_thin_plate("C3D8")[0] + format_set("nodes", labels)
    assert integrate_deck(deck, "domain") == [9]
    with pytest.raises(SpecError, match=message):
        integrate_deck(deck, "nodes")


def test_axisymmetric_elements_need_the_key(integrate_deck):
    deck = PLATE.replace("DC2D4", "DCAX4")
    assert integrate_deck(deck, "plate", axisymmetric=True) == [4 * np.pi]
    with pytest.raises(SpecError, match="axisymmetric: true"):
        integrate_deck(deck, "plate")


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        *((f"*{word}\n", word) for word in ("NGEN", "NFILL", "ELGEN", "TIE", "CONTACT PAIR")),
        ("*NODE, SYSTEM=S\n5, 1, 0, 0", "SYSTEM=S"),
        ("*NODE\n5, <width>, 0", "<width>"),
        ("*ELEMENT, TYPE=CPS4, OFFSET=9\n2, 1, 2, 3, 4", "OFFSET"),
        ("*ELEMENT, TYPE=CPS3\n2, 1, 2\n3, 1, 2, 3, 4", "2 does not have the 3 nodes"),
        ("*ELEMENT, TYPE=CPS3\n2, 1, 2, 7", "node 7"),
        ("*ELEMENT, TYPE=CPS3\n1, 1, 2, 3", "element 1 twice"),
        ("*ELEMENT, TYPE=T2D2, ELSET=rod\n2, 1, 2\n*SOLID SECTION, ELSET=rod", "T2D2"),
        ("*SOLID SECTION, ELSET=plate\n2\n*SOLID SECTION, ELSET=plate\n3", "thickness"),
        ("*NSET, NSET=a\nunknown", "'unknown'"),
        ("*INCLUDE, INPUT=part.inp", "includes itself"),
        ("*INCLUDE, INPUT=absent.inp", "no file 'absent.inp'"),
        ("*PART, NAME=open", "END PART"),
    ],
)
def test_unsupported_cards_are_rejected_by_name(integrate_deck, cards, message):
    with pytest.raises(SpecError, match=message):
        integrate_deck(PLATE + cards, "plate")


def test_included_files_are_recorded_and_dropped_nodes_reported(solve, write):
    write(
        "part.inp",
        f"*NODE\n*INCLUDE, INPUT=mesh/nodes.txt\n9, 7, 7\n{ROOT}*include,input=mesh/e.inp",
    )
    write("mesh/nodes.txt", NODES.removeprefix("*NODE\n"))
    write("mesh/e.inp", "*ELEMENT, TYPE=CPS4, INPUT=cells.txt")
    write("mesh/cells.txt", "1, 1, 2, 3, 4")
    result = solve(
        mesh={"file": "part.inp"},
        source=3,
        boundaries={"root": {"dirichlet": 0}},
        outputs={"q": {"inflow": "root"}},
    )
    assert result["outputs.q"] == pytest.approx(-6)
    assert any("1 of the mesh file's 5 nodes, such as (7, 7" in w for w in result["warnings"])
    copies = {path.name for path in (result.directory / "inputs" / "mesh").iterdir()}
    assert copies == {"nodes.txt", "e.inp", "cells.txt"}
