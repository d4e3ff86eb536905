"""Standard test problems, each with its usual start and best known value.

`hs` problems are Hock and Schittkowski's; the other local ones are Moré, Garbow and Hillstrom's.
"""

from dataclasses import dataclass
from math import cos, exp, inf, log, sin, sqrt


@dataclass(frozen=True)
class Case:
    name: str
    best: float
    objective: str
    start: tuple[float, ...] | None = None
    bounds: tuple[tuple[float, float], ...] | None = None
    constraints: str = ""

    @property
    def size(self) -> int:
        return len(self.start or self.bounds)

    @property
    def conditions(self) -> list[str]:
        return [text.strip() for text in self.constraints.split(";") if text.strip()]

    def build_spec(self) -> dict:
        inputs = {f"x{i + 1}": {} for i in range(self.size)}
        for block, start in zip(inputs.values(), self.start or (), strict=False):
            block["start"] = start
        for block, (low, high) in zip(inputs.values(), self.bounds or (), strict=False):
            block.update({k: v for k, v in (("low", low), ("high", high)) if abs(v) < inf})
        spec = {"study": "opt minimize", "inputs": inputs, "objective": self.objective}
        return spec | ({"constraints": self.conditions} if self.conditions else {})

    def is_solved(self, objective: float, violation: float) -> bool:
        return violation <= 1e-5 and objective <= self.best + 1e-5 * abs(self.best) + 1e-8


def format_sum_of_squares(terms) -> str:
    return " + ".join(f"({term})^2" for term in terms)


def format_series(pattern: str, size: int, separator: str = " + ") -> str:
    return "(" + separator.join(pattern.format(x=f"x{i}", i=i) for i in range(1, size + 1)) + ")"


FREE, POSITIVE = (-inf, inf), (0, inf)
MEYER = (34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744)
MEYER += (8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872)
BARD = (0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.1, 4.39)
KOWALIK_U = (4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625)
KOWALIK_Y = (0.1957, 0.1947, 0.1735, 0.16, 0.0844, 0.0627, 0.0456, 0.0342, 0.0323, 0.0235, 0.0246)
WOOD = (
    "100*(x2-x1^2)^2 + (1-x1)^2 + 90*(x4-x3^2)^2 + (1-x3)^2"
    " + 10.1*((x2-1)^2 + (x4-1)^2) + 19.8*(x2-1)*(x4-1)"
)
ROSENBROCK = "100*(x2-x1^2)^2 + (1-x1)^2"
MOMENT = format_series("{i}*({x}-1)", 10)

