"""One point of a model's parameters, in the forms that its two evaluators take."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.likelihood.likelihood import Likelihood
from pymc_nhms.sampling.inference_data import posterior_group
from pymc_nhms.sampling.space import Space


class Point:
    """A random ``vector`` in the prior's coordinates, and the ``coefs`` that it stands for."""

    def __init__(self, model, scale=0.3):
        self.pymc, self.prior = model.to_pymc(), model.definition.prior
        self.space = Space(self.prior)
        self.vector = np.random.default_rng(0).normal(0, scale, self.space.size)
        (self.coefs,), (self.log_prior,) = self.space.to_coefs(self.vector[None])

    @property
    def values(self):
        """The values of the pm.Model's transformed variables."""
        names = [value.name for value in self.pymc.value_vars]
        return dict(zip(names, np.split(self.vector, self.space.edges[1:-1]), strict=True))

    @property
    def params(self):
        """The parameters, as a fit reports them and as the pm.Model names them."""
        group = posterior_group(self.prior.effects, self.coefs[None, None])
        return {name: values[0, 0].to_numpy() for name, values in group.items()}

    def fixed(self):
        """Return the pm.Model with its observed variable alone."""
        params = self.params
        return pm.do(self.pymc, {rv: params[rv.name] for rv in self.pymc.free_RVs})


def assert_same_as_the_fit(model, mode=NUMPY_MODE):
    """The terms, the prior and the gradient of the pm.Model are those that the fit computes."""
    point = Point(model)
    pymc = point.pymc
    *priors, terms = pymc.logp(sum=False)
    gradients = pt.concatenate(pt.grad(rewrite_pregrad(pymc.logp()), pymc.value_vars))
    function = pymc.compile_fn([terms, sum(priors), gradients], mode=mode, inputs=pymc.value_vars)
    terms, prior, gradient = function(point.values)

    likelihood = Likelihood(model.definition.problem)
    likelihood.value(point.coefs)
    np.testing.assert_allclose(terms, likelihood.terms, atol=1e-9)
    np.testing.assert_allclose(prior, point.log_prior)
    expected = point.space.pullback(point.vector[None], likelihood.gradient()[None])[0]
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7)
