"""The compiler against torch itself, on other inputs than those that it recorded."""

import math

import pytest
import torch
from torch.nn import functional

from headrace.compiler import Sweep, Unsupported, compile_function, run_together

EDGES = [0.0, -0.0, 1e-30, -1e-7, 1e-3, 0.3, -0.5, 1, -1, 2.5, -9, 20.5, -50, 88, 89, -110, 1e20, math.inf, -math.inf]


def agree(function, *shapes, tolerance=1e-5):
    def outputs(*inputs):
        result = function(*inputs)
        return result if isinstance(result, tuple) else (result,)

    torch.manual_seed(0)
    program = compile_function(outputs, [torch.randn(shape) for shape in shapes])
    inputs = [torch.randn(shape) for shape in shapes]
    for ours, theirs in zip(program(*inputs), outputs(*inputs), strict=True):
        scale = max(1, float(theirs.detach().float().abs().max())) if theirs.numel() else 1
        torch.testing.assert_close(ours, theirs.detach().float(), rtol=0, atol=tolerance * scale)


def with_gradients(function):
    def both(*inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        result = function(*inputs)
        return result, *torch.autograd.grad((result * result.detach().cos()).sum(), inputs, materialize_grads=True)

    return both


def test_each_function_of_one_number_is_right_from_tiny_to_infinite_and_passes_nan_on():
    names = "exp expm1 tanh sigmoid log log1p sqrt rsqrt reciprocal erfc sin cos tan atan asin abs floor round relu"
    functions = [*(getattr(torch, name) for name in names.split()), torch.special.erfcx, torch.special.log_ndtr]
    functions += [functional.softplus, lambda x: x.clamp(-1, 2), lambda x: x.maximum(-x), lambda x: (x * 0).minimum(x)]
    values = torch.cat([torch.tensor([*EDGES, math.nan]), torch.linspace(-9, 9, 1001)])
    results = compile_function(lambda x: tuple(function(x) for function in functions), [values])(values)
    for function, result in zip(functions, results, strict=True):
        torch.testing.assert_close(
            result, function(values), rtol=2e-5, atol=1e-37, equal_nan=True, msg=f"{function} {{}}".format
        )


@pytest.mark.parametrize(
    ("rows", "terms", "columns"),
    [
        (1, 1, 1),
        (64, 4, 128),
        (37, 23, 70),
        (2, 130, 3),
        (130, 1, 5),
        (1, 50, 33),
        (70, 66, 1),
        (3, 7, 200),
        (512, 9, 512),
    ],
)
def test_products_of_any_shape_and_layout(rows, terms, columns):
    def layers(x, w, turned, bias):
        return torch.addmm(bias, x, w).relu() + (turned.t() * 2) @ w

    agree(with_gradients(layers), (rows, terms), (terms, columns), (terms, rows), (columns,))


@pytest.mark.parametrize(("rows", "wide", "narrow"), [(37, 70, 3), (64, 64, 1), (1, 100, 64)])
def test_a_wide_part_of_two_joined_inputs_is_multiplied_once(rows, wide, narrow):
    def critic(x, a, w):
        actions = a, a.tanh(), torch.ones_like(a)
        return torch.cat([torch.cat([x, action], dim=-1) @ w.t() for action in actions])

    shapes = (rows, wide), (rows, narrow), (20, wide + narrow)
    agree(with_gradients(critic), *shapes)
    program = compile_function(lambda *inputs: (critic(*inputs),), [torch.randn(shape) for shape in shapes])
    multiplications = sum(math.prod(step.shape) for step in program.steps if step.reduction)
    assert multiplications <= rows * 20 * (wide + 3 * narrow)


def test_constants_can_be_factors_in_bfloat16():
    def products(x, w):
        lefts = torch.cat([x[:, 2:], torch.zeros(8, 2)], 1), torch.zeros(8, 66), torch.where(x > 0, 0.0, 0.0), x * 0 + 2
        return tuple(left.bfloat16() @ w.bfloat16() for left in lefts)

    agree(products, (8, 66), (66, 20), tolerance=0.02)


def test_a_product_is_worked_out_anew_once_an_operand_has_changed():
    def twice(x, w):
        joined = torch.cat([x, x.abs()], dim=1)
        first = joined @ w
        joined[:, 3] = 7
        second = joined @ w
        return first, second, joined.mul_(2) @ w, joined @ w

    agree(twice, (9, 70), (140, 5))


@pytest.mark.parametrize(("rows", "terms", "columns"), [(64, 128, 128), (38, 70, 22), (37, 33, 40), (2, 100, 2)])
def test_products_in_bfloat16_are_as_good_as_its_eight_bits(rows, terms, columns):
    def gradients(dtype):
        def function(x, w):
            x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
            result = (x.to(dtype) @ w.to(dtype)).float()
            return result, *torch.autograd.grad(result.square().sum(), (x, w))

        return function

    inputs = torch.randn(rows, terms), torch.randn(terms, columns)
    ours = compile_function(gradients(torch.bfloat16), inputs)(*inputs)
    for coarse, exact in zip(ours, gradients(torch.float32)(*inputs), strict=True):
        assert (coarse - exact).norm() < 2**-6 * exact.norm()


def writes_into_views(x):
    state = torch.zeros_like(x)
    first = state[:, 0]
    state[:, 0] = x[:, 1].sin()
    state[:, 1:] += x[:, :-1]
    before = state * 1
    state *= 3
    return state + before + first.unsqueeze(1)


DIFFERENTIABLE = {
    "sums": lambda x: x.sum(0) + x.sum(1, keepdim=True) + x.mean() + x.sum((0, -1)).unsqueeze(1),
    "extremes": lambda x: x.amax(1).sum() + x.min(dim=2).values + x.max(dim=0).values[:, 0] + x.min(),
    "spread": lambda x: x.var(-1) + x.std(0).mean() + x.norm(dim=-1),
    "layer_norm": lambda x: functional.layer_norm(x, [19], x[0, 0], x[1, 1]),
    "softmax": lambda x: x.log_softmax(-1) + x.softmax(0) + x.logsumexp(1, keepdim=True),
    "activations": lambda x: sum(getattr(functional, f)(x) for f in ("elu", "gelu", "silu", "leaky_relu", "mish")),
    "losses": lambda x: functional.huber_loss(x[0], x[1], reduction="none") + functional.mse_loss(x[2], x[3]),
    "powers": lambda x: x**2 + x**3 + x.abs() ** 0.5 + x.abs() ** 1.5 + 2**x + x.atan2(x.exp()) + x % 0.7,
    "slices": lambda x: x[1:, ::2, -1] * x[:-1, :3, 4] + x[:4, -3:, 3:17:5].sum(-1),
    "reshapes": lambda x: x.permute(2, 0, 1).exp().flatten(1).t().reshape(5, -1) * x.flatten(1),
    "joins": lambda x: (
        torch.cat([x.tanh(), x[:, :1] * 2, x[:, :0]], 1).roll(2, 1) + torch.stack(x.unbind(0)[::-1])[:, :1]
    ),
    "pads": lambda x: functional.pad(x, (2, -3, 0, 1), value=1.5),
    "picks": lambda x: x.gather(2, x.argmax(2, keepdim=True)) + x.gather(1, (x[:, :1] > 0).long()).sum(2, keepdim=True),
    "masks": lambda x: torch.where((x > 0) & ~(x > 1) | (x < -1), x, 0.5).masked_fill(x.abs() < 0.1, 2),
    "written_into": lambda x: writes_into_views(x[0]),
    "left_to_torch": lambda x: functional.conv1d(x.tanh(), x[:3, :, :2]).relu().sort().values.cumsum(1).flip(0),
    "images": lambda x: functional.conv2d(x.view(5, 2, 3, 19), x[:4, :4, :2].reshape(4, 2, 2, 2)).relu().flatten(1) * 2,
    "solved": lambda x: torch.linalg.solve(0.1 * x[:, :, :6] + torch.eye(6), x[:, :, 6]),
    "discounts": lambda x: x.sigmoid().cumprod(1) + functional.softplus(x, 2, 1),
    "whole_numbers": lambda x: x * (x > 1).long().masked_fill(x < 0, 0.5) * (x > 0).max(1, keepdim=True).indices,
    "in_place": lambda x: (x * 2).add_(x[0], alpha=3).sigmoid().clone().transpose_(0, 1).lerp(x[0, 0], 0.3),
    "repeated": lambda x: x[0].repeat(2, 1).expand(3, -1, -1) @ x[1, 0],
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_an_operation_and_its_gradient(name):
    agree(with_gradients(DIFFERENTIABLE[name]), (5, 6, 19))


def test_rows_that_are_padded_in_memory_can_be_seen_in_any_shape():
    agree(lambda x, w: ((x @ w).exp().view(-1, 4, 8), (x @ w).t().flatten()), (512, 2), (2, 512))


def test_long_sums_in_either_direction():
    agree(lambda x: (x.sum(0), x.sum(1), x.amin(0), x.amax(1), x.sum()), (83, 101))


def test_the_first_of_equal_values_wins():
    ties = torch.tensor([[1.0, 3, 3], [2, 2, 2], [0, math.nan, 5]])
    assert compile_function(lambda x: (x.argmax(1),), [ties])(ties)[0].tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.int32, torch.int64, torch.float64])
