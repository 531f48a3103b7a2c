"""Every family's graphs against SciPy and PyMC. They run on NumPy, so nothing is compiled."""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_nhms.distributions.graphs import NUMPY_MODE
from pymc_nhms.specification.named_parameters import from_params
from tests.families.cases import CASES


class Setting:
    """A case's predictors at the truth, on a short table with holes."""

    def __init__(self, case):
        self.case, self.table = case, case.table(30)
        self.table.loc[[4, 9, 17], case.family.responses[-1]] = np.nan
        self.table.loc[[9, 22], case.family.responses[0]] = np.nan
        self.problem = problem = case.model(self.table).definition.problem
        (part,), spec = problem.spec.emissions, problem.spec
        coefs = spec.layout.split(from_params(spec, case.params))
        self.family, (self.filled, self.observed) = part.component, problem.responses[0]
        self.arrays = [
            coefs[block.name] @ problem.matrix(block) if block.varies else coefs[block.name]
            for block in part.blocks
        ]
        self.predictors = [pt.constant(array) for array in self.arrays]
        self.y = pt.constant(np.where(self.observed, self.filled, np.nan))

    def expected(self, method):
        rows, values = list(self.case.rows(self.table)), np.zeros((2, *self.filled.shape[1:]))
        for response, step in np.argwhere(self.observed[0]):
            row, name = rows[self.problem.steps.rows[step]], self.family.responses[response]
            for regime in range(2):
                law = self.case.law_at(regime, row, name)
                values[regime, response, step] = getattr(law, method)(row[name])
        return values

    def evaluated(self, graph):
        with np.errstate(all="ignore"):
            return np.where(self.observed, graph.eval(mode=NUMPY_MODE), 0)


@pytest.fixture(scope="module", params=CASES)
def setting(request):
    return Setting(CASES[request.param])


def test_density_is_scipys_and_leaves_out_what_is_missing(setting):
    expected, family = setting.expected("logp"), setting.family
    by_response = setting.evaluated(family.logp(setting.predictors, setting.y))
    np.testing.assert_allclose(by_response, expected, atol=1e-10)
    total = family.graph(setting.predictors, *map(pt.constant, (setting.filled, setting.observed)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(total.eval(mode=NUMPY_MODE), expected.sum(axis=1), atol=1e-10)


def test_distribution_function_is_scipys(setting):
    graphs = setting.family.cdf(setting.predictors, setting.y)
    for graph, method in zip(graphs, ["below", "at"], strict=True):
        np.testing.assert_allclose(setting.evaluated(graph), setting.expected(method), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    "Gamma Weibull Beta HurdleGamma VonMises Poisson NegativeBinomial ZeroInflatedPoisson "  # noqa: SIM905
    "Bernoulli Binomial".split(),
)
def test_sufficient_statistics_give_pymcs_density(name):
    setting = Setting(CASES[name])
    arguments = setting.predictors, setting.y
    np.testing.assert_allclose(
        setting.evaluated(setting.family.logp(*arguments)),
        setting.evaluated(setting.family.elementwise(pm.logp, *arguments)),
        atol=1e-10,
    )


def test_draws_follow_the_distribution_function(setting):
    size, family = 4000, setting.family
    last = [np.repeat(array[-1, :, -1:], size, axis=1) for array in setting.arrays]
    draws = pm.draw(family.draw(list(map(pt.constant, last))), random_seed=0, mode=NUMPY_MODE)
    assert family.support.contains(draws).all()
    graphs = family.cdf([pt.constant(x[None]) for x in last], pt.constant(1.0 * draws[None]))
    with np.errstate(all="ignore"):
        below, at = (graph.eval(mode=NUMPY_MODE)[0] for graph in graphs)
    uniform = below + np.random.default_rng(0).random(below.shape) * (at - below)
    assert stats.kstest(uniform, "uniform", axis=1).pvalue.min() > 1e-3


@pytest.mark.parametrize("name", CASES)
def test_arguments_rebuild_the_family_from_json(name):
    family = CASES[name].family
    rebuilt = type(family)(**json.loads(json.dumps(family.arguments)))
    assert repr(rebuilt) == repr(family)
    assert (rebuilt.graph_key, rebuilt.inputs) == (family.graph_key, family.inputs)
    assert rebuilt.shared == family.shared