# fmt: off
LOCAL = [
    Case("rosenbrock", 0, ROSENBROCK, (-1.2, 1)),
    Case("powell-badly-scaled", 0, "(1e4*x1*x2-1)^2 + (exp(-x1)+exp(-x2)-1.0001)^2", (0, 1)),
    Case("brown-badly-scaled", 0, "(x1-1e6)^2 + (x2-2e-6)^2 + (x1*x2-2)^2", (1, 1)),
    Case("beale", 0, "(1.5-x1*(1-x2))^2 + (2.25-x1*(1-x2^2))^2 + (2.625-x1*(1-x2^3))^2", (1, 1)),
    Case("jennrich-sampson", 124.362182,
         format_sum_of_squares(f"{2 + 2 * i}-exp({i}*x1)-exp({i}*x2)" for i in range(1, 11)),
         (0.3, 0.4)),
    Case("bard", 8.214877e-3,
         format_sum_of_squares(f"{y}-x1-{i}/({16 - i}*x2+{min(i, 16 - i)}*x3)"
         for i, y in enumerate(BARD, 1)),
         (1, 1, 1)),
    Case("meyer", 87.945855,
         format_sum_of_squares(f"x1*exp(x2/({45 + 5 * i}+x3))-{y}" for i, y in enumerate(MEYER, 1)),
         (0.02, 4000, 250)),
    Case("gulf", 0,
         format_sum_of_squares(
             f"exp(-abs({25 + (-50 * log(i / 100)) ** (2 / 3)}-x2)^x3/x1)-{i / 100}"
                 for i in range(1, 31)), (5, 2.5, 0.15)),
    Case("box", 0,
         format_sum_of_squares(f"exp(-{i / 10}*x1)-exp(-{i / 10}*x2)-x3*{exp(-i / 10) - exp(-i)}"
                 for i in range(1, 11)), (0, 10, 20)),
    Case("powell-singular", 0, "(x1+10*x2)^2 + 5*(x3-x4)^2 + (x2-2*x3)^4 + 10*(x1-x4)^4",
         (3, -1, 0, 1)),
    Case("wood", 0, WOOD, (-3, -1, -3, -1)),
    Case("kowalik-osborne", 3.075056e-4,
         format_sum_of_squares(f"{y}-x1*({u * u}+{u}*x2)/({u * u}+{u}*x3+x4)"
                 for u, y in zip(KOWALIK_U, KOWALIK_Y, strict=True)), (0.25, 0.39, 0.415, 0.39)),
    Case("brown-dennis", 85822.2016,
         format_sum_of_squares(
             f"(x1+{i / 5}*x2-{exp(i / 5)})^2 + (x3+x4*({sin(i / 5)})-({cos(i / 5)}))^2"
                 for i in range(1, 21)), (25, 5, -5, -1)),
    Case("biggs", 0,
         format_sum_of_squares(f"x3*exp(-{i / 10}*x1)-x4*exp(-{i / 10}*x2)+x6*exp(-{i / 10}*x5)"
                 f"-({exp(-i / 10) - 5 * exp(-i) + 3 * exp(-0.4 * i)})" for i in range(1, 14)),
         (1, 2, 1, 1, 1, 1)),
    Case("penalty-1", 7.08765e-5,
         f"1e-5*{format_series('({x}-1)^2', 10)} + ({format_series('{x}^2', 10)}-0.25)^2",
         tuple(range(1, 11))),
    Case("variably-dimensioned", 0, f"{format_series('({x}-1)^2', 10)} + {MOMENT}^2 + {MOMENT}^4",
         tuple(1 - i / 10 for i in range(1, 11))),
    Case("extended-rosenbrock", 0,
         " + ".join(f"100*(x{i + 1}-x{i}^2)^2 + (1-x{i})^2" for i in range(1, 11, 2)),
         (-1.2, 1) * 5),
    Case("hs1", 0, ROSENBROCK, (-2, 1), (FREE, (-1.5, inf))),
    Case("hs3", 0, "x2 + 1e-5*(x2-x1)^2", (10, 1), (FREE, POSITIVE)),
    Case("hs5", -1.9132230, "sin(x1+x2) + (x1-x2)^2 - 1.5*x1 + 2.5*x2 + 1", (0, 0),
         ((-1.5, 4), (-3, 3))),
    Case("hs6", 0, "(1-x1)^2", (-1.2, 1), None, "10*(x2-x1^2) == 0"),
    Case("hs7", -sqrt(3), "log(1+x1^2) - x2", (2, 2), None, "(1+x1^2)^2 + x2^2 == 4"),
    Case("hs10", -1, "x1 - x2", (-10, 10), None, "-3*x1^2 + 2*x1*x2 - x2^2 + 1 >= 0"),
    Case("hs13", 1, "(x1-2)^2 + x2^2", (0, 0), (POSITIVE,) * 2, "(1-x1)^3 - x2 >= 0"),
    Case("hs15", 306.5, ROSENBROCK, (-2, 1), ((-inf, 0.5), FREE), "x1*x2 >= 1; x1 + x2^2 >= 0"),
    Case("hs18", 5, "0.01*x1^2 + x2^2", (2, 2), ((2, 50), (0, 50)),
         "x1*x2 >= 25; x1^2 + x2^2 >= 25"),
    Case("hs19", -6961.81388, "(x1-10)^3 + (x2-20)^3", (20.1, 5.84), ((13, 100), (0, 100)),
         "(x1-5)^2 + (x2-5)^2 >= 100; (x2-5)^2 + (x1-6)^2 <= 82.81"),
    Case("hs23", 2, "x1^2 + x2^2", (3, 1), ((-50, 50),) * 2,
         "x1+x2 >= 1; x1^2+x2^2 >= 1; 9*x1^2+x2^2 >= 9; x1^2 >= x2; x2^2 >= x1"),
    Case("hs25", 0,
         format_sum_of_squares(f"exp(-({25 + (-50 * log(i / 100)) ** (2 / 3)}-x2)^x3/x1)-{i / 100}"
                 for i in range(1, 100)), (100, 12.5, 3), ((0.1, 100), (0, 25.6), (0, 5))),
    Case("hs26", 0, "(x1-x2)^2 + (x2-x3)^4", (-2.6, 2, 2), None, "(1+x2^2)*x1 + x3^4 == 3"),
    Case("hs27", 0.04, "0.01*(x1-1)^2 + (x2-x1^2)^2", (2, 2, 2), None, "x1 + x3^2 + 1 == 0"),
    Case("hs29", -16 * sqrt(2), "-x1*x2*x3", (1, 1, 1), None, "x1^2 + 2*x2^2 + 4*x3^2 <= 48"),
    Case("hs33", sqrt(2) - 6, "(x1-1)*(x1-2)*(x1-3) + x3", (0, 0, 3), (POSITIVE, POSITIVE, (0, 5)),
         "x3^2 - x1^2 - x2^2 >= 0; x1^2 + x2^2 + x3^2 >= 4"),
    Case("hs34", -log(log(10)), "-x1", (0, 1.05, 2.9), ((0, 100), (0, 100), (0, 10)),
         "x2 >= exp(x1); x3 >= exp(x2)"),
    Case("hs37", -3456, "-x1*x2*x3", (10, 10, 10), ((0, 42),) * 3,
         "x1+2*x2+2*x3 <= 72; x1+2*x2+2*x3 >= 0"),
    Case("hs38", 0, WOOD, (-3, -1, -3, -1), ((-10, 10),) * 4),
    Case("hs39", -1, "-x1", (2, 2, 2, 2), None, "x2 - x1^3 - x3^2 == 0; x1^2 - x2 - x4^2 == 0"),
    Case("hs40", -0.25, "-x1*x2*x3*x4", (0.8,) * 4, None,
         "x1^3 + x2^2 == 1; x1^2*x4 == x3; x4^2 == x2"),
    Case("hs43", -44, "x1^2+x2^2+2*x3^2+x4^2-5*x1-5*x2-21*x3+7*x4", (0,) * 4, None,
         "x1^2+x2^2+x3^2+x4^2+x1-x2+x3-x4 <= 8; x1^2+2*x2^2+x3^2+2*x4^2-x1-x4 <= 10;"
         "2*x1^2+x2^2+x3^2+2*x1-x2-x4 <= 5"),
    Case("hs46", 0, "(x1-x2)^2 + (x3-1)^2 + (x4-1)^4 + (x5-1)^6", (sqrt(0.5), 1.75, 0.5, 2, 2),
         None, "x1^2*x4 + sin(x4-x5) == 1; x2 + x3^4*x4^2 == 2"),
    Case("hs56", -3.456, "-x1*x2*x3", (1, 1, 1, 0.50973968, 0.50973968, 0.50973968, 0.98511078),
         None, "x1 == 4.2*sin(x4)^2; x2 == 4.2*sin(x5)^2; x3 == 4.2*sin(x6)^2;"
         "x1+2*x2+2*x3 == 7.2*sin(x7)^2"),
    Case("hs61", -143.646142, "4*x1^2+2*x2^2+2*x3^2-33*x1+16*x2-24*x3", (0, 0, 0), None,
         "3*x1 - 2*x2^2 == 7; 4*x1 - x3^2 == 11"),
    Case("hs62", -26272.5145,
         "-32.174*(255*log((x1+x2+x3+0.03)/(0.09*x1+x2+x3+0.03))"
         " + 280*log((x2+x3+0.03)/(0.07*x2+x3+0.03)) + 290*log((x3+0.03)/(0.13*x3+0.03)))",
         (0.7, 0.2, 0.1), ((0, 1),) * 3, "x1+x2+x3 == 1"),
    Case("hs64", 6299.842428, "5*x1+50000/x1+20*x2+72000/x2+10*x3+144000/x3", (1, 1, 1),
         ((1e-5, inf),) * 3, "4/x1 + 32/x2 + 120/x3 <= 1"),
    Case("hs71", 17.0140173, "x1*x4*(x1+x2+x3) + x3", (1, 5, 5, 1), ((1, 5),) * 4,
         "x1*x2*x3*x4 >= 25; x1^2+x2^2+x3^2+x4^2 == 40"),
    Case("hs72", 727.67936, "1+x1+x2+x3+x4", (1,) * 4, tuple((1e-3, i * 1e5) for i in (4, 3, 2, 1)),
         "4/x1+2.25/x2+1/x3+0.25/x4 <= 0.0401; 0.16/x1+0.36/x2+0.64/x3+0.64/x4 <= 0.010085"),
    Case("hs74", 5126.4981, "3*x1+1e-6*x1^3+2*x2+2e-6/3*x2^3", (0,) * 4,
         ((0, 1200),) * 2 + ((-0.55, 0.55),) * 2,
         "x3-x4 <= 0.55; x4-x3 <= 0.55; 1000*sin(-x3-0.25)+1000*sin(-x4-0.25)+894.8 == x1;"
         "1000*sin(x3-0.25)+1000*sin(x3-x4-0.25)+894.8 == x2;"
         "1000*sin(x4-0.25)+1000*sin(x4-x3-0.25)+1294.8 == 0"),
    Case("hs78", -2.91970041, "x1*x2*x3*x4*x5", (-2, 1.5, 2, -1, -1), None,
         "x1^2+x2^2+x3^2+x4^2+x5^2 == 10; x2*x3 == 5*x4*x5; x1^3+x2^3 == -1"),
    Case("hs80", 0.0539498478, "exp(x1*x2*x3*x4*x5)", (-2, 2, 2, -1, -1),
         ((-2.3, 2.3),) * 2 + ((-3.2, 3.2),) * 3,
         "x1^2+x2^2+x3^2+x4^2+x5^2 == 10; x2*x3 == 5*x4*x5; x1^3+x2^3 == -1"),
    Case("hs93", 135.075961,
         "(0.0204+0.0607*x5^2)*x1*x4*(x1+x2+x3) + (0.0187+0.0437*x6^2)*x2*x3*(x1+1.57*x2+x4)",
         (5.54, 4.4, 12.02, 11.82, 0.702, 0.852), (POSITIVE,) * 6,
         "0.001*x1*x2*x3*x4*x5*x6 >= 2.07;"
         "0.00062*x1*x4*x5^2*(x1+x2+x3) + 0.00058*x2*x3*x6^2*(x1+1.57*x2+x4) <= 1"),
    Case("hs100", 680.6300573,
         "(x1-10)^2+5*(x2-12)^2+x3^4+3*(x4-11)^2+10*x5^6+7*x6^2+x7^4-4*x6*x7-10*x6-8*x7",
         (1, 2, 0, 4, 0, 1, 1), None,
         "2*x1^2+3*x2^4+x3+4*x4^2+5*x5 <= 127; 7*x1+3*x2+10*x3^2+x4-x5 <= 282;"
         "23*x1+x2^2+6*x6^2-8*x7 <= 196; 4*x1^2+x2^2-3*x1*x2+2*x3^2+5*x6-11*x7 <= 0"),
    Case("hs104", 3.9511634, "0.4*(x1/x7)^0.67 + 0.4*(x2/x8)^0.67 + 10 - x1 - x2",
         (6, 3, 0.4, 0.2, 6, 6, 1, 0.5), ((0.1, 10),) * 8,
         "0.0588*x5*x7+0.1*x1 <= 1; 0.0588*x6*x8+0.1*x1+0.1*x2 <= 1;"
         "4*x3/x5+2/(x3^0.71*x5)+0.0588*x7/x3^1.3 <= 1;"
         "4*x4/x6+2/(x4^0.71*x6)+0.0588*x8/x4^1.3 <= 1"),
    Case("hs106", 7049.24802, "x1+x2+x3", (5000, 5000, 5000, 200, 350, 150, 225, 425),
         ((100, 1e4),) + ((1e3, 1e4),) * 2 + ((10, 1e3),) * 5,
         "0.0025*(x4+x6) <= 1; 0.0025*(x5+x7-x4) <= 1; 0.01*(x8-x5) <= 1;"
         "x1*x6-833.33252*x4-100*x1+83333.333 >= 0; x2*x7-1250*x5-x2*x4+1250*x4 >= 0;"
         "x3*x8-1250000-x3*x5+2500*x5 >= 0"),
    Case("hs108", -0.8660254, "-0.5*(x1*x4-x2*x3+x3*x9-x5*x9+x5*x8-x6*x7)", (1,) * 9,
         (FREE,) * 8 + (POSITIVE,),
         "x3^2+x4^2 <= 1; x9^2 <= 1; x5^2+x6^2 <= 1; x1^2+(x2-x9)^2 <= 1;"
         "(x1-x5)^2+(x2-x6)^2 <= 1; (x1-x7)^2+(x2-x8)^2 <= 1; (x3-x5)^2+(x4-x6)^2 <= 1;"
         "(x3-x7)^2+(x4-x8)^2 <= 1; x7^2+(x8-x9)^2 <= 1; x1*x4-x2*x3 >= 0; x3*x9 >= 0;"
         "x5*x9 <= 0; x5*x8-x6*x7 >= 0"),
    Case("hs110", -45.7784697,
         f"{format_series('log({x}-2)^2 + log(10-{x})^2', 10)} - "
         f"{format_series('{x}', 10, '*')}^0.2",
         (9,) * 10,
         ((2.001, 9.999),) * 10),
    Case("hs112", -47.76109086,
         " + ".join(f"x{i}*(-{c} + log(x{i}/{format_series('{x}', 10)}))" for i, c in enumerate(
             (6.089, 17.164, 34.054, 5.914, 24.721, 14.986, 24.1, 10.708, 26.662, 22.179), 1)),
         (0.1,) * 10, ((1e-6, inf),) * 10,
         "x1+2*x2+2*x3+x6+x10 == 2; x4+2*x5+x6+x7 == 1; x3+x7+x8+2*x9+x10 == 1"),
]

