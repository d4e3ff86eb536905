"""Response surfaces beside statsmodels."""

from benchmarks.harness import Section, measure_numeth, measure_peer

SURFACES = [(30, 2, 2), (5000, 20, 2), (100_000, 6, 4)]


def run():
    rows = []
    for count, factors, degree in SURFACES:
        numeth_timing = measure_numeth(
            {
                "study": "rsm fit",
                "seed": 1,
                "inputs": {"x": {"low": -1, "high": 1, "size": factors}},
                "model": {"expression": {"y": f"cos(sum(x)/{factors})/(2 + x[0]*x[1])"}},
                "design": {"method": "random", "runs": count},
                "degree": degree,
            }
        )
        peer = measure_peer("polynomial_statsmodels.py", count, factors, degree)
        size = f"{count:,} rows, {len(numeth_timing.output['powers'])} terms"
        ratio = peer.seconds / numeth_timing.seconds
        rows.append([size, numeth_timing.seconds, peer.seconds, ratio])
    section = Section(
        "Response surfaces",
        "A full polynomial at random points, with standard errors and PRESS, as a whole process. "
        "numeth also finds the best points and records the run.",
        ["Size", "numeth (s)", "statsmodels (s)", "Ratio"],
        rows,
    )
    return [section]
