"""Print BoTorch's results for a small Gaussian process, as reference values for the tests.

tests/saved/botorch.json holds the output, so its keys must not change. Needs the `bench` extra.
"""

import json

import botorch
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.models.kernels import InfiniteWidthBNNKernel
from gpytorch.kernels import MaternKernel
from gpytorch.means import ZeroMean
from gpytorch.mlls import ExactMarginalLogLikelihood

LENGTHSCALES = [0.8, 1.5, 3.0]
NOISE_STD = 0.1
INCUMBENT_VALUES = [-2.0, 0.0, 3.0, 30.0]
INPUT_BOUND = 1.7


def sample_inputs(row_count: int) -> torch.Tensor:
    """Sample rows uniformly from [-INPUT_BOUND, INPUT_BOUND], with one column per lengthscale."""
    return torch.rand(row_count, len(LENGTHSCALES)) * (2 * INPUT_BOUND) - INPUT_BOUND


def build_model(inputs: torch.Tensor, targets: torch.Tensor) -> SingleTaskGP:
    """Build a zero-mean Gaussian process with an infinite-width plus a Matern 5/2 kernel."""
    network_kernel = InfiniteWidthBNNKernel(depth=3)
    network_kernel.weight_var = 2.0
    network_kernel.bias_var = 0.1
    matern_kernel = MaternKernel(nu=2.5, ard_num_dims=len(LENGTHSCALES))
    matern_kernel.lengthscale = torch.tensor(LENGTHSCALES)
    return SingleTaskGP(
        inputs,
        targets,
        train_Yvar=torch.full_like(targets, NOISE_STD**2),
        covar_module=network_kernel + matern_kernel,
        mean_module=ZeroMean(),
        outcome_transform=None,
    )


def compute_lengthscale_gradient(
    model: SingleTaskGP, inputs: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """Differentiate the negative log marginal likelihood with respect to the lengthscales."""
    mean_log_likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
    loss = -len(inputs) * mean_log_likelihood(model(inputs), targets[:, 0])
    loss.backward()
    # GPyTorch stores a lengthscale as the softplus of a raw value, whose derivative is a sigmoid.
    raw_lengthscale = model.covar_module.kernels[1].raw_lengthscale
    return (raw_lengthscale.grad / raw_lengthscale.sigmoid())[0]


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    inputs = sample_inputs(12)
    queries = sample_inputs(5)
    targets = inputs[:, :1].sin() + inputs[:, 1:2] * inputs[:, 2:]

    model = build_model(inputs, targets)
    lengthscale_gradient = compute_lengthscale_gradient(model, inputs, targets)
    posterior = model.posterior(queries)
    network_kernel = model.covar_module.kernels[0]
    log_ei = [
        LogExpectedImprovement(model, incumbent)(queries[:, None]).tolist()
        for incumbent in INCUMBENT_VALUES
    ]
    reference_values = {
        "botorch": botorch.__version__,
        "lengthscales": LENGTHSCALES,
        "noise_sd": NOISE_STD,
        "bests": INCUMBENT_VALUES,
        "seen": inputs.tolist(),
        "targets": targets[:, 0].tolist(),
        "queries": queries.tolist(),
        "infinite_width": network_kernel(queries, inputs).to_dense().tolist(),
        "mean": posterior.mean[:, 0].tolist(),
        "covariance": posterior.mvn.covariance_matrix.tolist(),
        "lengthscale_gradient": lengthscale_gradient.tolist(),
        "log_ei": log_ei,
    }
    print(json.dumps(reference_values))


if __name__ == "__main__":
    main()
