"""`mc run` on a formula, as whole processes, beside OpenTURNS and a NumPy script."""

from benchmarks.harness import Section, measure_numeth, measure_peer

SIZES = [("random", 10**3), ("random", 10**6), ("random", 2 * 10**7)]
SIZES += [(sampler, n) for sampler in ("lhs", "sobol") for n in (10**3, 10**7)]
# Water flow through a borehole (Worley 1987).
BOREHOLE = {
    "study": "mc run",
    "seed": 1,
    "inputs": {
        "rw": {"dist": "normal", "mean": 0.1, "std": 0.0161812},
        "r": {"dist": "lognormal", "log_mean": 7.71, "log_std": 1.0056},
        "Tu": {"low": 63070, "high": 115600},
        "Hu": {"low": 990, "high": 1110},
        "Tl": {"low": 63.1, "high": 116},
        "Hl": {"low": 700, "high": 820},
        "L": {"low": 1120, "high": 1680},
        "Kw": {"low": 9855, "high": 12045},
    },
    "model": {
        "expression": {"flow": "2*pi*Tu*(Hu - Hl)/(log(r/abs(rw))*(1 + Tu/Tl) + 2*L*Tu/(rw^2*Kw))"}
    },
    "probabilities": {"flood": "flow > 150"},
}


def run():
    rows = []
    for sampler, n in SIZES:
        spec = BOREHOLE | {"sampler": sampler, "samples": n}
        numeth_timing, reported = measure_numeth(spec), measure_numeth(spec, report=True)
        peers = [measure_peer(f"sampling_{name}.py", n, sampler) for name in ("numpy", "openturns")]
        variance = numeth_timing.output["outputs"]["flow"]["variance"]["value"]
        mean = numeth_timing.output["outputs"]["flow"]["mean"]["value"]
        assert all(abs(peer.output["mean"] - mean) < 6 * (variance / n) ** 0.5 for peer in peers)
        ratio = min(peer.seconds for peer in peers) / numeth_timing.seconds
        seconds = [timing.seconds for timing in (numeth_timing, reported, *peers)]
        memory = " / ".join(f"{timing.megabytes:.0f}" for timing in (numeth_timing, *peers))
        rows.append([sampler, n, *seconds, f"{ratio:.1f}x", memory])
    method = (
        "The mean, variance, three quantiles and a probability of the borehole function, in "
        "seconds for a whole process. Only numeth gives intervals and writes a run directory. The "
        "ratio is of the faster peer's time to numeth's without its report."
    )
    columns = ["Sampler", "Samples", "numeth", "With report", "NumPy", "OpenTURNS", "Ratio", "MB"]
    return [Section("Monte Carlo: speed", method, columns, rows)]
