"""An operator's results stay attached to PyTorch's graph, as those of `torch.func` do."""

import copy
import gc
import sys
import types
import weakref

import numpy as np
import pytest

import adinterface as ad
from frameworks import nn, torch
from support import assert_close

TORCH = ad.AutoTorch()
X = np.array([0.3, -1.2, 2.0])


def leaf(values=X):
    return torch.tensor(values, requires_grad=True)


def sines(x):
    return (torch.sin(x) ** 2).sum()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)).double()


@pytest.fixture(params=["unprepared", "prepared"])
def call(request):
    if request.param == "unprepared":
        return lambda op, *args, **options: op(*args, **options)
    return lambda op, f, backend, *args, **options: ad.prepare(op, f, backend, **options)(*args)


def test_a_step_of_descent_on_every_engine(run):
    x = leaf()
    (x - run(ad.gradient, ad.portable(lambda x: np.sum(np.sin(x) ** 2)), x)).sum().backward()
    assert_close(x.grad, 1 - 2 * np.cos(2 * X))


@pytest.mark.parametrize("mode", [None, "forward"])
@pytest.mark.parametrize("scale", [None, 2.0])
def test_raw_code_to_third_order(call, mode, scale):
    x, c = leaf(), scale or 1
    value, gradient = call(ad.value_and_gradient, sines, ad.AutoTorch(mode=mode), x * c if scale else x)
    (second,) = torch.autograd.grad(gradient.sum(), x, create_graph=True)
    assert_close(second.detach(), 2 * c * np.cos(2 * c * X))
    (value + second.sum()).backward()
    assert_close(x.grad, (c - 4 * c * c) * np.sin(2 * c * X))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_physics_informed_loss(call, order, requires_grad):
    net, t = network(), torch.tensor(X[:, None], requires_grad=requires_grad)
    wanted = [*net.parameters(), *[t] * requires_grad]

    def total(t):
        return net(t).sum()

    ours = call(ad.gradient, total, TORCH, t) if order == 1 else call(ad.hessian, total, TORCH, t)
    theirs = (torch.func.grad if order == 1 else torch.func.hessian)(total)(t)
    found, expected = (torch.autograd.grad((slope**2).sum() + total(t), wanted) for slope in (ours, theirs))
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b)


@pytest.mark.parametrize("change", ["flag", "name", "item", "x", "constant"])
def test_a_prepared_operator_notices_a_tensor_that_comes_to_require_gradients(change):
    x, c, w, held = torch.ones(3), torch.ones(3), torch.ones(3), {"v": torch.ones(3)}
    slope = ad.prepare(ad.gradient, lambda x, c: (x**2 * c * w * held["v"]).sum(), TORCH)
    assert not any(slope(x, c).requires_grad for _ in range(3))
    if change == "name":
        w = torch.ones(3)
    elif change == "item":
        held["v"] = torch.ones(3)
    source = {"flag": w, "name": w, "item": held["v"], "x": x, "constant": c}[change].requires_grad_()
    slope(x, c).sum().backward()
    assert_close(source.grad, [2, 2, 2])


def test_a_compiled_operator_inside_torch_func_stays_attached_to_a_parameter():
    w, slope = leaf(), ad.prepare(ad.gradient, lambda x: np.sum(x**3), ad.AutoNumPy())
    slope(w)
    torch.func.vmap(lambda scale: scale * slope(w))(torch.ones(2)).sum().backward()
    assert_close(w.grad, 12 * X)


def test_constants_tangents_and_closures(run):
    x, c, v, w = leaf(), leaf(X + 1), leaf(2 * X), leaf(X - 1)
    run(ad.hvp, ad.portable(lambda x, c: np.sum(x**3 * c * w)), x, v, c).sum().backward()
    factors = [X, X + 1, 2 * X, X - 1]
    for tensor, factor in zip((x, c, v, w), factors, strict=True):
        assert_close(tensor.grad, 6 * np.prod(factors, axis=0) / factor)


