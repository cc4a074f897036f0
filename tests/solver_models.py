"""What the tests of switches and of events share."""

from adinterface.scipy.integrate import solve_ivp

METHODS = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def event(function, terminal=True, direction=0):
    function.terminal, function.direction = terminal, direction
    return function


def drop(x, method="RK45", solve=solve_ivp):
    ground = event(lambda t, y: y[0])
    return solve(lambda t, y: [y[1], -x[0]], (0, 100), [x[1], 0], method, events=ground, **TIGHT)
