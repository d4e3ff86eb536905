# The rows of the summary in docs/benchmarks.md, by topic. `readme: true` also puts a row in the README.
# `{column}` is a cell of results/TOPIC.md, in table `section` (0 by default) and in the row that starts
# with the cells `row`. `{row@column}` names another row. Where several rows match, it is their range.
propagation_budget:
  - job: A mean, a 95% quantile and Sobol' indices from 100 runs
    numeth: "{Mean | **All**@Ratio}, {95% quantile | **All**@Ratio} and {Total indices | **All**@Ratio} times the peer's error"
    peer: The better of OpenTURNS's chaos and Gaussian process
    readme: true
  - job: Their 95% intervals
    numeth: Cover {Mean | **All**@Coverage}, {95% quantile | **All**@Coverage} and {Total indices | **All**@Coverage}
reliability_budget:
  - job: A failure probability within 150 runs
    row: All
    numeth: "{Within 15%} within 15%, from a median of {Runs} runs"
    peer: Dakota {Dakota within 15%}, from {Dakota runs} runs
    readme: true
  - job: The same, on awkward limit states
    section: 1
    row: All
    numeth: "{Within 15%} within 15%; {Covered} covered"
opt_budget:
  - job: Reliability-based design of a cantilever
    row: cantilever
    numeth: Objective within {largest objective error}, from {runs} runs
  - job: A Pareto front from 60 runs
    section: 1
    numeth: Misses {numeth's front} of the hypervolume; its runs alone {its runs alone}
    peer: Optuna {Optuna}
calibration_errors:
  - job: 95% intervals of fits and posteriors, with or without unstated autocorrelation
    numeth: Cover {Coverage}
    peer: Ordinary least squares {If independent}
calibration_budget:
  - job: A posterior within 300 runs
    numeth: Largest error of a mean {Largest error} posterior standard deviations
uncertainty:
  - job: 95% intervals through a Gaussian process (coverage, width)
    row: Gaussian process | all
    numeth: Mean {Mean}; probability {Probability}; mean from 30 runs {Gaussian process | 30 runs@Mean}
sampling:
  - job: 1,000 random samples
    row: random | 1,000
    numeth: "{numeth} s"
    peer: NumPy {NumPy} s, OpenTURNS {OpenTURNS} s
  - job: Ten million Latin hypercube samples
    row: lhs | 10,000,000
    numeth: "{numeth} s"
    peer: NumPy {NumPy} s, OpenTURNS {OpenTURNS} s
    readme: true
sampling_coverage:
  - job: 95% intervals of every sampler
    numeth: Cover {Mean} for means, {Probability} for probabilities
integration:
  - job: The mean of a smooth function of 8 inputs
    row: "`exp(sum(x)/4)`"
    numeth: Relative error {Error}
    peer: Random sampling {Random sampling}
distribution_fit:
  - job: Ten families fitted to 10,000 values
    numeth: "{numeth} s"
    peer: SciPy {SciPy} s, OpenTURNS {OpenTURNS} s
distribution_coverage:
  - job: 95% intervals of a failure probability from 10 to 400 specimens
    numeth: Coverage {All}
random_fields:
  - job: Samples of a random field on a mesh
    numeth: "{numeth@Seconds} s"
random_field_accuracy:
  - job: Truncation of a random field
    numeth: Error of {Average} in the variance of an average, {Correlation} in correlation
curves:
  - job: 10,000 curves of 5,000 points
    numeth: "{MB} MB"
  - job: 95% intervals of curves
    section: 1
    numeth: Cover {95% intervals cover}
curves_surrogate:
  - job: A surrogate of curves
    numeth: RMSE {numeth@Test RMSE} in {numeth@Seconds} s
    peer: scikit-learn {scikit-learn@Test RMSE} in {scikit-learn@Seconds} s
sensitivity:
  - job: Sobol' indices of 3 inputs
    row: "3"
    numeth: "{numeth (s)} s"
    peer: OpenTURNS {OpenTURNS (s)} s
  - job: Sobol' indices of 20 inputs
    row: "20"
    numeth: "{numeth (s)} s"
    peer: OpenTURNS {OpenTURNS (s)} s
sensitivity_coverage:
  - job: 95% intervals of sensitivity indices
    numeth: Cover {Coverage}
shapley:
  - job: 95% intervals of Shapley effects
    numeth: Cover {Coverage}
reliability:
  - job: A failure probability of 3e-7 in 100 inputs
    row: plane-100
    numeth: "{Calls} calls, error {Error}"
    peer: OpenTURNS's subset simulation {Subset calls} calls, {Subset error}; its FORM and importance sampling {FORM + IS calls}, {FORM + IS error}
  - job: A series system of four branches
    row: four-branch
    numeth: "{Calls} calls, error {Error}"
    peer: The same, {Subset calls} calls, {Subset error}; {FORM + IS calls}, {FORM + IS error}
reliability_coverage:
  - job: 95% intervals of every reliability method that samples
    numeth: Cover {Coverage}
doe:
  - job: A maximin Latin hypercube of 100 × 10
    row: 100 × 10 | numeth
    numeth: Least distance {Least distance} in {Process (s)} s
    peer: OpenTURNS {100 × 10 | OpenTURNS, long@Least distance} in {100 × 10 | OpenTURNS, long@Process (s)} s
rsm:
  - job: A response surface of 210 terms on 100,000 rows
    row: 100,000 rows, 210 terms
    numeth: "{numeth (s)} s"
    peer: statsmodels {statsmodels (s)} s
surrogate:
  - job: Gaussian processes of ten functions
    numeth: "{geometric mean@Advantage} times less error"
    peer: The best of egobox, SMT and scikit-learn
    readme: true
  - job: Their 95% intervals
    section: 1
    numeth: Cover {numeth}
    peer: egobox {egobox}, SMT {SMT}, scikit-learn {scikit-learn}
  - job: Their fits
    section: 2
    numeth: "{geometric mean@Advantage} times as fast"
    peer: The fastest of the three
surrogate_sizes:
  - job: A Gaussian process of 5,000 runs
    row: Borehole, `gaussian_process` | 5,000
    numeth: "{Seconds} s, {MB} MB"
opt:
  - job: 56 local optimisation problems
    row: all 56
    numeth: Solves {numeth, black box}, in {black-box calls} calls each
    peer: SciPy {SciPy}, in {SciPy calls}
    readme: true
  - job: 15 global problems, three seeds each
    section: 1
    row: all 15
    numeth: Solves {numeth, black box}, in {black-box calls} calls each
    peer: SciPy {SciPy}, in {SciPy calls}
opt_uncertain:
  - job: Reliability-based design without a budget
    numeth: "{median runs} runs"
opt_bayesian_success:
  - job: Bayesian optimisation of Hartmann-6, 40 seeds
    row: hartmann-6 | 100 | 40
    numeth: "{numeth failures} failures"
    peer: egobox {egobox failures}
opt_bayesian:
  - job: Bayesian optimisation of Branin, and of Hartmann-6
    row: branin | 30 | whole process
    numeth: "{numeth (s)} s and {hartmann-6 | 100 | whole process@numeth (s)} s"
    peer: egobox {egobox (s)} s and {hartmann-6 | 100 | whole process@egobox (s)} s
calibration:
  - job: Calibrating six parameters
    numeth: "{numeth@Effective samples per second} effective samples a second"
    peer: emcee {emcee, differential move, 1024 walkers@Effective samples per second}
fem_grids:
  - job: A million finite-element unknowns
    row: 997 x 997 cells
    numeth: "{numeth, s} s"
    peer: &fem_peers scikit-fem {scikit-fem, s} s, NGSolve {NGSolve, s} s
    readme: true
fem_files:
  - job: Heat on a mesh file of tetrahedra
    row: Tetrahedra
    numeth: "{numeth, s} s"
    peer: *fem_peers
fem_stepping:
  - job: 100 time steps of heat
    row: 100 steps of TR-BDF2
    numeth: "{numeth, s} s"
    peer: *fem_peers
fem_sampling:
  - job: Ten thousand heat solves
    row: The coating's conductivity
    numeth: "{numeth, s} s"
    peer: *fem_peers
solid_files:
  - job: An elastic solid on a mesh file
    numeth: "{numeth@Seconds} s"
    peer: NGSolve {NGSolve@Seconds} s, CalculiX {CalculiX@Seconds} s
solid_files:
  - job: Stress on a mesh file of tetrahedra
    row: numeth
    numeth: "{Seconds} s"
    peer: NGSolve {NGSolve@Seconds} s, CalculiX {CalculiX@Seconds} s
solid_sampling:
  - job: Ten thousand elastic solves
    row: Left out, as by the peer
    numeth: "{numeth, s} s; {Included@numeth, s} s with the mesh error"
    peer: NGSolve {NGSolve, s} s
fem_accuracy:
  - job: The finite-element error estimate
    numeth: "{Linear} times the true error with linear cells, {Quadratic} with quadratic ones"
fem_discretization:
  - job: 95% intervals of the mesh error
    numeth: Cover {Coverage}
blade:
  - job: The tutorial's probability of overheating
    row: Probability of overheating
    numeth: "{numeth}"
    peer: scikit-fem and sampling {Independent}
permutations:
  - job: The order of Rubik's cube group
    section: 1
    row: Rubik's cube
    numeth: "{numeth} s"
    peer: SymPy {SymPy} s
launches:
  - job: Launches of a program
    numeth: "{A template and a pattern@Each second} a second, with a template and a pattern"
    peer: xargs {`xargs -P2 /bin/echo`, keeping nothing@Each second}
studies:
  - job: The starter spec of each study
    numeth: "{With its report} s; {`--no-report`} s without a report"
scaling:
  - job: Large studies, and ten times their size
    numeth: "{Seconds} s, and {At 10x} s"