@pytest.mark.parametrize("backend", [TORCH, ad.AutoNumPy()], ids=str)
def test_the_function_that_vjp_returns(backend):
    x, dy = leaf(), leaf(X + 1)
    y, pull = ad.vjp(ad.portable(lambda x: x**3), backend, x)
    (y + pull(dy)).sum().backward()
    assert_close(x.grad, 3 * X**2 + 6 * X * (X + 1))
    assert_close(dy.grad, 3 * X**2)
    with torch.no_grad():
        assert not pull(dy).requires_grad


@pytest.mark.parametrize("has_aux", [False, True])
@pytest.mark.parametrize("backend", [ad.AutoNumPy(), TORCH])
def test_the_function_that_vjp_returns_reaches_a_closed_over_tensor(backend, has_aux):
    w = leaf()
    f = ad.portable(lambda x: (x**2 * w, 3 * x) if has_aux else x**2 * w)
    ad.vjp(f, backend, torch.tensor(X), has_aux=has_aux)[1](torch.tensor(X)).sum().backward()
    assert_close(w.grad.numpy(), 2 * X**2)


def test_a_backward_pass_sees_the_random_numbers_and_the_variables_of_the_call():
    x, gradients = leaf(np.ones(50)), []
    for scale in 1, 10:
        f = lambda x: scale * (nn.functional.dropout(x, 0.5) ** 2).sum()  # noqa: B023, E731
        gradients.append(ad.gradient(f, TORCH, x))
    before = torch.get_rng_state()
    sum(gradients).sum().backward()
    assert_close(x.grad, sum(gradients).detach())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_backward_pass_sees_the_generators_of_the_call():
    x, closed = leaf(), np.random.default_rng(0)

    def f(x, generator):
        return (x**2 * torch.randn(3, generator=generator)).sum() * closed.normal()

    gradient = ad.gradient(f, TORCH, x, torch.Generator().manual_seed(0))
    gradient.sum().backward()
    assert_close(x.grad, (gradient / x).detach())


@pytest.mark.parametrize("casts", [False, True])
def test_a_backward_pass_sees_the_buffers_and_the_precision_of_the_call(casts):
    torch.manual_seed(0)
    net, t = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)), torch.randn(5, 4)
    nn.init.normal_(net.parametrizations.weight.original)  # Its power iteration is now far from its end.
    reference = copy.deepcopy(net)

    def loss(net):
        return net(t).float().square().sum()

    with torch.autocast("cpu", torch.bfloat16, casts):
        ours, theirs = ad.value_and_gradient(loss, TORCH, net)[0], loss(reference)
    (ours + theirs).backward()
    assert_close(net.bias.grad, reference.bias.grad, rtol=1e-5)
    assert all(map(torch.equal, net.buffers(), reference.buffers()))


def test_the_tangents_of_dual_tensors_are_not_dropped(call):
    x, v = torch.tensor(X), torch.ones(3, dtype=torch.float64)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, v)
        for f, point in (sines, dual), (lambda x: sines(x * dual), x):
            with pytest.raises(ad.UnsupportedError, match=r"forward_ad.*\nUse torch\.func\.jvp"):
                call(ad.gradient, f, TORCH, point)
    assert_close(
        torch.func.jvp(lambda x: call(ad.gradient, sines, TORCH, x), (x,), (v,))[1], 2 * np.cos(2 * X)
    )


def test_a_function_that_has_changed_since_the_call_is_refused():
    x, c = leaf(), torch.ones(3)
    gradient = ad.gradient(lambda x: (c * x**2).sum(), TORCH, x)
    c *= 2
    with pytest.raises(ad.TraceError, match="other values than at the call"):
        gradient.sum().backward()


def test_a_module_in_x_keeps_no_activations_and_a_loss_keeps_no_gradient():
    net, t, seen = network(), torch.tensor(X[:, None]), []

    def loss(net):
        seen.append(weakref.ref((hidden := net[:2](t)).untyped_storage()))
        return (net[2](hidden) ** 2).sum()

    value, gradients = ad.value_and_gradient(loss, TORCH, net)
    gc.collect()
    assert len(seen) == 1 and seen[0]() is None
    sum((g**2).sum() for g in gradients.values()).backward()
    plain = torch.autograd.grad(loss(net), list(net.parameters()), create_graph=True)
    expected = torch.autograd.grad(sum((g**2).sum() for g in plain), list(net.parameters()))
    for parameter, gradient in zip(net.parameters(), expected, strict=True):
        assert_close(parameter.grad, gradient)
    memory = weakref.ref(gradients.pop("0.weight").untyped_storage())
    del gradients
    gc.collect()
    assert memory() is None and value.requires_grad