def test_it_reads_other_types_and_layouts(dtype):
    values = (torch.rand(21, 7) * 250).to(dtype)
    program = compile_function(lambda x: (x.float().sum(1), x[:, ::2].float()), [values])
    sums, halves = program(values.t().contiguous().t())
    torch.testing.assert_close(sums, values.float().sum(1))
    assert halves.equal(values[:, ::2].float())


def test_it_follows_the_tensors_that_a_function_closes_over_and_may_write_into_them():
    weights, total = torch.ones(40), torch.zeros(40)
    program = compile_function(lambda x: (weights * x, total + weights), [torch.ones(())], into=[weights, total])
    for _ in range(3):
        program(torch.tensor(2.0))
    assert weights.tolist() == [8] * 40 and total.tolist() == [7] * 40


def test_random_draws_are_new_in_each_run_and_are_torch_s_own():
    def noisy(x):
        return (x + torch.randn(3) * torch.rand_like(x) + torch.ones(3).normal_(5, 2),)

    program = compile_function(noisy, [ones := torch.ones(3)])
    torch.manual_seed(1)
    ours = [program(ones)[0].clone() for _ in range(2)]
    torch.manual_seed(1)
    torch.testing.assert_close(ours, [noisy(ones)[0] for _ in range(2)])


def test_an_error_in_a_call_to_torch_reaches_the_caller_from_any_thread():
    table, good, bad = torch.arange(100.0), torch.tensor([3]), torch.tensor([100])
    programs = [compile_function(lambda index: (table[index],), [good]) for _ in range(2)]
    for indices in ((good, bad), (bad, good), (bad, bad)):
        for program, index in zip(programs, indices, strict=True):
            program.bind([index])
        with pytest.raises(IndexError):
            run_together(programs)
    for program in programs:
        program.bind([good])
    run_together(programs)
    assert [program.results[0].item() for program in programs] == [3, 3]