HARTMANN_A = ((10, 3, 17, 3.5, 1.7, 8), (0.05, 10, 17, 0.1, 8, 14),
              (3, 3.5, 1.7, 10, 17, 8), (17, 8, 0.05, 10, 0.1, 14))
HARTMANN_P = ((1312, 1696, 5569, 124, 8283, 5886), (2329, 4135, 8307, 3736, 1004, 9991),
              (2348, 1451, 3522, 2883, 3047, 6650), (4047, 8828, 8732, 5743, 1091, 381))
HARTMANN = Case("hartmann-6", -3.322368, "".join(
    f"-{weight}*exp(" + "".join(f"-{a[j]}*(x{j + 1}-{p[j] / 1e4})^2" for j in range(6)) + ")"
    for weight, a, p in zip((1, 1.2, 3, 3.2), HARTMANN_A, HARTMANN_P, strict=True)
), None, ((0, 1),) * 6)
BRANIN = Case("branin", 0.39788736,
              "(x2-5.1*x1^2/(4*pi^2)+5*x1/pi-6)^2 + 10*(1-1/(8*pi))*cos(x1) + 10", None,
              ((-5, 10), (0, 15)))
SHEKEL = ((4, 4, 4, 4, 0.1), (1, 1, 1, 1, 0.2), (8, 8, 8, 8, 0.2), (6, 6, 6, 6, 0.4),
          (3, 7, 3, 7, 0.4))

