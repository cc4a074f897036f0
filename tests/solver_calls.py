"""A call of each solver and each sparse function, in the format of `scipy_calls.py`."""

import numpy as np
import scipy.optimize.elementwise
import scipy.sparse
import scipy.spatial.transform

from adinterface.scipy.sparse import csr_array
from scipy_calls import array, definite, general

SOLVERS = {}
_TIGHT = {"rtol": 1e-10, "atol": 1e-12}
_WHERE = np.array([0, 1, 1, 2]), np.array([0, 0, 2, 1])


def each(module, names, call):
    SOLVERS.update({f"{module}.{name}": call for name in names.split()})


def _rising(u, p):
    return np.sinh(u) + u - p


def _bowl(u, p):
    return np.sum(np.cosh(u - p))


def _symmetric(a):
    return csr_array(a + a.T)


def _solution(solved):
    return solved.y[:, -1], solved.sol(0.5)


each("integrate", "cumulative_trapezoid simpson trapezoid", lambda f, x: f(array(x, 4), x=x))
each("integrate", "fixed_quad quad", lambda f, x: f(lambda t, p: np.cos(p * t), x[0], x[2], (x[1],))[0])
each("integrate", "quad_vec", lambda f, x: f(lambda t, p: np.cos(p * t), x[0], x[2], args=(x[:2],))[0])
each("integrate", "dblquad", lambda f, x: f(lambda s, t, p: s * t + p * p, 0, x[0], 0, x[2], args=(x[1],))[0])
each("integrate", "odeint", lambda f, x: f(lambda y, t, p: -p * y, x[:2], x[:3], (x[1],), **_TIGHT))
each(
    "integrate",
    "solve_ivp",
    lambda f, x: _solution(
        f(lambda t, y, p: -p * y, (x[0], x[2]), x[:2], "DOP853", args=(x[1],), dense_output=True, **_TIGHT)
    ),
)
each("optimize", "bisect brenth brentq ridder toms748", lambda f, x: f(_rising, -x[3], x[3], args=(x[1],)))
each("optimize", "fsolve newton", lambda f, x: f(_rising, x[:2], args=(x[2:],)))
each("optimize", "least_squares root", lambda f, x: f(_rising, x[:2], args=(x[2:],)).x)
each("optimize", "root_scalar", lambda f, x: f(_rising, (x[1],), bracket=(-x[3], x[3])).root)
each("optimize", "fixed_point", lambda f, x: f(lambda u, p: np.cos(u) / 2 + p, x[:2], (x[2:],)))
each("optimize", "minimize", lambda f, x: f(_bowl, x[:2], (x[2:],), jac="3-point", tol=1e-10).x)
each("optimize", "minimize_scalar", lambda f, x: f(_bowl, args=(x[1],), tol=1e-12).x)
each("optimize", "curve_fit", lambda f, x: f(lambda t, a, b: a * t + b, x, array(x, 4), xtol=1e-14)[0])
each("optimize.elementwise", "find_root", lambda f, x: f(_rising, (-x[3], x[3]), args=(x[:2],)).x)
each(
    "optimize.elementwise",
    "find_minimum",
    lambda f, x: f(lambda u, p: np.cosh(u - p), (-9 * x[3], x[0], 9 * x[3]), args=(x[:2],)).x,
)

for _kind in "array", "matrix":
    each("sparse", f"bsr_{_kind} coo_{_kind} csc_{_kind} csr_{_kind}", lambda f, x: f((x, _WHERE)))
    each("sparse", f"dok_{_kind} lil_{_kind}", lambda f, x: f(general(x)))
    each("sparse", f"dia_{_kind}", lambda f, x: f((array(x, 2, 3), np.array([0, 1])), (3, 3)))
each("sparse", "diags diags_array", lambda f, x: f(x, offsets=1))
each("sparse", "spdiags", lambda f, x: f(array(x, 2, 3), np.array([0, 1]), 3, 3))
each("sparse", "tril triu", lambda f, x: f(general(x)))
each("sparse", "kron kronsum", lambda f, x: f(general(x), array(x, 2, 2)))
_EYE = scipy.sparse.eye_array(3, format="csc")
each("sparse", "block_diag hstack vstack", lambda f, x: f([_EYE, general(x)]))
each("sparse", "block_array bmat", lambda f, x: f([[_EYE, general(x)]]))
each("sparse.linalg", "bicgstab cg gmres", lambda f, x: f(definite(x), x[:3], rtol=1e-13)[0])
each("sparse.linalg", "spsolve", lambda f, x: f(definite(x), x[:3]))
each("sparse.linalg", "factorized", lambda f, x: f(definite(x))(x[:3]))
each("sparse.linalg", "splu", lambda f, x: f(definite(x)).solve(x[:3]))
each("sparse.linalg", "aslinearoperator", lambda f, x: f(general(x)).matvec(x[:3]))
each("sparse.linalg", "LinearOperator", lambda f, x: f((4, 4), np.cumsum, dtype=float).matvec(x))
each("spatial.transform", "Rotation", lambda f, x: f.from_rotvec(x[:3]).apply(x[1:]))
each("spatial.transform", "Rotation__quaternion", lambda f, x: f.from_quat(x).as_matrix())
each("sparse.linalg", "eigsh", lambda f, x: f(_symmetric(f.varied(definite(x))), 1, v0=[1, 2, 3])[0])
each("sparse.linalg", "expm_multiply", lambda f, x: f(general(x), x[:3]))