def test_what_is_detached(call):
    x, w = leaf(), leaf()
    assert not call(ad.gradient, sines, TORCH, x.detach()).requires_grad
    assert not call(ad.hessian, sines, TORCH, x.detach()).requires_grad
    assert not ad.evaluate(lambda x: ad.gradient(sines, TORCH, x), TORCH, x.detach()).requires_grad
    assert not ad.gradient(lambda x: sines(x * w), TORCH, x, out=torch.zeros_like(x)).requires_grad
    with torch.no_grad():
        assert not call(ad.gradient, lambda x: sines(x * w), TORCH, x).requires_grad
    ts = ad.training.TrainState.create(None, x, None, ad.training.SGD(0.1))
    step = (lambda model, x, state, data: (sines(x * w), state, x * w)), TORCH, ts, None
    for results in ad.training.train_step(*step)[:2], ad.training.compute_gradients(*step)[:3]:
        assert not any(result.requires_grad for result in results)


def test_a_closed_over_intermediate_is_refused_on_another_engine_and_works_as_a_constant():
    x, w = torch.tensor(X), leaf()
    doubled = 2 * w
    with pytest.raises(ad.UnsupportedError, match="as a constant"):
        ad.gradient(lambda x: np.sum(x * doubled), ad.AutoNumPy(), x).sum().backward()
    ad.gradient(lambda x, c: np.sum(x * c), ad.AutoNumPy(), x, doubled).sum().backward()
    assert_close(w.grad, [2, 2, 2])


def test_parameters_that_f_reaches_through_its_closure_are_refused(call):
    net, t = network(), torch.tensor(X[:, None])
    for context in torch.enable_grad, torch.no_grad:
        with context(), pytest.raises(ad.TraceError, match=r"reaches x\[\d\] by another way"):
            call(ad.gradient, lambda parameters: net(t).sum(), TORCH, list(net.parameters()))
    ts = ad.training.TrainState.create(None, list(net.parameters()), None, ad.training.SGD(0.1))
    with pytest.raises(ad.TraceError, match="by another way"):
        ad.training.train_step(lambda *_: (net(t).sum(), None, None), TORCH, ts, None)
    assert_close(call(ad.gradient, lambda net: net(t).sum(), TORCH, net)["2.bias"].detach(), [3])
    both = call(ad.gradient, lambda net, teacher: (net(t) + teacher(t)).sum(), TORCH, net, net)
    assert_close(both["2.bias"].detach(), [3])


def test_hooks_on_parameters(call):
    net, t = network(), torch.tensor(X[:, None])
    net[2].bias.register_hook(lambda g: g * 0)
    net[2].bias.register_hook(lambda g: g + 7)
    assert_close(call(ad.value_and_gradient, lambda net: net(t).sum(), TORCH, net)[1]["2.bias"].detach(), [7])
    out = {name: torch.zeros_like(p) for name, p in net.named_parameters()}
    ad.gradient(lambda net: net(t).sum(), TORCH, net, out=out)
    assert_close(out["2.bias"], [7])
    ts = ad.training.TrainState.create(None, net, None, ad.training.SGD(1.0))
    ts = ad.training.train_step(lambda _, net, *rest: (net(t).sum(), None, None), TORCH, ts, None)[2]
    assert_close((net[2].bias - ts.params[2].bias).detach(), [7])
    with pytest.raises(ad.UnsupportedError, match="hook"):
        call(ad.hessian, lambda net: net(t).sum(), TORCH, net)


def test_a_closure_is_followed_in_an_installed_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "installed", package := types.ModuleType("installed"))
    package.__file__, package.w = np.__file__, torch.full((1,), 2.0, requires_grad=True)
    exec("def f(x):\n    return (w * x**2).sum()", vars(package))
    ad.gradient(package.f, ad.AutoNumPy(), torch.full((1,), 3.0)).sum().backward()
    assert package.w.grad == 6
