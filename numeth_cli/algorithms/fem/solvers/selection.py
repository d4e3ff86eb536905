"""Size estimates, and the choice between direct and iterative solvers."""

from typing import Literal

from numeth_cli.algorithms.fem.mesh.grid import Grid
from numeth_cli.algorithms.fem.mesh.simplices import Mesh
from numeth_cli.errors import require_memory

SolverMethod = Literal["auto", "direct", "iterative"]
# What is reused between solves: nothing, the fill-reducing ordering, or the factorisation.
MatrixReuse = Literal["none", "ordering", "factors"]

# Largest number of unknowns at which factorisation is faster than multigrid, by (dim, is_grid).
_DIRECT_LIMITS: dict[MatrixReuse, dict[tuple[int, bool], int]] = {
    "none": {(2, True): 12_000, (2, False): 60_000, (3, True): 2_500, (3, False): 6_000},
    "ordering": {(2, True): 30_000, (2, False): 80_000, (3, True): 2_500, (3, False): 4_000},
    "factors": {(2, True): 150_000, (2, False): 600_000, (3, True): 10_000, (3, False): 20_000},
}


def estimate_dof_count(n_cells: float, dim: int, degree: int) -> float:
    return n_cells / (1, 2, 6)[dim - 1] * degree**dim


def check_mesh_memory(n_cells: float, dim: int, degree: int, is_grid: bool, key: str) -> None:
    dofs = estimate_dof_count(n_cells, dim, degree)
    bytes_per_dof = (600, 450 * degree, 600 * degree)[dim - 1] * (1 if is_grid or dim == 1 else 3)
    require_memory(int(dofs * bytes_per_dof), f"a mesh with about {dofs:.3g} unknowns", key)


def should_use_direct(
    mesh: Mesh, degree: int, method: SolverMethod, reuse: MatrixReuse, component_count: int = 1
) -> bool:
    if method != "auto" or mesh.dim == 1:
        return method != "iterative" or mesh.dim == 1
    limit = _DIRECT_LIMITS[reuse][mesh.dim, isinstance(mesh, Grid)]
    return estimate_dof_count(mesh.n_cells, mesh.dim, degree) * component_count <= limit
