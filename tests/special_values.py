"""Calls each listed function at 0, 1, -1, 2, NaN and repeated elements, in one argument at a time.

The value must be the library's. Where the library's differences agree from both sides, the slope and the
curvature must be theirs, or not finite. Each public attribute of a result must be the library's too. A
refusal passes, unless only the slope check stood between it and a wrong number. From the `tests` folder:

    python -m special_values [--seed N] [--share FRACTION] [--second] [--show VERDICT] [PATTERN ...]
"""

import argparse
import collections
import fnmatch
import functools
import random
import sys
import warnings
import zlib

import numpy as np
import scipy.sparse.linalg

import adinterface as ad
import adinterface.numpy as anp
from adinterface.scipy._registry import RULES
from frontend.rows import ROWS as NUMPY_ROWS
from science.table import ROWS as SCIENCE_ROWS
from scipy_calls import FAMILIES, POINT, find
from solver_calls import SOLVERS

NATIVE = ad.AutoNumPy()
NUMBERS = 0.0, 1.0, -1.0, 2.0, np.nan
STEP = 1e-4
FAULTS = "value", "slope", "curvature", "caught", "error", "attribute"

ARBITRARY = {
    "np.searchsorted__2 | *": "the table is out of order",
    "interpolate.splev | argument 1 at *": "the knots are out of order",
    "interpolate.PPoly | argument 1 at all *": "every interval is empty",
    "linalg.eigh__* | argument 0 at all *": "the eigenvectors of a repeated value are any basis",
    "numpy.polydiv | * at nan": "the length of the remainder depends on where the NaN spreads",
    "numpy.polydiv | argument [13] at *0": "it divides by zero",
    "stats.b*.logcdf | argument 0 at [-2]*": "SciPy gives 0 past the support, even for an impossible chance",
    "integrate.solve_ivp | * at nan": "SciPy never gets to the end",
    "optimize.* | argument 0 at nan": "the solver fails, and gives back its start",
    "np.argsort__* | * at a[l ]*": "NumPy leaves the order of equal elements open",
    "np.floor_divide__3 | *": "its steps are finer than the differences",
    "signal.s[tp][fe]* | argument 1 at [-0]*": "a rate of sampling is positive",
    "numpy.polynomial.[PC]* | argument 5 at all 0": "every number is a root",
    "ndimage.uniform_filter* | * at nan": "SciPy's running sum carries the NaN to the end of the line",
    "ndimage.[asrz][fho]* | argument [1-9] at nan": "SciPy may crash at a NaN offset",
    "np.geomspace__* | * at nan": "NumPy spoils the end that it was given, too",
    "spatial.distance* | argument 2 at [-0]*": "SciPy asks for a positive order, and does not check",
}
"""The cases in which the library's own result means nothing."""


class Caller:
    """Calls a function, and the methods of what it returns, with one of their numeric arguments replaced."""

    def __init__(self, place=None, replacement=None):
        self.place, self.replacement, self.arguments, self.results = place, replacement, [], []

    def substituted(self, value):
        if type(value) in (list, tuple):
            return type(value)(map(self.substituted, value))
        if type(value) is dict:
            return {
                key: item if key.endswith("tol") else self.substituted(item) for key, item in value.items()
            }
        # What was computed from the replacement is counted, so that both runs count alike.
        if type(value) is int or (isinstance(value, float | complex | np.ndarray) and _is_double(value)):
            self.arguments.append(value)
            if len(self.arguments) - 1 == self.place:
                return self.replacement
        return value.copy() if type(value) is np.ndarray else value


class Spy:
    def __init__(self, target, caller):
        self._target, self._caller = target, caller

    def varied(self, value):
        """For an argument that must first be put into some form."""
        return self._caller.substituted(value)

    def __getattr__(self, name):
        found = getattr(self._target, name)
        return Spy(found, self._caller) if callable(found) else found

    def __call__(self, *args, **keywords):
        args, keywords = self._caller.substituted((args, keywords))
        self._caller.results.append(result := self._target(*args, **keywords))
        is_object = "scipy" in type(result).__module__ or isinstance(result, scipy.sparse.linalg.SuperLU)
        is_data = hasattr(result, "__getitem__") or scipy.sparse.issparse(result)
        return Spy(result, self._caller) if is_object and not is_data else result