def test_an_index_that_is_out_of_range_gives_no_number():
    values, inside = torch.ones(2, 3), torch.tensor([2, 0])
    program = compile_function(lambda at: (values.gather(1, at[:, None]).T, values.index_select(1, at)), [inside])
    assert all(picked[0].isnan().tolist() == [True, False] for picked in program(torch.tensor([3, 0])))


def test_a_team_runs_each_program_once_whoever_gets_to_it():
    counts = torch.zeros(3, 17_001)
    programs = [compile_function(lambda row=row: (row + 1,), [], into=[row]) for row in counts]
    for _ in range(3000):
        run_together(programs)
    assert (counts == 3000).all()
    flat = counts.flatten()
    Sweep(lambda ours, given: (ours + given,), [flat], changed=1, arguments=1)(steps := torch.arange(len(flat)).float())
    assert flat.equal(3000 + steps)


COUNTER, TIMES = torch.zeros(()), torch.arange(5) + 1_700_000_000


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * x.tolist()[0],
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: x.long() * 2**30,
        lambda x: TIMES[1:] - TIMES[:-1],
        lambda x: TIMES.double() > 1e9,
        lambda x: torch.tensor([[1, x[0]], [0, 1]]),
        lambda x: torch.Tensor([x[0], x[1]]),
        lambda x: setattr(y := x * 1, "data", x.clamp(max=0)) or y,
        lambda x: (x[:1] * 1).expand(64).fill_(7),
        lambda x: x.sum().argmax(0),
        lambda x: x + COUNTER.add_(1),
        lambda x: x.mul_(2),
        lambda x: x[x > 0],
        lambda x: x.double() / 3,
    ],
)
def test_what_a_recording_would_get_wrong_is_refused(function):
    with pytest.raises(Unsupported):
        compile_function(lambda x: (function(x),), [torch.ones(3)])


def test_a_function_s_own_error_is_raised_as_it_is():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        compile_function(lambda x: (x @ x,), [torch.ones(3, 2)])
