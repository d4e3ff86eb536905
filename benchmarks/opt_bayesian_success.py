"""How often Bayesian optimisation finds the global minimum, beside egobox."""

from statistics import median

from benchmarks.harness import Section
from benchmarks.opt_bayesian import BUDGETS, run_egobox_seeds, run_numeth_seeds

# Twenty seeds tell two failure rates apart only roughly, so the hard problem gets twice as many.
SEED_COUNTS = [(20,), (20, 40)]


def run():
    rows = []
    for budget, counts in zip(BUDGETS, SEED_COUNTS, strict=True):
        case, evaluations, _ = budget
        errors = [
            [
                abs(objective / case.best - 1)
                for objective, _ in optimizer(*budget, range(max(counts)))
            ]
            for optimizer in (run_numeth_seeds, run_egobox_seeds)
        ]
        for count in counts:
            failures = [
                sum(error > 0.01 for error in optimizer_errors[:count])
                for optimizer_errors in errors
            ]
            medians = [median(optimizer_errors[:count]) for optimizer_errors in errors]
            rows.append([case.name, evaluations, count, *failures, *medians])
    method = "Seeds count from 0. A run fails if it ends more than 1% from the global minimum."
    columns = ["problem", "evaluations", "seeds", "numeth failures", "egobox failures"]
    columns += ["numeth median relative error", "egobox median relative error"]
    return [Section("Bayesian optimisation: success", method, columns, rows)]