def _is_double(value):
    return isinstance(value, float | complex) or getattr(value, "dtype", None) in (float, complex)


def _row_of_numpy(row):
    """Plain NumPy dispatches on some arguments only, so ours is the drop-in."""
    homes = anp, anp.linalg, anp.fft
    theirs = row.function
    ours = next(
        (
            f
            for home in homes
            if getattr(f := getattr(home, theirs.__name__, None), "__wrapped__", 0) is theirs
        ),
        theirs,
    )

    def call(function, caller):
        args, keywords = caller.substituted((row.args, row.keywords))
        args = [anp.asarray(a) if isinstance(a, np.ndarray) else a for a in args]
        caller.results.append(
            (function if row.via is None else functools.partial(row.via, function))(*args, **keywords)
        )
        return caller.results[-1]

    return ours, theirs, call


def _row_of_scipy(name, call):
    return find(name, "adinterface."), find(name), lambda f, caller: call(Spy(f, caller), POINT)


@functools.cache
def rows():
    """By name: our function, the library's, and `call(function, caller)`."""
    found, counts = {}, collections.Counter()
    for row in (*NUMPY_ROWS, *SCIENCE_ROWS):
        counts[name := row.function.__name__] += 1
        found[f"np.{name}__{counts[name]}"] = _row_of_numpy(row)
    for family in (*FAMILIES.values(), SOLVERS):
        for name, call in family.items():
            try:
                row = _row_of_scipy(name, call)
            except AttributeError:  # This release lacks it.
                continue
            if not name.startswith("stats.") or name.count(".") == 1 or name in RULES:
                found[name] = row
    return found


def special_points(value, rng):
    """By name, the argument with a special value in one element or in all, or with one element twice."""
    base = np.array(value, np.result_type(value, float))
    first, second = rng.permutation(max(base.size, 2))[:2] * (base.size > 1)

    def having(number, where):
        point = base.copy()
        point.reshape(-1)[where] = number
        return point if isinstance(value, np.ndarray) else point[()]

    base = np.ascontiguousarray(base).reshape(base.shape)
    points = {f"{number:g}": having(number, first) for number in NUMBERS} if base.size else {}
    if base.size > 1:
        points["a repeat"] = having(base.flat[second], first)
        points |= {f"all {number:g}": having(number, slice(None)) for number in (0.0, 1.0)}
        if base.ndim == 2 and len(base) == base.shape[1]:
            points["the identity"] = np.eye(len(base), dtype=base.dtype)
    return points


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    if scipy.sparse.issparse(result):
        return [result.toarray()]
    return [result] if hasattr(result, "dtype") or isinstance(result, int | float | complex) else []


def summary(results, usable):
    """One real number that depends on each usable element."""
    total = 0.0
    for i, (y, mask) in enumerate(zip(results, usable, strict=True)):
        if _is_double(y) and mask.any():
            y = np.ravel(y)[mask.ravel().nonzero()[0]]
            total = total + np.sum(np.cos(np.arange(len(y)) + i + 0.3) * (y.real + 0.7 * y.imag))
    return total