GLOBAL = [
    BRANIN,
    HARTMANN,
    Case("shekel-5", -10.1532, "".join(
        f"-1/({format_sum_of_squares(f'x{j + 1}-{row[j]}' for j in range(4))} + {row[4]})"
         for row in SHEKEL),
        None, ((0, 10),) * 4),
    Case("easom", -1, "-cos(x1)*cos(x2)*exp(-(x1-pi)^2-(x2-pi)^2)", None, ((-100, 100),) * 2),
    Case("eggholder", -959.6407,
         "-(x2+47)*sin(sqrt(abs(x2+x1/2+47))) - x1*sin(sqrt(abs(x1-x2-47)))", None,
         ((-512, 512),) * 2),
    Case("shubert", -186.7309, "*".join(
        format_series(f"{{i}}*cos(({{i}}+1)*{x}+{{i}})", 5) for x in ("x1", "x2")),
         None, ((-10, 10),) * 2),
    # The next four boxes are off centre, so that the middle is not the answer.
    Case("drop-wave", -1, "-(1+cos(12*sqrt(x1^2+x2^2)))/(0.5*(x1^2+x2^2)+2)", None,
         ((-4, 5.12),) * 2),
    Case("rastrigin-10", 0, format_series("{x}^2 + 10 - 10*cos(2*pi*{x})", 10),
         None, ((-4, 5.12),) * 10),
    Case("ackley-5", 0,
         f"20+exp(1) - 20*exp(-0.2*sqrt({format_series('{x}^2', 5)}/5))"
         f" - exp({format_series('cos(2*pi*{x})', 5)}/5)", None, ((-15, 30),) * 5),
    Case("griewank-5", 0,
         f"1 + {format_series('{x}^2', 5)}/4000 - {format_series('cos({x}/sqrt({i}))', 5, '*')}",
         None, ((-500, 600),) * 5),
    Case("schwefel-5", -2094.914436, "-" + format_series("{x}*sin(sqrt(abs({x})))", 5), None,
         ((-500, 500),) * 5),
    Case("michalewicz-5", -4.687658, "-" + format_series("sin({x})*sin({i}*{x}^2/pi)^20", 5), None,
         ((0, 3.1416),) * 5),
    Case("g08", -0.09582504, "-sin(2*pi*x1)^3*sin(2*pi*x2)/(x1^3*(x1+x2))", None, ((0, 10),) * 2,
         "x1^2 - x2 + 1 <= 0; 1 - x1 + (x2-4)^2 <= 0"),
    Case("g13", 0.0539498478, "exp(x1*x2*x3*x4*x5)", None, ((-2.3, 2.3),) * 2 + ((-3.2, 3.2),) * 3,
         "x1^2+x2^2+x3^2+x4^2+x5^2 == 10; x2*x3 == 5*x4*x5; x1^3+x2^3 == -1"),
    Case("spring", 0.012665233, "(x3+2)*x2*x1^2", None, ((0.05, 2), (0.25, 1.3), (2, 15)),
         "x2^3*x3/(71785*x1^4) >= 1; 140.45*x1/(x2^2*x3) >= 1; x1 + x2 <= 1.5;"
         "(4*x2^2-x1*x2)/(12566*(x2*x1^3-x1^4)) + 1/(5108*x1^2) <= 1"),
]
# fmt: on