def are_alike(ours, theirs, has_nan=False):
    """A NaN may stand for an infinity, and if an argument `has_nan`, for anything."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return False
    if ours.dtype.kind in "fc":
        theirs = np.where(np.isnan(ours) & (has_nan | np.isinf(theirs)), np.nan, theirs)
    if theirs.dtype.kind == "c":  # Which part of a complex number is not finite is anyone's choice.
        ours, theirs = (np.where(np.isfinite(y), y, np.nan) for y in (ours, theirs))
    size = np.abs(theirs).max(initial=1, where=np.isfinite(theirs)) if theirs.dtype.kind in "fc" else 0
    return np.allclose(ours, theirs, 1e-6, 1e-7 * size, equal_nan=True)


def differences(along, centre):
    """The slope and the curvature of `along` at 0, each of them `None` unless both sides agree on it."""
    try:
        (a, b, c), (d, e, f) = ([along(side * k * STEP) - centre for k in (1, 2, 3)] for side in (1, -1))
    except Exception:
        return None, None
    slopes = (18 * a - 9 * b + 2 * c) / (6 * STEP), -(18 * d - 9 * e + 2 * f) / (6 * STEP)
    bends = (-5 * a + 4 * b - c) / STEP**2, (-5 * d + 4 * e - f) / STEP**2
    size = 1 + abs(centre) + abs(slopes[0])
    # Beside a pole or a cusp, the sides may agree by symmetry while the steps do not.
    if not max(abs(slopes[0] - slopes[1]), abs(slopes[0] - (a - d) / (2 * STEP))) < 1e-5 * size:
        return None, None
    is_smooth = max(abs(bends[0] - bends[1]), abs(bends[0] - (a + d) / STEP**2)) < 1e-4 * (
        size + abs(bends[0])
    )
    return slopes[0], bends[0] if is_smooth else None


def judge(row, place, point, rng, second=False):
    """A verdict and its reason."""
    ours, theirs, call = row
    move = rng.uniform(0.5, 1, np.shape(point)) * rng.choice([-1, 1], np.shape(point))
    move = move * (0.8 + 0.6j if np.iscomplexobj(point) else 1)

    def results(function, z):
        return leaves(call(function, Caller(place, z)))

    def along(move):
        return differences(lambda t: summary(results(theirs, point + t * move), usable), centre)

    def traced(z):
        found = results(ours, z.copy())
        is_same = [*map(np.shape, found)] == [*map(np.shape, expected)]
        return 0 * np.real(np.sum(np.nan_to_num(z))) + (summary(found, usable) if is_same else 0), found

    try:
        expected = results(theirs, point.copy())
    except Exception:
        return "invalid", ""
    usable = [np.isfinite(y) for y in expected]
    centre, has_nan = summary(expected, usable), np.isnan(point).any()
    (slope, bend), is_ordinary = along(move), not has_nan and all(map(np.all, usable))
    try:
        gradient, found = ad.gradient(traced, NATIVE, point, has_aux=True)
        if len(found) != len(expected) or not all(map(are_alike, found, expected, [has_nan] * len(found))):
            return "value", f"{found}, not {expected}"
        if slope is None or np.isnan(summary(found, usable)):
            return "kink", ""
        size, mine = 1 + abs(centre) + abs(slope), np.vdot(gradient, move).real
        if not np.isfinite(mine):
            return "right" if has_nan else "not finite", f"for {slope}"
        if abs(mine - slope) > 1e-4 * size:
            # The median of equal elements is straight along each line, and still has no gradient.
            parts = [along(move * part)[0] for part in np.eye(point.size).reshape(-1, *point.shape)]
            ramp = np.cos(np.arange(point.size))
            slopes = slope, along(move * ramp.reshape(point.shape))[0]
            is_linear = None not in (*parts, *slopes) and np.allclose(
                [sum(parts), ramp @ parts], slopes, 0, 1e-4 * size
            )
            return "slope" if is_linear else "kink", f"{mine}, not {slope}"
        if second and bend is not None:
            product = ad.hvp(lambda z: traced(z)[0], NATIVE, point, move)
            if np.isfinite(mine := np.vdot(product, move).real) and abs(mine - bend) > 1e-3 * (
                size + abs(bend)
            ):
                return "curvature", f"{mine}, not {bend}"
    except Exception as error:
        # The slope check refuses a wrong number, which in a function of ours is still a fault.
        is_caught = "on ordinary arrays" in str(error) and slope is not None and is_ordinary
        is_caught &= "leading coefficient" not in str(error)  # There NumPy's result has another length.
        is_clear = isinstance(error, ad.ADError) or hasattr(error, "__notes__")
        is_fair = isinstance(error, ValueError) and (slope is None or not is_ordinary)
        verdict = "caught" if is_caught else "refused" if is_clear or is_fair else "error"
        return verdict, f"{type(error).__name__}: {error}"
    return "right", ""


def _public_values(result):
    if isinstance(result, np.ndarray | np.generic | int | float | complex) or type(result) in (list, tuple):
        return {}
    found = {}
    for name in dir(result):
        try:
            if name[0] != "_":
                found[name] = getattr(result, name)
        except Exception:  # The library itself has nothing there.
            pass
    return found


def _attribute_faults(ours, theirs, depth=0):
    for name, expected in _public_values(theirs).items():
        try:
            found = getattr(ours, name)
            if not (numbers := leaves(expected)):
                if not depth and "scipy" in type(expected).__module__:
                    yield from (f"{name}.{fault}" for fault in _attribute_faults(found, expected, 1))
            elif name not in WORK and all(np.asarray(y).dtype.kind in "biufc" for y in numbers):
                found = [np.asarray(ad.stop_gradient(y)) for y in leaves(found)]
                if len(found) != len(numbers) or not all(map(are_alike, found, numbers)):
                    yield f"{name} is {found}, not {numbers}"
        except ad.ADError as error:
            if name not in str(error):
                yield f"{name} is refused, but not by name: {error}"
        except Exception as error:
            yield f"{name} raises {type(error).__name__}: {error}"


WORK = "nfev", "njev", "nlu"
"""Counts of the work that was done."""


def judge_attributes(row, place, plain):
    ours, _, call = row
    faults, value = [], plain.arguments[place]

    def read(z):
        call(ours, caller := Caller(place, z))
        for pair in zip(caller.results, plain.results, strict=True):
            faults.extend(_attribute_faults(*pair))
        raise StopIteration  # The refusals were caught on purpose, so there is nothing to cross-check.

    try:
        ad.gradient(read, NATIVE, value if isinstance(value, np.ndarray) else np.float64(value))
    except (StopIteration, ad.ADError):
        pass
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"
    return ("attribute", "; ".join(dict.fromkeys(faults))) if faults else ("right", "")


def _takes_fractions(row, place, whole):
    """Whether an integer stands for a real number there, and not for a count or an axis."""
    try:
        near, at = (leaves(row[2](row[1], Caller(place, np.float64(whole + h)))) for h in (0.01, 0))
    except Exception:
        return False
    if [*map(np.shape, near)] != [*map(np.shape, at)]:
        return False
    return any(np.any(np.abs(np.subtract(a, b, dtype=complex)) > 0) for a, b in zip(near, at, strict=True))


def sweep(names, seed=0, share=1.0, second=False):
    """`(name, case, verdict, reason)` for that share of the cases, and for at least one of each name."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for name in names:
            row, rng = rows()[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
            row[2](row[1], plain := Caller())
            cases = [
                (place, label, point)
                for place, value in enumerate(plain.arguments)
                if type(value) is not int or _takes_fractions(row, place, value)
                for label, point in special_points(value, rng).items()
                if not any(fnmatch.fnmatchcase(f"{name} | argument {place} at {label}", a) for a in ARBITRARY)
            ]
            if any(map(_public_values, plain.results)):
                for place in dict.fromkeys(place for place, _, _ in cases):
                    yield name, f"argument {place}", *judge_attributes(row, place, plain)
            chosen = random.Random(f"{seed}{name}").sample(cases, -int(-share * len(cases) // 1))
            for place, label, point in sorted(chosen, key=lambda case: case[:2]):
                own = np.random.default_rng([seed, place])
                yield name, f"argument {place} at {label}", *judge(row, place, point, own, second)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'stats.*' or 'np.sort__*'")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of each function's cases")
    parser.add_argument("--second", action="store_true", help="compare second derivatives too")
    parser.add_argument("--show", action="append", default=[], help="a verdict to print beside the faults")
    options = parser.parse_args()
    names = [name for name in rows() if any(fnmatch.fnmatchcase(name, each) for each in options.patterns)]
    counts = collections.Counter()
    for name, case, verdict, reason in sweep(names, options.seed, options.share, options.second):
        counts[verdict] += 1
        if verdict in (*FAULTS, *options.show):
            print(name, case, verdict, " ".join(reason.split())[:400], sep=" | ", flush=True)
    print(f"{len(names)} calls: {dict(counts)}")
    return int(any(map(counts.get, FAULTS)))


if __name__ == "__main__":
    sys.exit(main())
